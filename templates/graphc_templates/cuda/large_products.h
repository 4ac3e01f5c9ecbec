/* Large matrix products, with the arguments of those in products.h and one matrix in c.
 *
 * A block of 128 threads forms a piece of 128 by 64 elements, each thread 8 by 8 of them. The sum
 * may be split into parts. The first goes to c, and the others to matrices that are then added. */

/* Eight steps of the sum, for SIDE rows of a or columns of b, on their way through registers to
 * shared memory. A thread reads it 16 bytes at a time, and its neighbour the next 16 or the same. */
template <class T, int SIDE> struct Panel {
    static constexpr int WIDTH = 16 / sizeof(T), SHARE = SIDE * 8 / 128;
    typedef T Stored[8][SIDE + WIDTH]; /* the padding keeps `store` free of bank conflicts */
    Index stride, step;                /* `step` is the stride of the sum */
    T held[SHARE];

    /* Where a thread's elements lie. Threads run along whichever side is contiguous. */
    INLINE int across(int e) const { return step == 1 ? threadIdx.x / 8 + e * 16 : threadIdx.x % SIDE; }
    INLINE int along(int e) const { return step == 1 ? threadIdx.x % 8 : threadIdx.x / SIDE + e * 128 / SIDE; }

    /* What lies past an edge is zero. */
    INLINE void fetch(const T *from, int length, int depth) {
        from += across(0) * stride + along(0) * step;
        UNROLLED(e, SHARE) {
            held[e] = across(e) < length && along(e) < depth ? *from : 0;
            from += step == 1 ? 16 * stride : 128 / SIDE * step;
        }
    }

    INLINE void store(Stored &to) const { UNROLLED(e, SHARE) to[along(e)][across(e)] = held[e]; }

    /* Where the 8 rows or columns that a thread forms lie: in runs of WIDTH, spread over the side. */
    static INLINE int place(int thread, int i) { return (i / WIDTH * (SIDE / 8) + thread) * WIDTH + i % WIDTH; }

    static INLINE void read(T (&to)[8], const T *line, int thread) {
        UNROLLED(run, 8 / WIDTH) load_run<WIDTH>(to + run * WIDTH, line + place(thread, run * WIDTH));
    }
};

/* There are two of each, so that one can be filled while the other is read. */
template <class T> struct Panels {
    alignas(16) typename Panel<T, 128>::Stored left[2];
    typename Panel<T, 64>::Stored right[2];
};

/* All the products of a kernel share these. */
template <class T> INLINE Panels<T> &shared_panels() {
    __shared__ Panels<T> panels;
    return panels;
}

/* Adds the product of two panels to a thread's patch. */
template <class T> INLINE void multiply_panels(T (&patch)[8][8], const Panels<T> &panels, int turn, int masked) {
    _Pragma("unroll (sizeof(T) == 4 ? 8 : 2)") for (int q = 0; q < 8; q++) {
        T left[8], right[8];
        Panel<T, 128>::read(left, panels.left[turn][q], threadIdx.x / 8);
        Panel<T, 64>::read(right, panels.right[turn][q], threadIdx.x % 8);
        add_outer_product(patch, left, right, masked);
    }
}

/* The part of a thread's patch that lies within `m` by `n`. */
template <class T> INLINE void store_patch(const T (&patch)[8][8], int m, int n, T *c, Index c_row, bool adds) {
    typedef Panel<T, 128> Left;
    typedef Panel<T, 64> Right;
    int i = Left::place(threadIdx.x / 8, 0), j = Right::place(threadIdx.x % 8, 0);
    c += i * c_row + j, m -= i, n -= j;
    UNROLLED(r, 8) {
        UNROLLED(run, 8 / Right::WIDTH) {
            int s = run * Right::WIDTH, column = Right::place(0, s);
            if (Left::place(0, r) < m) store_run<Right::WIDTH>(c + column, n - column, &patch[r][s], adds);
        }
        c += (Left::place(0, r + 1) - Left::place(0, r)) * c_row;
    }
}

/* One piece, from its corner: `m` is at most 128, and `n` at most 64. Floats are summed 32 steps at
 * a time, which keeps the error of a long sum small. Doubles have no registers left for that. */
template <class T>
INLINE void multiply_piece(int m, int n, int k, const T *a, Index a_row, Index a_column,
                           const T *b, Index b_row, Index b_column, T *c, Index c_row, bool adds, int masked) {
    Panels<T> &panels = shared_panels<T>();
    Panel<T, 128> left = {a_row, a_column};
    Panel<T, 64> right = {b_column, b_row};
    T run[8][8] = {}, sums[8][8] = {};
    left.fetch(a, m, k), right.fetch(b, n, k);
    _Pragma("unroll 1") for (int turn = 0; k > 0; turn++) {
        left.store(panels.left[turn % 2]), right.store(panels.right[turn % 2]);
        __syncthreads();
        a += 8 * a_column, b += 8 * b_row, k -= 8;
        left.fetch(a, m, k), right.fetch(b, n, k);
        multiply_panels(run, panels, turn % 2, masked);
        if (sizeof(T) == 4 && (turn % 4 == 3 || k <= 0))
            UNROLLED(r, 8) UNROLLED(s, 8) sums[r][s] += run[r][s], run[r][s] = 0;
    }
    __syncthreads();
    store_patch(sizeof(T) == 4 ? sums : run, m, n, c, c_row, adds);
}

/* Pieces are counted along the rows of c, then by their part of the sum, then through a batch.
 * `others` has a dense matrix for each part after the first.
 * A long sum goes to memory after each RUN of steps. */
template <class T, int TERMS>
INLINE void product_in_pieces(Index piece, Index parts, T *others, Index m, Index n, Index k,
                              const T *const (&a)[TERMS], Index a_row, Index a_column,
                              const T *const (&b)[TERMS], Index b_row, Index b_column,
                              const T *const (&c)[1], Index c_row, int accumulates, int masked) {
    constexpr int RUN = sizeof(T) == 4 ? 2048 : 128;
    Index down = (m + 127) / 128, along = (n + 63) / 64, share = ((k + parts - 1) / parts + 7) / 8 * 8;
    Index i = piece / along % down * 128, j = piece % along * 64;
    Index part = piece / (down * along) % parts, matrix = piece / (down * along) / parts;
    Index start = part * share, end = minimum<Index>(start + share, k), to_row = part ? n : c_row;
    T *to = (part ? others + (matrix * (parts - 1) + part - 1) * m * n : (T *)c[0]) + i * to_row + j;
    _Pragma("unroll 1") for (int term = 0; term < TERMS; term++)
        _Pragma("unroll 1") for (Index p = start; p == start || p < end; p += RUN)
            multiply_piece(least(m - i, 128), least(n - j, 64), least(end - p, RUN),
                           entry(a, term) + i * a_row + p * a_column, a_row, a_column,
                           entry(b, term) + p * b_row + j * b_column, b_row, b_column,
                           to, to_row, accumulates || term > 0 || p > start, masked);
}

#define piece_of_product_$F product_in_pieces<$T>

/* One block forms all the pieces. */
template <class T, int TERMS>
INLINE void whole_product(Index m, Index n, Index k,
                          const T *const (&a)[TERMS], Index a_row, Index a_column,
                          const T *const (&b)[TERMS], Index b_row, Index b_column,
                          const T *const (&c)[1], Index c_row, int accumulates, int masked) {
    for (Index piece = 0; piece < (m + 127) / 128 * ((n + 63) / 64); piece++)
        product_in_pieces<T>(piece, 1, nullptr, m, n, k, a, a_row, a_column, b, b_row, b_column,
                             c, c_row, accumulates, masked);
}

#define large_product_$F whole_product<$T>

/* Adds the other parts of a split sum to one element of c in each thread. */
INLINE void add_parts_$F(Index piece, Index parts, const $T *others, Index m, Index n, $T *c, Index c_row) {
    Index pieces = (m * n + 127) / 128, element = piece % pieces * 128 + threadIdx.x;
    if (element >= m * n) return;
    others += piece / pieces * (parts - 1) * m * n;
    $T *to = c + element / n * c_row + element % n, total = *to, lost = 0;
    for (Index part = 1; part < parts; part++) add_exactly(&total, &lost, others[(part - 1) * m * n + element]);
    *to = settled(total, lost);
}
