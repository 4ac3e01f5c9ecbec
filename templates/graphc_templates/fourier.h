/* Short Fourier transforms, with one transform in each lane. No lane ever meets another.
 *
 * Each routine takes `count` transforms. In every array, the entries of one lie `step` apart, and
 * the next one starts `stride` further on. As many as fill a line of the cache are copied to `work`,
 * transformed there in place by decimation in frequency, and copied out. That leaves entry k
 * `places[k]` numbers in. `roots` has the two parts of exp(-2 pi i k / n), for each k below n. */

typedef struct { $F re, im; } complex_$F;

INLINE complex_$F complex_sum_$F(complex_$F a, complex_$F b) {
    return (complex_$F){a.re + b.re, a.im + b.im};
}

INLINE complex_$F complex_difference_$F(complex_$F a, complex_$F b) {
    return (complex_$F){a.re - b.re, a.im - b.im};
}

/* a * weight + b */
INLINE complex_$F complex_muladd_$F(complex_$F a, $T weight, complex_$F b) {
    return (complex_$F){muladd_$F(a.re, weight, b.re), muladd_$F(a.im, weight, b.im)};
}

INLINE complex_$F complex_scaled_$F(complex_$F a, $T weight) {
    return (complex_$F){a.re * weight, a.im * weight};
}

INLINE complex_$F times_minus_i_$F(complex_$F a) {
    return (complex_$F){a.im, -a.re};
}

INLINE complex_$F times_root_$F(complex_$F a, const $T *root) {
    $F re = splat_$F(root[0]), im = splat_$F(root[1]);
    return (complex_$F){muladd_$F(a.re, re, -(a.im * im)), muladd_$F(a.im, re, a.re * im)};
}

/* The largest prime factor that a length may have, as `graphc/ir/ops/fourier_plans.py` knows. */
#define LARGEST_RADIX 97

/* That of the first pass over so many entries. Only the last pass has the radix 2 or 8. */
INLINE int64_t first_radix(int64_t span) {
    if (!(span & (span - 1))) return span == 2 || span == 8 ? span : 4;
    int64_t radix = 3;
    while (span % radix) radix += 2;
    return radix;
}

/* Where the passes leave each of n entries, and then one more. With `pairs`, each of their parts. */
ROUTINE void fourier_places_$F(int64_t *places, int64_t n, int64_t pairs) {
    int64_t known = 1 + pairs;
    places[0] = 0, places[1] = $LANES;
    for (int64_t span = n, radix; span > 1; known *= radix) {
        span /= radix = first_radix(span);
        for (int64_t i = known; i < known * radix; i++) places[i] = places[i - known] + 2 * $LANES * span;
    }
    places[known] = 2 * $LANES * n;
}

#define PLACED_$F(work, place) ($F *)(($T *)(work) + (place))

INLINE void sum_and_difference_$F(complex_$F *a, complex_$F *b) {
    complex_$F sum = complex_sum_$F(*a, *b);
    *b = complex_difference_$F(*a, *b), *a = sum;
}

/* A butterfly is the whole transform of a few entries, in registers. */
INLINE void butterfly2_$F(complex_$F *x) {
    sum_and_difference_$F(x, x + 1);
}

INLINE void butterfly3_$F(complex_$F *x) {
    sum_and_difference_$F(x + 1, x + 2);
    complex_$F even = complex_muladd_$F(x[1], -0.5, x[0]), odd = times_minus_i_$F(x[2]);
    x[0] = complex_sum_$F(x[0], x[1]);
    x[1] = complex_muladd_$F(odd, 0.86602540378443864676, even);
    x[2] = complex_muladd_$F(odd, -0.86602540378443864676, even);
}

INLINE void butterfly4_$F(complex_$F *x) {
    complex_$F a = x[0], b = x[1], c = x[2], d = x[3];
    sum_and_difference_$F(&a, &c), sum_and_difference_$F(&b, &d);
    d = times_minus_i_$F(d);
    sum_and_difference_$F(&a, &b), sum_and_difference_$F(&c, &d);
    x[0] = a, x[1] = c, x[2] = b, x[3] = d;
}

INLINE void butterfly5_$F(complex_$F *x) {
    const $T cos1 = 0.30901699437494742410, cos2 = -0.80901699437494742410;
    const $T sin1 = 0.95105651629515357212, sin2 = 0.58778525229247312917;
    sum_and_difference_$F(x + 1, x + 4), sum_and_difference_$F(x + 2, x + 3);
    complex_$F first = x[0], a = x[1], b = x[2], c = x[3], d = x[4];
    x[0] = complex_sum_$F(first, complex_sum_$F(a, b));
    x[1] = complex_muladd_$F(b, cos2, complex_muladd_$F(a, cos1, first));
    x[2] = complex_muladd_$F(b, cos1, complex_muladd_$F(a, cos2, first));
    x[3] = times_minus_i_$F(complex_muladd_$F(c, -sin1, complex_scaled_$F(d, sin2)));
    x[4] = times_minus_i_$F(complex_muladd_$F(c, sin2, complex_scaled_$F(d, sin1)));
    sum_and_difference_$F(x + 1, x + 4), sum_and_difference_$F(x + 2, x + 3);
}

INLINE void butterfly8_$F(complex_$F *x) {
    const $T root = 0.70710678118654752440;
    complex_$F even[4], odd[4];
    UNROLLED(q, 4) even[q] = x[2 * q], odd[q] = x[2 * q + 1];
    butterfly4_$F(even), butterfly4_$F(odd);
    odd[1] = complex_sum_$F(times_minus_i_$F(odd[1]), odd[1]);
    odd[2] = times_minus_i_$F(odd[2]);
    odd[3] = complex_difference_$F(times_minus_i_$F(odd[3]), odd[3]);
    UNROLLED(q, 4) {
        x[q] = q % 2 ? complex_muladd_$F(odd[q], root, even[q]) : complex_sum_$F(even[q], odd[q]);
        x[q + 4] = q % 2 ? complex_muladd_$F(odd[q], -root, even[q]) : complex_difference_$F(even[q], odd[q]);
    }
}

/* A butterfly on entries that lie `apart`. Result q may then be turned by the root at q * turn. */
#define IN_PLACE_$F(butterfly, radix, x, apart, is_turned, roots, turn) { \
    complex_$F y[radix]; \
    UNROLLED(q, radix) y[q].re = (x)[q * apart].re, y[q].im = (x)[q * apart].im; \
    butterfly(y); \
    UNROLLED(q, radix) { \
        if (is_turned && q) y[q] = times_root_$F(y[q], roots + q * (turn)); \
        (x)[q * apart].re = y[q].re, (x)[q * apart].im = y[q].im; \
    } \
}

/* A pass splits each transform from `x` to `end` into `radix` transforms of `apart` entries. The
 * roots that belong to the longer ones are `turn` numbers apart. */
#define FOURIER_PASS_$F(butterfly, radix, x, end, apart, roots, turn) \
    for (; x < end; x += radix * apart) { \
        IN_PLACE_$F(butterfly, radix, x, apart, 0, roots, 0) \
        for (int64_t j = 1; j < apart; j++) IN_PLACE_$F(butterfly, radix, x + j, apart, 1, roots, j * turn) \
    }

ROUTINE void even_pass_$F(int64_t radix, complex_$F *x, complex_$F *end, int64_t apart, const $T *roots,
                          int64_t turn) {
    if (apart > 1) FOURIER_PASS_$F(butterfly4_$F, 4, x, end, apart, roots, turn)
    else if (radix == 4) FOURIER_PASS_$F(butterfly4_$F, 4, x, end, 1, roots, turn)
    else if (radix == 8) FOURIER_PASS_$F(butterfly8_$F, 8, x, end, 1, roots, turn)
    else FOURIER_PASS_$F(butterfly2_$F, 2, x, end, 1, roots, turn)
}

/* For any odd radix. Opposite entries share their cosines, and opposite results all their terms. */
INLINE void odd_butterfly_$F(int64_t radix, complex_$F *x, int64_t apart, const $T *roots, int64_t own_turn,
                             int64_t turn) {
    complex_$F sums[LARGEST_RADIX / 2 + 1], differences[LARGEST_RADIX / 2 + 1];
    complex_$F first = {x->re, x->im}, total = first;
    for (int64_t q = 1; 2 * q < radix; q++) {
        sums[q] = complex_sum_$F(x[q * apart], x[(radix - q) * apart]);
        differences[q] = complex_difference_$F(x[q * apart], x[(radix - q) * apart]);
        total = complex_sum_$F(total, sums[q]);
    }
    x->re = total.re, x->im = total.im;
    for (int64_t k = 1, circle = radix * own_turn; 2 * k < radix; k++) {
        complex_$F even = first, odd = {{0}, {0}};
        for (int64_t q = 1, angle = 0; 2 * q < radix; q++) {
            angle += k * own_turn;
            angle -= angle >= circle ? circle : 0;
            even = complex_muladd_$F(sums[q], roots[angle], even);
            odd = complex_muladd_$F(differences[q], roots[angle + 1], odd);
        }
        odd = times_minus_i_$F(odd);
        sum_and_difference_$F(&even, &odd);
        x[k * apart] = turn ? times_root_$F(odd, roots + k * turn) : odd;
        x[(radix - k) * apart] = turn ? times_root_$F(even, roots + (radix - k) * turn) : even;
    }
}

ROUTINE void odd_pass_$F(int64_t radix, complex_$F *x, complex_$F *end, int64_t apart, const $T *roots,
                         int64_t turn) {
    if (radix == 3) FOURIER_PASS_$F(butterfly3_$F, 3, x, end, apart, roots, turn)
    else if (radix == 5) FOURIER_PASS_$F(butterfly5_$F, 5, x, end, apart, roots, turn)
    else
        for (; x < end; x += radix * apart)
            for (int64_t j = 0; j < apart; j++) odd_butterfly_$F(radix, x + j, apart, roots, apart * turn, j * turn);
}

typedef void (*Pass_$F)(int64_t, complex_$F *, complex_$F *, int64_t, const $T *, int64_t);

/* A program whose lengths are all powers of two does not compile the odd passes. */
#define ODD_PASS_$F(n) ((n) & ((n) - 1) ? odd_pass_$F : NULL)

/* The transform of n adjacent entries. Parts that fit the first-level cache are finished in turn. */
ROUTINE void all_passes_$F(complex_$F *x, int64_t n, const $T *roots, int64_t turn, Pass_$F odd_pass) {
    for (int64_t span = n, radix; span > 1; turn *= radix) {
        span /= radix = first_radix(span);
        (radix % 2 ? odd_pass : even_pass_$F)(radix, x, x + n, span, roots, turn);
        if (n * sizeof *x > 16384) {
            for (int64_t q = 0; q < radix; q++) all_passes_$F(x + q * span, span, roots, turn * radix, odd_pass);
            return;
        }
    }
}

/* An array's share of some transforms. */
typedef struct {
    $T *start;
    int64_t step, stride;
} Rows_$F;

#define ROWS_$F(name) (Rows_$F){($T *)name, name##_step, name##_stride}

/* How many transforms fill a line. */
#define IN_LINE_$F (int64_t)(64 / sizeof($T))

/* Copies `length` entries of the transforms from `first` on, of which `live` remain. In `work` the
 * entries are `pitch` vectors apart, and each vector's transforms take `room`. */
ROUTINE void rows_to_lanes_$F($F *work, int64_t pitch, int64_t room, Rows_$F rows, int64_t length,
                              int64_t first, int64_t live) {
    const $T *from = rows.start + first * rows.stride;
    if (rows.stride == 1 && live >= IN_LINE_$F)
        for (int64_t i = 0; i < length; i++, work += pitch, from += rows.step)
            UNROLLED(v, IN_LINE_$F / $LANES) work[v * room] = load_$F(from + v * $LANES, $LANES);
    else
        for (int64_t lane = 0; lane < least(live, IN_LINE_$F); lane += $LANES, work += room)
            to_lanes_$F(($T *)work, from + lane * rows.stride, pitch * $LANES, rows.step, rows.stride, length,
                        live - lane);
}

/* The same for the two parts of complex rows. If those lie in pairs, they are one array. */
ROUTINE void parts_to_lanes_$F($F *work, int64_t room, Rows_$F re, Rows_$F im, int64_t length, int64_t first,
                               int64_t live) {
    const int is_exchanged = im.start + 1 == re.start, is_alike = re.stride == im.stride && re.step == im.step;
    if (!is_alike || re.step != 2 || !(is_exchanged || re.start + 1 == im.start)) {
        rows_to_lanes_$F(work, 2, room, re, length, first, live);
        rows_to_lanes_$F(work + 1, 2, room, im, length, first, live);
        return;
    }
    rows_to_lanes_$F(work, 1, room, (Rows_$F){re.start - is_exchanged, 1, re.stride}, 2 * length, first, live);
    for (live = least(live, IN_LINE_$F); is_exchanged && live > 0; live -= $LANES, work += room)
        for (int64_t i = 0; i < 2 * length; i += 2) {
            $F imaginary = work[i];
            work[i] = work[i + 1], work[i + 1] = imaginary;
        }
}

/* Copies the lanes of one vector to rows that are contiguous. The last square overlaps another. */
INLINE void lanes_to_contiguous_$F($T *to, int64_t stride, const $F *work, const int64_t *places, int64_t length,
                                   int64_t live, $T scale) {
    for (int64_t next = 0; next < length; next += $LANES) {
        const int64_t start = least(next, length - $LANES);
        $F x[$LANES];
        UNROLLED(i, $LANES) x[i] = *PLACED_$F(work, places[start + i]) * scale;
        EXCHANGE_ALL_$F(x, 1) EXCHANGE_ALL_$F(x, 2) EXCHANGE_ALL_$F(x, 4) EXCHANGE_ALL_$F(x, 8)
        UNROLLED(i, $LANES) if (i < live) store_$F(to + i * stride + start, $LANES, x[i]);
    }
}

/* The way back, in the order of `places`, and scaled. */
ROUTINE void lanes_to_rows_$F(Rows_$F rows, const $F *work, int64_t room, const int64_t *places, int64_t length,
                              int64_t first, int64_t live, $T scale) {
    $T *to = rows.start + first * rows.stride;
    const int64_t step = rows.step, stride = rows.stride;
    if (stride == 1 && live >= IN_LINE_$F) {
        for (int64_t i = 0; i < length; i++, to += step) {
            const int64_t place = places[i];
            UNROLLED(v, IN_LINE_$F / $LANES)
                store_$F(to + v * $LANES, $LANES, *PLACED_$F(work + v * room, place) * scale);
        }
        return;
    }
    for (live = least(live, IN_LINE_$F); live > 0; live -= $LANES, work += room, to += $LANES * stride)
        if (stride == 1 && live >= $LANES)
            for (int64_t i = 0; i < length; i++) store_$F(to + i * step, $LANES, *PLACED_$F(work, places[i]) * scale);
        else if (step == 1 && length >= $LANES && live >= $LANES)
            lanes_to_contiguous_$F(to, stride, work, places, length, $LANES, scale);
        else if (step == 1 && length >= $LANES && live > 1)
            lanes_to_contiguous_$F(to, stride, work, places, length, live, scale);
        else
            for (int64_t lane = 0; lane < least(live, $LANES); lane++)
                for (int64_t i = 0; i < length; i++)
                    to[lane * stride + i * step] = (*PLACED_$F(work, places[i]))[lane] * scale;
}

/* n to the power of -norm / 2. */
INLINE double fourier_scale(int64_t n, int64_t norm) {
    return norm == 0 ? 1 : 1 / (norm == 1 ? __builtin_sqrt((double)n) : (double)n);
}

/* What the routines below have in common. */
typedef struct {
    const $T *roots;
    $F *work;
    const int64_t *places;
    int64_t n, count;
    $T scale;
    Pass_$F odd_pass;
} Plan_$F;

/* Goes through the vectors of `work` that hold some of the transforms from `first` on. */
#define FOR_LIVE_VECTORS_$F(x, plan, first, room) \
    for (complex_$F *x = (complex_$F *)plan.work, \
                    *end = x + (least(plan.count - first, IN_LINE_$F) + $LANES - 1) / $LANES * room / 2; \
         x < end; x += room / 2)

ROUTINE void complex_rows_$F(Rows_$F to_re, Rows_$F to_im, Rows_$F re, Rows_$F im, Plan_$F plan) {
    const int64_t n = plan.n, room = 2 * n + 2;
    for (int64_t first = 0, live; (live = plan.count - first) > 0; first += IN_LINE_$F) {
        parts_to_lanes_$F(plan.work, room, re, im, n, first, live);
        FOR_LIVE_VECTORS_$F(x, plan, first, room) all_passes_$F(x, n, plan.roots, 2, plan.odd_pass);
        lanes_to_rows_$F(to_re, plan.work, room, plan.places, n, first, live, plan.scale);
        lanes_to_rows_$F(to_im, plan.work + 1, room, plan.places, n, first, live, plan.scale);
    }
}

/* Real data of even length are transformed as half as many complex numbers. From entries k and
 * n / 2 - k of that transform, this gives twice those of the real data's, and likewise back. */
INLINE void untangle_$F(complex_$F *low, complex_$F *high, const complex_$F *a, const complex_$F *b,
                        const $T *root) {
    complex_$F even = {a->re + b->re, a->im - b->im};
    complex_$F odd = times_root_$F((complex_$F){a->im + b->im, b->re - a->re}, root);
    low->re = even.re + odd.re, low->im = even.im + odd.im;
    high->re = even.re - odd.re, high->im = odd.im - even.im;
}

/* From real data to the first n / 2 + 1 entries. Those that are their own mirror images, the ends,
 * are real. If `doubled`, the others count twice. */
ROUTINE void real_rows_$F(Rows_$F to_re, Rows_$F to_im, Rows_$F data, Plan_$F plan, int64_t doubled) {
    const int64_t n = plan.n, half = n / 2, is_odd = n % 2, room = 2 + (n << is_odd);
    const $T ends = (2 - is_odd) * (doubled ? 0.5 : 1), scale = plan.scale / ends;
    for (int64_t first = 0, live; (live = plan.count - first) > 0; first += IN_LINE_$F) {
        rows_to_lanes_$F(plan.work, 1 + is_odd, room, data, n, first, live);
        FOR_LIVE_VECTORS_$F(x, plan, first, room) {
            if (is_odd) {
                for (int64_t j = 0; j < n; j++) x[j].im = ($F){0};
                all_passes_$F(x, n, plan.roots, 2, plan.odd_pass);
                x->re *= ends;
            } else {
                all_passes_$F(x, half, plan.roots, 4, plan.odd_pass);
                for (int64_t k = 1; 2 * k <= half; k++) {
                    complex_$F *low = (complex_$F *)PLACED_$F(x, plan.places[k]);
                    complex_$F *high = (complex_$F *)PLACED_$F(x, plan.places[half - k]);
                    untangle_$F(low, high, low, high, plan.roots + 2 * k);
                }
                x[half].re = (x->re - x->im) * ends, x[half].im = ($F){0};
                x->re = (x->re + x->im) * ends;
            }
            x->im = ($F){0};
        }
        lanes_to_rows_$F(to_re, plan.work, room, plan.places, half + 1, first, live, scale);
        lanes_to_rows_$F(to_im, plan.work + 1, room, plan.places, half + 1, first, live, scale);
    }
}

/* The transpose of `real_rows`. An inverse transform is a forward one of the entries in reverse. */
ROUTINE void hermitian_rows_$F(Rows_$F data, Rows_$F re, Rows_$F im, Plan_$F plan, int64_t doubled) {
    const int64_t n = plan.n, half = n / 2, is_odd = n % 2, room = 2 + (n << is_odd);
    const $T ends = (2 - is_odd) * (doubled ? 0.5 : 1), scale = plan.scale / ends;
    for (int64_t first = 0, live; (live = plan.count - first) > 0; first += IN_LINE_$F) {
        parts_to_lanes_$F(plan.work, room, re, im, half + 1, first, live);
        FOR_LIVE_VECTORS_$F(x, plan, first, room)
            if (is_odd) {
                x->re *= ends, x->im = ($F){0};
                for (int64_t k = 1; k <= half; k++) x[k].im = -x[k].im, x[n - k].re = x[n - k].im = ($F){0};
                all_passes_$F(x, n, plan.roots, 2, plan.odd_pass);
            } else {
                x->im = (x->re - x[half].re) * ends, x->re = (x->re + x[half].re) * ends;
                for (int64_t k = 1; 2 * k <= half; k++)
                    untangle_$F(x + k, x + half - k, x + half - k, x + k, plan.roots + 2 * k);
                all_passes_$F(x, half, plan.roots, 4, plan.odd_pass);
            }
        lanes_to_rows_$F(data, plan.work, room, plan.places, n, first, live, scale);
    }
}

/* The parameters of one array, and those that every routine below ends with. */
#define STRIDED(name) *name, int64_t name##_step, int64_t name##_stride

#define PLANNED_$F const $T *roots, $T *work, int64_t *places, int64_t n, int64_t count, int64_t norm

#define PLAN_$F(n) (Plan_$F){roots, ($F *)work, places, n, count, fourier_scale(n, norm), ODD_PASS_$F(n)}

INLINE void fft_$F($T STRIDED(to_re), $T STRIDED(to_im), const $T STRIDED(re), const $T STRIDED(im),
                   PLANNED_$F) {
    complex_rows_$F(ROWS_$F(to_re), ROWS_$F(to_im), ROWS_$F(re), ROWS_$F(im), PLAN_$F(n));
}

INLINE void rfft_$F($T STRIDED(re), $T STRIDED(im), const $T STRIDED(data), PLANNED_$F, int64_t doubled) {
    real_rows_$F(ROWS_$F(re), ROWS_$F(im), ROWS_$F(data), PLAN_$F(n), doubled);
}

INLINE void irfft_$F($T STRIDED(data), const $T STRIDED(re), const $T STRIDED(im), PLANNED_$F,
                     int64_t doubled) {
    hermitian_rows_$F(ROWS_$F(data), ROWS_$F(re), ROWS_$F(im), PLAN_$F(n), doubled);
}

/* Transforms as many leading entries as the largest power of two, and gives zeros after them. */
INLINE void leading_fft_$F($T STRIDED(to_re), $T STRIDED(to_im), const $T STRIDED(re), const $T STRIDED(im),
                           PLANNED_$F) {
    const int64_t used = (int64_t)1 << (63 - __builtin_clzll(n));
    const Plan_$F plan = {roots, ($F *)work, places, used, count, fourier_scale(used, norm), NULL};
    fourier_places_$F(places, used, 0);
    complex_rows_$F(ROWS_$F(to_re), ROWS_$F(to_im), ROWS_$F(re), ROWS_$F(im), plan);
    for (int64_t i = used; i < n; i++)
        for (int64_t j = 0; j < count; j++)
            to_re[i * to_re_step + j * to_re_stride] = to_im[i * to_im_step + j * to_im_stride] = 0;
}
