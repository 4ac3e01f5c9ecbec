/* Squares of a large matrix, which a block copies, multiplies and solves with through shared memory. */

#define SQUARE 32

/* For a loop whose unrolling would cost the compiler more than it gains. */
#define ROLLED _Pragma("unroll 1")

INLINE Index squares_along(Index n) {
    return (n + SQUARE - 1) / SQUARE;
}

/* If `part` is -1 or 1, it reads as zero above or below a diagonal: that through entry (`corner`, 0). */
template <class T> struct Submatrix {
    T *start;
    Index height, width, row_step, column_step;
    int part;
    Index corner;
    INLINE T &operator()(Index i, Index j) const { return start[i * row_step + j * column_step]; }
    INLINE bool has(Index i, Index j) const { return i < height && j < width && part * (j - i + corner) >= 0; }
    INLINE Submatrix transposed() const { return {start, width, height, column_step, row_step, -part, -corner}; }
    INLINE Submatrix from(Index i, Index j, Index rows, Index columns) const {
        return {&(*this)(i, j), (Index)least(rows, height - i), (Index)least(columns, width - j),
                row_step, column_step, part, corner + j - i};
    }
    INLINE Submatrix square(Index i, Index j) const { return from(i * SQUARE, j * SQUARE, SQUARE, SQUARE); }
};

template <class T> INLINE Submatrix<T> row_major(T *start, Index height, Index width, int part = 0) {
    return {start, height, width, width, 1, part, 0};
}

#define FOR_SQUARE(i, j, matrix) \
    ROLLED for (int e_ = threadIdx.x, i, j; i = e_ / SQUARE, j = e_ % SQUARE, i < (matrix).height; e_ += blockDim.x) \
        if (j < (matrix).width)

/* In shared memory. The odd pitch avoids bank conflicts. */
template <class T> struct SharedSquare {
    T at[SQUARE][SQUARE + 1];
    /* With zeros where the matrix has nothing. Threads run along whichever side is contiguous. */
    template <class U> INLINE void load(Submatrix<U> from, T divisor = 1) {
        const bool is_by_rows = from.column_step == 1;
        for (unsigned e = threadIdx.x; e < SQUARE * SQUARE; e += blockDim.x) {
            const int i = is_by_rows ? e / SQUARE : e % SQUARE, j = is_by_rows ? e % SQUARE : e / SQUARE;
            at[i][j] = from.has(i, j) ? from(i, j) / divisor : 0;
        }
    }
};

/* Gives the largest magnitude that this thread has copied. */
template <class T> INLINE T copy_square(Submatrix<T> to, Submatrix<const T> from) {
    __shared__ SharedSquare<T> square;
    T largest = 0;
    square.load(from);
    __syncthreads();
    FOR_SQUARE(i, j, to) to(i, j) = square.at[i][j], largest = joined(MAXIMUM, largest, (T)fabs(square.at[i][j]));
    __syncthreads();
    return largest;
}

/* Adds a / divisor times b to c, term after term. Each of 256 threads has four entries of a column. */
template <class T, class A, class B>
INLINE void add_square_product(Submatrix<T> c, Submatrix<A> a, Submatrix<B> b, T divisor) {
    __shared__ SharedSquare<T> left, right;
    const int i = threadIdx.x / SQUARE * 4, j = threadIdx.x % SQUARE;
    T sums[4];
    left.load(a, divisor), right.load(b);
    UNROLLED(row, 4) sums[row] = c.has(i + row, j) ? c(i + row, j) : 0;
    __syncthreads();
    if (i < c.height)
        for (int k = 0; k < a.width; k++)
            UNROLLED(row, 4) sums[row] = fma(left.at[i + row][k], right.at[k][j], sums[row]);
    UNROLLED(row, 4) if (c.has(i + row, j)) c(i + row, j) = sums[row];
    __syncthreads();
}

/* Applies the lower or upper triangle of a square, or its inverse, to each row of x. A warp takes a
 * row, with an entry in each lane. */
template <class T, class A>
INLINE void apply_triangle(Submatrix<T> x, Submatrix<A> a, bool is_lower, bool is_unit, bool inverts) {
    __shared__ SharedSquare<T> triangle;
    const int lane = threadIdx.x % 32;
    triangle.load(a);
    __syncthreads();
    ROLLED FOR_EACH_WARP(row, 0, x.height) {
        const T given = lane < x.width ? x(row, lane) : 0;
        T value = inverts ? given : 0;
        ROLLED for (int step = 0; step < x.width; step++) {
            const int j = is_lower ? step : x.width - 1 - step;
            const T diagonal = is_unit ? 1 : triangle.at[j][j];
            const T known = inverts ? __shfl_sync(~0u, value, j) / diagonal : __shfl_sync(~0u, given, j);
            if (lane == j) value = inverts ? known : fma(diagonal, known, value);
            else if (is_lower == (lane > j)) value = fma(triangle.at[lane][j], inverts ? -known : known, value);
        }
        if (lane < x.width) x(row, lane) = value;
    }
    __syncthreads();
}

/* The number of this thread's warp, through all the pieces of a phase. */
INLINE Index warp_number(Index piece) {
    return piece * (blockDim.x / 32) + threadIdx.x / 32;
}

/* Raises `largest`, which starts as zero, to each thread's magnitude. Their bits are in the same order
 * as they are, with NaN last. */
template <class T> INLINE void note_largest(T *largest, T magnitude) {
    magnitude = across_warp(MAXIMUM, magnitude);
    if (threadIdx.x % 32 != 0) return;
    if constexpr (sizeof(T) == 4) atomicMax((unsigned *)largest, __float_as_uint(magnitude));
    else atomicMax((unsigned long long *)largest, (unsigned long long)__double_as_longlong(magnitude));
}
