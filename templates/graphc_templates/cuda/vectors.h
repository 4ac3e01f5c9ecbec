/* A vector is the few neighbouring elements that one thread holds: 16 bytes of them, or just one.
 * A mask is an integer vector of all-ones and zero lanes. */
#include <stdint.h>

#define INLINE __device__ __forceinline__
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

#define UNROLL _Pragma("unroll")

template <class T, int N> struct alignas(sizeof(T) * N) Vector {
    typedef T Lane;
    T lane[N];
    INLINE T &operator[](int i) { return lane[i]; }
    INLINE const T &operator[](int i) const { return lane[i]; }
};

/* Opens a stage, in which GROUP threads run along the lanes with WIDTH elements each. */
#define LANES(width, group) \
    [[maybe_unused]] constexpr int WIDTH = width, GROUP = group, LANES32 = width, LANES64 = width; \
    using f32v [[maybe_unused]] = Vector<float, width>; \
    using f64v [[maybe_unused]] = Vector<double, width>; \
    using i32v [[maybe_unused]] = Vector<int32_t, width>; \
    using i64v [[maybe_unused]] = Vector<int64_t, width>

/* Applies a function of scalars to each lane. */
template <class F, class T, int N, class... More> INLINE auto each(F f, Vector<T, N> x, More... more) {
    Vector<decltype(f(x[0], more[0]...)), N> y;
    UNROLLED(i, N) y[i] = f(x[i], more[i]...);
    return y;
}

template <class V> INLINE V splat(typename V::Lane value) {
    V x;
    UNROLLED(i, sizeof(V) / sizeof value) x[i] = value;
    return x;
}

template <class V> INLINE V splat(V x) {
    return x;
}

/* Integers are added and multiplied unsigned, so that they wrap. */
template <class T> struct Kind;
template <> struct Kind<float> { typedef float Wrapping; typedef int32_t Mask; };
template <> struct Kind<double> { typedef double Wrapping; typedef int64_t Mask; };
template <> struct Kind<int32_t> { typedef uint32_t Wrapping; typedef int32_t Mask; };
template <> struct Kind<int64_t> { typedef uint64_t Wrapping; typedef int64_t Mask; };

#define OPERATOR(op, result) \
    template <class T, int N> INLINE auto operator op(Vector<T, N> x, Vector<T, N> y) { \
        return each([](T a, T b) { return result; }, x, y); \
    } \
    template <class T, int N> INLINE auto operator op(Vector<T, N> x, typename Vector<T, N>::Lane y) { \
        return x op splat<Vector<T, N>>(y); \
    } \
    template <class T, int N> INLINE auto operator op(typename Vector<T, N>::Lane x, Vector<T, N> y) { \
        return splat<Vector<T, N>>(x) op y; \
    }
#define ARITHMETIC(op) OPERATOR(op, (T)((typename Kind<T>::Wrapping)a op (typename Kind<T>::Wrapping)b))
/* Whatever its flags, nvcc never fuses these intrinsics with their neighbours. */
#define UNFUSED(name, op, for_float, for_double) \
    template <class T> INLINE T name(T a, T b) { \
        return (T)((typename Kind<T>::Wrapping)a op (typename Kind<T>::Wrapping)b); \
    } \
    INLINE float name(float a, float b) { return for_float(a, b); } \
    INLINE double name(double a, double b) { return for_double(a, b); } \
    OPERATOR(op, name(a, b))

#define COMPARISON(op) OPERATOR(op, (typename Kind<T>::Mask)-(a op b))

UNFUSED(plus, +, __fadd_rn, __dadd_rn)
UNFUSED(minus, -, __fsub_rn, __dsub_rn)
UNFUSED(times, *, __fmul_rn, __dmul_rn)
ARITHMETIC(/) ARITHMETIC(&) ARITHMETIC(|) ARITHMETIC(^)
COMPARISON(<) COMPARISON(<=) COMPARISON(==) COMPARISON(!=)

template <class T, int N> INLINE Vector<T, N> operator-(Vector<T, N> x) {
    return each([](T a) { return (T)-(typename Kind<T>::Wrapping)a; }, x);
}

template <class T, int N> INLINE Vector<T, N> operator~(Vector<T, N> x) {
    return x ^ -1;
}
