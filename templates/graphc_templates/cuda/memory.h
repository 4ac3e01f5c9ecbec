/* Loads and stores. A whole, aligned vector moves in one instruction; lanes not loaded are zero. */

template <class V, class T> INLINE V load_span(const T *array, Index offset, Index stride, Span span) {
    V x;
    UNROLLED(i, sizeof(V) / sizeof x[0]) x[i] = span.has(i) ? array[offset + i * stride] : 0;
    return x;
}

template <class V> INLINE bool is_whole(const typename V::Lane *at, int lanes) {
    return sizeof(V) == sizeof *at || (lanes * sizeof *at == sizeof(V) && (uintptr_t)at % sizeof(V) == 0);
}

template <class V> INLINE V load_vector(const typename V::Lane *from, int lanes) {
    return is_whole<V>(from, lanes) ? *(const V *)from : load_span<V>(from, 0, 1, Span{0, lanes});
}

template <class T, class U, int N> INLINE void store_lanes(T *to, Index stride, int lanes, Vector<U, N> x) {
    UNROLLED(i, N) if (i < lanes) to[i * stride] = x[i];
}

template <class T, int N> INLINE void store_vector(T *to, int lanes, Vector<T, N> x) {
    if (is_whole<Vector<T, N>>(to, lanes)) *(Vector<T, N> *)to = x;
    else store_lanes(to, 1, lanes, x);
}

#define load_$V load_vector<$V>

#define store_$V store_vector

#define load_strided_$V(from, stride, lanes) load_span<$V>(from, 0, stride, Span{0, lanes})

#define store_strided_$V store_lanes

#define load_inside_$V(array, count, offset, stride, span) load_span<$V>(array, offset, stride, span)

/* Booleans are bytes in memory and masks in registers. */
#define load_flags_$I(from, stride, lanes) (load_strided_$I(from, stride, lanes) != 0)

#define load_inside_flags_$I(array, count, offset, stride, span) (load_span<$I>(array, offset, stride, span) != 0)

#define store_flags_$I(to, stride, lanes, mask) store_lanes(to, stride, lanes, (mask) & 1)

template <class T, int N>
INLINE Vector<T, N> gather_$V(const T *from, Index stride, Vector<int64_t, N> shift, int lanes) {
    Vector<T, N> x;
    UNROLLED(i, N) x[i] = i < lanes ? from[i * stride + shift[i]] : 0;
    return x;
}

#define gather_flags_i64v(from, stride, shift, lanes) \
    each([](uint8_t a) -> int64_t { return -(a != 0); }, gather_i64v(from, stride, shift, lanes))

template <class T, class U, int N>
INLINE void scatter_lanes(T *to, Index stride, Vector<int64_t, N> shift, int lanes,
                          Vector<int64_t, N> when, Vector<U, N> x) {
    UNROLLED(i, N) if (i < lanes && when[i]) to[i * stride + shift[i]] = x[i];
}

#define scatter_$V scatter_lanes

#define scatter_flags_i64v(to, stride, shift, lanes, when, x) scatter_lanes(to, stride, shift, lanes, when, (x) & 1)

template <class T, int N>
INLINE void scatter_add_$V(T *to, Index stride, Vector<int64_t, N> shift, int lanes, Vector<T, N> x) {
    UNROLLED(i, N) if (i < lanes) atomicAdd(to + i * stride + shift[i], x[i]);
}

/* CUDA adds only unsigned 64-bit integers atomically, which gives the same bits. */
template <int N>
INLINE void scatter_add_i64v(int64_t *to, Index stride, Vector<int64_t, N> shift, int lanes,
                             Vector<int64_t, N> x) {
    UNROLLED(i, N) if (i < lanes)
        atomicAdd((unsigned long long *)(to + i * stride + shift[i]), (unsigned long long)x[i]);
}

/* The whole block copies a matrix. Threads run along whichever side is in device memory, which the
 * stride of the other, being odd, leaves free of bank conflicts. */
template <class T>
INLINE void copy_any_matrix(T *to, Index to_row, const T *from, Index from_row, Index from_column,
                            Index height, Index width) {
    bool is_inward = from_column == height;
    FOR_ELEMENTS(element, height * width) {
        Index i = is_inward ? element % height : element / width;
        Index j = is_inward ? element / height : element % width;
        to[i * to_row + j] = from[i * from_row + j * from_column];
    }
}

#define copy_matrix_$V copy_any_matrix

#define copy_matrix_b8v copy_any_matrix

/* Each thread has left some columns of its row in `strip`, and the warp stores them row by row. The
 * pointers are to the thread's own row, from which on there are `rest`. */
template <int COLUMNS, class T>
INLINE void store_warps_rows(T *to, Index to_row, const T *strip, int pitch, Index rest) {
    int lane = threadIdx.x % 32, live = least(32, rest + lane);
    unsigned members = ~0u >> (32 - live);
    __syncwarp(members);
    _Pragma("unroll 4") for (int turn = 0; turn < COLUMNS; turn++) {
        int element = turn * live + lane, row = element / COLUMNS - lane, column = element % COLUMNS;
        to[row * to_row + column] = strip[column * pitch + row];
    }
    __syncwarp(members);
}

#define store_strip_$V(columns, ...) store_warps_rows<columns>(__VA_ARGS__)

template <class T> INLINE void copy_any_elements(T *to, const T *from, Index count) {
    FOR_ELEMENTS(i, count) to[i] = from[i];
}

#define copy_elements_$V copy_any_elements

#define copy_elements_b8v copy_any_elements

/* The whole block copies a multiple of 16 aligned bytes. */
INLINE void copy_bytes(char *to, const char *from, int64_t bytes) {
    FOR_ELEMENTS(i, bytes / 16) ((Vector<int32_t, 4> *)to)[i] = ((const Vector<int32_t, 4> *)from)[i];
}
