/* Fourier transforms by Stockham's passes between two halves of `work`. Short ones go a few to a block.
 *
 * Each routine takes `count` transforms, or its `group` if that is fewer. In every array, the entries
 * of one lie `step` apart, and the next one starts `stride` further on. `roots` has the two parts of
 * exp(-2 pi i k / n), for each k below n. */

template <class T> struct Complex {
    T re, im;
    INLINE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
    INLINE Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
    INLINE Complex operator*(Complex b) const { return {fma(re, b.re, -im * b.im), fma(im, b.re, re * b.im)}; }
    INLINE Complex conjugate() const { return {re, -im}; }
    INLINE Complex times_minus_i() const { return {im, -re}; }
};

/* An array's share of some transforms. */
template <class T> struct Rows {
    T *start;
    int64_t step, stride;
    INLINE T &operator()(int64_t row, int64_t entry) const { return start[row * stride + entry * step]; }
};

/* Shares out the entries so that neighbouring threads meet neighbouring numbers of `array`. */
#define FOR_ENTRIES(row, entry, array, count, length, ...) \
    FOR_ELEMENTS(i, count * (length)) { \
        const Index row = array.stride == 1 ? i % count : i / (length); \
        const Index entry = array.stride == 1 ? i / count : i % (length); \
        __VA_ARGS__ \
    } \
    __syncthreads();

/* The transform of four numbers. */
template <class T> INLINE void butterfly(Complex<T> &a, Complex<T> &b, Complex<T> &c, Complex<T> &d) {
    const Complex<T> evens = a + c, odds = b + d, gap = a - c, turned = (b - d).times_minus_i();
    a = evens + odds, b = gap + turned, c = evens - odds, d = gap - turned;
}

/* Makes transforms of `radix * done` entries from those of `done`. A thread takes a butterfly of two
 * or four entries, or one result of an odd one. */
template <class T>
INLINE void stockham_pass(Complex<T> *to, const Complex<T> *from, const Complex<T> *roots, Index turn,
                          Index n, Index count, Index done, Index radix) {
    const Index apart = n / radix, shares = radix % 2 ? n : apart;
    FOR_ELEMENTS(i, count * shares) {
        const Index row = i / shares, j = i % apart, k = j % done;
        const Complex<T> *x = from + row * (n | 1) + j;
        Complex<T> *y = to + row * (n | 1) + (j - k) * radix + k;
        Complex<T> a = x[0];
        if (radix == 4) {
            Complex<T> b = x[apart] * roots[k * turn], c = x[2 * apart] * roots[2 * k * turn];
            Complex<T> d = x[3 * apart] * roots[3 * k * turn];
            butterfly(a, b, c, d);
            y[0] = a, y[done] = b, y[2 * done] = c, y[3 * done] = d;
        } else if (radix == 2) {
            Complex<T> b = x[apart] * roots[k * turn];
            y[0] = a + b, y[done] = a - b;
        } else {
            const Index place = i % n / apart * done;
            for (Index q = 1; q < radix; q++) a = a + x[q * apart] * roots[q * (k + place) % (radix * done) * turn];
            y[place] = a;
        }
    }
    __syncthreads();
}

/* Transforms rows of n entries that start `n | 1` apart, which avoids bank conflicts. The roots that
 * belong to them lie `turn` apart. Returns where the results are. */
template <class T>
__device__ Complex<T> *stockham(Complex<T> *x, const T *roots, Index turn, Index n, Index count) {
    Complex<T> *spare = x + count * (n | 1);
    for (Index done = 1, radix; done < n; done *= radix) {
        const Index left = n / done;
        radix = left % 4 ? left % 2 + 2 : 4;
        while (left % radix) radix += 2;
        stockham_pass(spare, x, (const Complex<T> *)roots, turn * (left / radix), n, count, done, radix);
        Complex<T> *passed = spare;
        spare = x, x = passed;
    }
    return x;
}

/* n to the power of -norm / 2. */
INLINE double fourier_scale(int64_t n, int64_t norm) {
    return norm == 0 ? 1 : 1 / (norm == 1 ? sqrt((double)n) : (double)n);
}

template <class T>
__device__ void complex_rows(Rows<T> to_re, Rows<T> to_im, Rows<const T> re, Rows<const T> im, const T *roots,
                             T *work, Index count, Index n, int64_t norm) {
    Complex<T> *x = (Complex<T> *)work;
    const T scale = fourier_scale(n, norm);
    FOR_ENTRIES(row, j, re, count, n, { x[row * (n | 1) + j] = Complex<T>{re(row, j), im(row, j)}; })
    x = stockham(x, roots, 1, n, count);
    FOR_ENTRIES(row, k, to_re, count, n, {
        to_re(row, k) = x[row * (n | 1) + k].re * scale;
        to_im(row, k) = x[row * (n | 1) + k].im * scale;
    })
}

/* Real data of even length are transformed as half as many complex numbers. From entries k and
 * n / 2 - k of that transform, this gives twice entry k of the real data's, and likewise back. */
template <class T> INLINE Complex<T> untangled(Complex<T> a, Complex<T> b, const T *root) {
    return (a + b.conjugate()) + (a - b.conjugate()).times_minus_i() * Complex<T>{root[0], root[1]};
}

/* From real data to the first n / 2 + 1 entries. Those that are their own mirror images, the ends,
 * are real. If `doubled`, the others count twice. */
template <class T>
__device__ void real_rows(Rows<T> re, Rows<T> im, Rows<const T> data, const T *roots, T *work, Index count,
                          Index n, int64_t norm, int64_t doubled) {
    Complex<T> *x = (Complex<T> *)work;
    const Index packed = 2 - n % 2, length = n / packed;
    const T scale = fourier_scale(n, norm) / packed;
    FOR_ENTRIES(row, j, data, count, length, {
        x[row * (length | 1) + j] = Complex<T>{data(row, packed * j), packed == 2 ? data(row, 2 * j + 1) : 0};
    })
    x = stockham(x, roots, packed, length, count);
    FOR_ENTRIES(row, k, re, count, n / 2 + 1, {
        const Complex<T> *own = x + row * (length | 1);
        const bool is_end = k == 0 || 2 * k == n;
        const T weight = doubled && !is_end ? 2 * scale : scale;
        Complex<T> y = own[k % length];
        if (packed == 2) y = untangled(y, own[(length - k) % length], roots + 2 * k);
        re(row, k) = y.re * weight, im(row, k) = is_end ? 0 : y.im * weight;
    })
}

/* The transpose of `real_rows`. An inverse transform is a forward one of the entries in reverse. */
template <class T>
__device__ void hermitian_rows(Rows<T> data, Rows<const T> re, Rows<const T> im, const T *roots, T *work,
                               Index count, Index n, int64_t norm, int64_t doubled) {
    Complex<T> *x = (Complex<T> *)work;
    const Index packed = 2 - n % 2, length = n / packed;
    const T ends = packed * (doubled ? 0.5 : 1), scale = fourier_scale(n, norm) / ends;
    auto entry = [&](Index row, Index k) {
        return k == 0 || 2 * k == n ? Complex<T>{re(row, k) * ends, 0} : Complex<T>{re(row, k), im(row, k)};
    };
    FOR_ENTRIES(row, k, re, count, length, {
        Complex<T> y = k <= n / 2 ? entry(row, k) : Complex<T>{0, 0};
        x[row * (length | 1) + k] = packed == 2 ? untangled(entry(row, length - k), y, roots + 2 * k) : y.conjugate();
    })
    x = stockham(x, roots, packed, length, count);
    FOR_ENTRIES(row, j, data, count, n, {
        const Complex<T> y = x[row * (length | 1) + j / packed];
        data(row, j) = (j % packed ? y.im : y.re) * scale;
    })
}

/* The parameters of one array, and those that every routine below ends with. */
#define STRIDED(name) *name, int64_t name##_step, int64_t name##_stride

#define PLANNED(T) const T *roots, T *work, int64_t group, int64_t n, int64_t count, int64_t norm

#define ROWS(name) {name, name##_step, name##_stride}

INLINE void fft_$F($T STRIDED(to_re), $T STRIDED(to_im), const $T STRIDED(re), const $T STRIDED(im),
                   PLANNED($T)) {
    complex_rows<$T>(ROWS(to_re), ROWS(to_im), ROWS(re), ROWS(im), roots, work, least(group, count), n, norm);
}

INLINE void rfft_$F($T STRIDED(re), $T STRIDED(im), const $T STRIDED(data), PLANNED($T), int64_t doubled) {
    real_rows<$T>(ROWS(re), ROWS(im), ROWS(data), roots, work, least(group, count), n, norm, doubled);
}

INLINE void irfft_$F($T STRIDED(data), const $T STRIDED(re), const $T STRIDED(im), PLANNED($T),
                     int64_t doubled) {
    hermitian_rows<$T>(ROWS(data), ROWS(re), ROWS(im), roots, work, least(group, count), n, norm, doubled);
}

/* One of Stockham's passes by all blocks, over `width` transforms; a piece has 1,024 of their entries. They
 * take as many leading entries as the largest power of two, and give zeros after them. */
INLINE void leading_fft_pass_$F(Index piece, int step, $T STRIDED(to_re), $T STRIDED(to_im), const $T STRIDED(re),
                                const $T STRIDED(im), const $T *table, $T *work, Index n, Index width) {
    const Rows<$T> results[] = {ROWS(to_re), ROWS(to_im)};
    const Rows<const $T> parts[] = {ROWS(re), ROWS(im)};
    const Complex<$T> *roots = (const Complex<$T> *)table, *from = (Complex<$T> *)work + (1 - step % 2) * n * width;
    Complex<$T> *to = (Complex<$T> *)work + step % 2 * n * width;
    Index used = 1;
    while (2 * used <= n) used *= 2;
    const Index done = (Index)1 << 2 * step, radix = least(4, used / done), apart = used / radix, turn = apart / done;
    const bool is_last = turn == 1;
    const Index stop = least((piece + 1) * 1024 / radix, apart * width);
    for (Index e = piece * 1024 / radix + threadIdx.x; e < stop; e += blockDim.x) {
        const Index j = e / width, row = e % width, k = j & (done - 1);
        Complex<$T> x[4];
        UNROLLED(q, 4) if (const Index i = j + q * apart; q < radix) {
            x[q] = step ? from[i * width + row] * roots[q * k * turn] : Complex<$T>{parts[0](row, i), parts[1](row, i)};
        }
        if (radix == 4) butterfly(x[0], x[1], x[2], x[3]);
        if (const Complex<$T> first = x[0]; radix == 2) x[0] = first + x[1], x[1] = first - x[1];
        UNROLLED(q, 4) if (const Index i = (j - k) * radix + k + q * done; q < radix) {
            if (is_last) results[0](row, i) = x[q].re, results[1](row, i) = x[q].im;
            else to[i * width + row] = x[q];
        }
    }
    if (is_last) FOR_ELEMENTS(i, least(1024, n * width - piece * 1024))
        if (const Index e = piece * 1024 + i; e >= used * width)
            results[0](e % width, e / width) = results[1](e % width, e / width) = 0;
}
