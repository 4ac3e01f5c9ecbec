// What CUDA's maths library has beyond the host's <math.h>.

namespace simulator {

template <class To, class From>
__forceinline__ To same_bits(From value) {
  To result{};
  __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

// Hides a value from the optimiser, so that its operation is not fused with a neighbour.
template <class T>
__forceinline__ T rounded(T value) {
  asm("" : "+x"(value));
  return value;
}

}  // namespace simulator

#define SIMULATOR_BIT_CAST(name, To, From) \
  __forceinline__ To name(From value) { return simulator::same_bits<To>(value); }
SIMULATOR_BIT_CAST(__int_as_float, float, int)
SIMULATOR_BIT_CAST(__uint_as_float, float, unsigned)
SIMULATOR_BIT_CAST(__float_as_int, int, float)
SIMULATOR_BIT_CAST(__float_as_uint, unsigned, float)
SIMULATOR_BIT_CAST(__longlong_as_double, double, long long)
SIMULATOR_BIT_CAST(__double_as_longlong, long long, double)

#define SIMULATOR_UNFUSED(name, T, operation)                                         \
  __forceinline__ T name(T a, T b) {                                                  \
    return simulator::rounded(simulator::rounded(a) operation simulator::rounded(b)); \
  }
SIMULATOR_UNFUSED(__fadd_rn, float, +)
SIMULATOR_UNFUSED(__fsub_rn, float, -)
SIMULATOR_UNFUSED(__fmul_rn, float, *)
SIMULATOR_UNFUSED(__fdiv_rn, float, /)
SIMULATOR_UNFUSED(__dadd_rn, double, +)
SIMULATOR_UNFUSED(__dsub_rn, double, -)
SIMULATOR_UNFUSED(__dmul_rn, double, *)
SIMULATOR_UNFUSED(__ddiv_rn, double, /)

// As fmin and fmax do, these prefer a number to a NaN.
template <class A, class B>
__forceinline__ auto min(A a, B b) -> decltype(a + b) {
  return b < a || a != a ? b : a;
}
template <class A, class B>
__forceinline__ auto max(A a, B b) -> decltype(a + b) {
  return b > a || a != a ? b : a;
}

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline double normcdf(double x) { return erfcl(-x / sqrtl(2)) / 2; }
inline float normcdf(float x) { return normcdf(double(x)); }
inline double erfcx(double x) {
  long double square = (long double)x * x, step = 0.5 / square;
  if (x < 50) return expl(square) * erfcl(x);
  return (1 - step * (1 - 3 * step * (1 - 5 * step * (1 - 7 * step)))) / (x * sqrtl(M_PI));
}
inline float erfcx(float x) { return erfcx(double(x)); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
