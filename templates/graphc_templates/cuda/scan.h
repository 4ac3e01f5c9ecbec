/* The recurrence y[i + 1] = a[i] * y[i] + b[i] by all blocks, as a scan of its steps (Blelloch 1990).
 *
 * Rows of n entries lie end to end, and each block takes a span of them, wherever rows may start. It
 * first finds what its span does to a value, and later goes through it from the right one. */

#define SCAN_RUN 8 /* entries for each thread of 256 */

/* What some steps do: y -> fraction * 2^exponent * y + offset. With an exponent of its own, a product
 * of factors neither overflows nor underflows. If a row starts among the steps, y no longer counts. */
template <class T, bool SCALES, bool ADDS> struct Affine {
    typedef T Number;
    static constexpr bool scales = SCALES, adds = ADDS, is_float = (T)0.5 != 0;
    T fraction = 1, offset = 0;
    long long exponent = 0;
    int restarts = 0;
    INLINE Affine normalised() const {
        int shift = 0;
        if constexpr (SCALES && is_float) return {(T)frexp(fraction, &shift), offset, exponent + shift, restarts};
        else return *this;
    }
    INLINE T scaled(T y) const {
        if constexpr (SCALES && is_float) return ldexp(times(fraction, y), (int)-least(-least(exponent, 4096), 4096));
        else return SCALES ? times(fraction, y) : y;
    }
    INLINE Affine then(Affine next) const {
        if (next.restarts) return next;
        T product = SCALES ? times(fraction, next.fraction) : 1;
        T sum = ADDS ? plus(next.scaled(offset), next.offset) : 0;
        return Affine{product, sum, exponent + next.exponent, restarts}.normalised();
    }
    /* Of the recurrence, after steps that go back to the start of a row. */
    INLINE T value() const { return ADDS ? offset : scaled(1); }
    /* Whether a product of finite factors, none of them zero, has overflowed or underflowed. */
    INLINE bool has_escaped() const { return isfinite(fraction) && fraction != 0 && (value() == 0 || isinf(value())); }
    INLINE Affine of_earlier_lane(int distance) const {
        return {SCALES ? __shfl_up_sync(~0u, fraction, distance) : 1, ADDS ? __shfl_up_sync(~0u, offset, distance) : 0,
                SCALES && is_float ? __shfl_up_sync(~0u, exponent, distance) : 0,
                __shfl_up_sync(~0u, restarts, distance)};
    }
};

/* Gives `carry` and then the steps of all earlier threads. Adds those of the whole block to `carry`. */
template <class Map> INLINE Map steps_before_thread(Map own, Map *carry) {
    __shared__ Vector<long long, 4> memory[8];
    Map *of_warp = (Map *)memory, before;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    ROLLED for (int distance = 1; distance < 32; distance *= 2) {
        Map earlier = own.of_earlier_lane(distance);
        if (lane >= distance) own = earlier.then(own);
    }
    if (lane == 31) of_warp[warp] = own;
    __syncthreads();
    ROLLED for (int other = 0; other < 8; other++) {
        if (other == warp) before = *carry;
        *carry = carry->then(of_warp[other]);
    }
    __syncthreads();
    Map earlier = own.of_earlier_lane(1);
    return lane ? before.then(earlier) : before;
}

/* One block's share of a scan. Places count along the recurrence, and so from the end if `backward`. */
template <class Map> struct ScanSpan {
    typedef typename Map::Number T;
    Index piece;
    T *y;
    const T *a, *b;
    int64_t *totals, *escapes;
    Index total, span, n;
    int first, backward;

    INLINE Index at(Index place) const { return backward ? total - 1 - place : place; }
    INLINE Map &total_of(Index other) const { return *(Map *)(totals + 4 * other); }

    INLINE Map earlier_spans() const {
        const Index each = (piece + 255) / 256, start = threadIdx.x * each;
        Map own, all;
        ROLLED for (Index other = start; other < least(start + each, piece); other++) own = own.then(total_of(other));
        steps_before_thread(own, &all);
        return all;
    }

    /* Calls `visit(row, place, before, after)` with the steps up to the entry before each one, and up
     * to that entry. If WRITES, its results become y. Tiles pass through shared memory, so that accesses
     * coalesce although each thread has a run of its own; a gap after each run avoids bank conflicts. */
    template <bool WRITES, class Visit> INLINE Map walk(Map carry, Visit visit) const {
        constexpr int TILE = 256 * SCAN_RUN, ROOM = TILE + 256;
        __shared__ T staged[ROOM * (Map::scales + Map::adds)];
        T *terms = staged + ROOM * Map::scales * Map::adds;
        for (Index start = piece * span; start < least((piece + 1) * span, total); start += TILE) {
            const int count = least(TILE, total - start), own = threadIdx.x * SCAN_RUN;
            FOR_ELEMENTS(i, count) if (start + i > 0) {
                if (Map::scales) staged[i + i / SCAN_RUN] = a[at(start + i - 1)];
                if (Map::adds) terms[i + i / SCAN_RUN] = b[at(start + i - 1)];
            }
            __syncthreads();
            const Index first_row = (start + own) / n, first_column = start + own - first_row * n;
            auto through_run = [&](Map before, auto at_entry) {
                Index row = first_row, column = first_column;
                ROLLED for (int i = own; i < own + SCAN_RUN && i < count; i++) {
                    const int slot = i + threadIdx.x;
                    const Map step = column == 0 ? Map{1, (T)first, 0, 1} : Map{staged[slot], terms[slot], 0, 0};
                    const Map after = before.then(step.normalised());
                    at_entry(slot, row, start + i, before, after);
                    before = after;
                    if (++column == n) column = 0, row++;
                }
                return before;
            };
            const Map run = through_run(Map{}, [](auto...) {});
            through_run(steps_before_thread(run, &carry), [&](int slot, auto... entry) {
                if constexpr (WRITES) staged[slot] = visit(entry...);
                else visit(entry...);
            });
            __syncthreads();
            if (WRITES) FOR_ELEMENTS(i, count) y[at(start + i)] = staged[i + i / SCAN_RUN];
            __syncthreads();
        }
        return carry;
    }
};

template <class Map> INLINE void scan_totals(ScanSpan<Map> own) {
    const Map all = own.template walk<false>(Map{}, [](auto...) {});
    if (threadIdx.x == 0) own.total_of(own.piece) = all;
}

/* A running product that overflows or underflows stays infinite or zero, as NumPy's does. This notes
 * where each row first does so: twice the distance from the end, and one more for an overflow. */
template <class Map> INLINE void scan_escapes(ScanSpan<Map> own) {
    own.template walk<false>(own.earlier_spans(), [=](Index row, Index place, Map before, Map after) {
        if (after.has_escaped() && !before.has_escaped())
            atomicMax((unsigned long long *)own.escapes + row, 2ull * (own.total - place) + (after.value() != 0));
    });
}

template <class Map> INLINE void scan_entries(ScanSpan<Map> own) {
    typedef typename Map::Number T;
    own.template walk<true>(own.earlier_spans(), [=](Index row, Index place, Map, Map after) {
        if constexpr (Map::is_float && !Map::adds) {
            const int64_t escape = own.escapes[row];
            if (own.total - place <= escape / 2) return after.fraction * (escape % 2 ? (T)INFINITY : 0);
        }
        return after.value();
    });
}

#define SCAN_SPAN(T, piece, scales, adds, ...) \
    ScanSpan<Affine<T, scales, adds>>{piece, __VA_ARGS__}

#define scan_totals_$V(...) scan_totals(SCAN_SPAN($T, __VA_ARGS__))

#define scan_escapes_$F(...) scan_escapes(SCAN_SPAN($T, __VA_ARGS__))

#define scan_entries_$V(...) scan_entries(SCAN_SPAN($T, __VA_ARGS__))
