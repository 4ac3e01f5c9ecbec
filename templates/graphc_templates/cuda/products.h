/* Matrix products: c[m, n] = sum over k of a[m, k] * b[k, n], or that added to c.
 *
 * Each routine forms as many matrices as c lists, each a sum of equally many terms; a and b list
 * the operands of all terms of the first, then of the second, and so on. Rows of c are contiguous.
 * If `masked` has the bit 1, the zeros of a cancel even NaN and infinity; with the bit 2, b's do. */

/* An entry of a short list. Indexing would send the list from registers to local memory. */
template <class T, int N> INLINE const T *entry(const T *const (&list)[N], int position) {
    const T *found = list[0];
    UNROLLED(i, N) if (i == position) found = list[i];
    return found;
}

/* Adds the product of a column and a row to the patch of c that a thread holds in registers. */
template <class T, int ROWS, int COLUMNS>
INLINE void add_outer_product(T (&patch)[ROWS][COLUMNS], const T (&left)[ROWS],
                              const T (&right)[COLUMNS], int masked) {
    UNROLLED(r, ROWS) UNROLLED(s, COLUMNS) {
        bool cancels = (masked & 1 && left[r] == 0) || (masked & 2 && right[s] == 0);
        patch[r][s] = cancels ? patch[r][s] : fma(left[r], right[s], patch[r][s]);
    }
}

/* Copies WIDTH aligned elements with one load. */
template <int WIDTH, class T> INLINE void load_run(T *to, const T *from) {
    Vector<T, WIDTH> x = *(const Vector<T, WIDTH> *)from;
    UNROLLED(i, WIDTH) to[i] = x[i];
}

/* Writes WIDTH elements of a patch, or as many as `room` allows, or adds them to what is there. */
template <int WIDTH, class T> INLINE void store_run(T *to, Index room, const T *from, bool adds) {
    int lanes = minimum<Index>(room, WIDTH);
    Vector<T, WIDTH> x;
    UNROLLED(i, WIDTH) x[i] = from[i];
    store_vector(to, lanes, adds ? load_vector<Vector<T, WIDTH>>(to, lanes) + x : x);
}

/* The rows of a, or the columns of b, that one thread takes within a tile: COUNT of them, in runs
 * of ACROSS neighbours that are loaded together. If ACROSS is 1, ALONG steps of the sum can be
 * loaded together instead. Neighbouring threads have neighbouring runs. */
template <int COUNT_, int ACROSS_, int ALONG> struct Strip {
    static constexpr int COUNT = COUNT_, ACROSS = ACROSS_;
    Index length, stride, step; /* `step` is the stride of the sum */

    INLINE Index threads() const { return (length + COUNT - 1) / COUNT; }

    INLINE Index place(Index thread, int i) const {
        return (i / ACROSS * threads() + thread) * ACROSS + i % ACROSS;
    }

    /* Loads the steps of the sum from `p` on, of which `depth` exist. A run past the edge repeats
     * the last one. What a load brings from beyond the edge or the depth is never used. */
    template <class T, int DEPTH>
    INLINE void load(T (&to)[DEPTH][COUNT], const T *from, Index thread, Index p, Index depth) const {
        UNROLLED(run, COUNT / ACROSS) {
            Index i = minimum<Index>(place(thread, run * ACROSS), (length - 1) / ACROSS * ACROSS);
            UNROLLED(q, DEPTH / ALONG) if (q == 0 || q * ALONG < depth) {
                T x[ACROSS * ALONG];
                load_run<ACROSS * ALONG>(x, from + i * stride + (p + q * ALONG) * step);
                UNROLLED(e, ACROSS * ALONG) to[q * ALONG + e % ALONG][run * ACROSS + e / ALONG] = x[e];
            }
        }
    }
};

/* Within a tile, where each thread forms a patch. If b's columns would meet in a bank of shared
 * memory, each `stagger` neighbouring threads start one load further on in the sum, and wrap. */
template <class Rows, class Columns, class T, int OPERANDS, int OUTPUTS>
INLINE void product_in_patches(int stagger, Index m, Index n, Index k,
                               const T *const (&a)[OPERANDS], Index a_row, Index a_column,
                               const T *const (&b)[OPERANDS], Index b_row, Index b_column,
                               const T *const (&c)[OUTPUTS], Index c_row, int accumulates, int masked) {
    constexpr int TERMS = OPERANDS / OUTPUTS, DEPTH = 16 / sizeof(T), RUN = 256;
    constexpr int ROWS = Rows::COUNT, COLUMNS = Columns::COUNT, WIDTH = Columns::ACROSS;
    const Rows rows = {m, a_row, a_column};
    const Columns columns = {n, b_column, b_row};
    const Index down = rows.threads(), along = columns.threads();
    FOR_ELEMENTS(patch, OUTPUTS * down * along) {
        Index output = OUTPUTS > 1 ? patch / (down * along) : 0, y = patch / along % down, x = patch % along;
        Index lead = stagger ? x % 8 / stagger * DEPTH : 0;
        T sums[ROWS][COLUMNS] = {};
        _Pragma("unroll 1") for (int term = output * TERMS; term < (output + 1) * TERMS; term++)
            for (Index start = 0; start < k; start += RUN) {
                Index length = minimum<Index>(k - start, RUN), p = lead < length ? lead : 0;
                T run[ROWS][COLUMNS] = {};
                _Pragma("unroll 1") for (Index done = 0; done < length; done += DEPTH) {
                    T left[DEPTH][ROWS] = {}, right[DEPTH][COLUMNS] = {};
                    Index depth = k % DEPTH == 0 ? DEPTH : length - p;
                    rows.load(left, entry(a, term), y, start + p, depth);
                    columns.load(right, entry(b, term), x, start + p, depth);
                    UNROLLED(q, DEPTH) if (q == 0 || q < depth) add_outer_product(run, left[q], right[q], masked);
                    p = stagger && p + DEPTH >= length ? 0 : p + DEPTH;
                }
                UNROLLED(r, ROWS) UNROLLED(s, COLUMNS) sums[r][s] += run[r][s];
            }
        UNROLLED(r, ROWS) UNROLLED(s, COLUMNS / WIDTH) {
            Index i = rows.place(y, r), j = columns.place(x, s * WIDTH);
            if (i < m && j < n)
                store_run<WIDTH>((T *)entry(c, output) + i * c_row + j, n - j, &sums[r][s * WIDTH], accumulates);
        }
    }
}

#define product_$F(rows, columns, a_across, a_along, b_across, b_along, ...) \
    product_in_patches<Strip<rows, a_across, a_along>, Strip<columns, b_across, b_along>, $T>(__VA_ARGS__)
