// The double of cuBLAS.
#include "common.h"

namespace libraries {

constexpr Statuses BLAS = {1, 7, 13};
constexpr int REAL_32 = 0, REAL_64 = 1, COMPUTE_32 = 68, COMPUTE_64 = 70, COMPUTE_TF32 = 77;

template <class T>
static double on_host(const void* scalar) {
  require(scalar && !is_device_address((const char*)scalar));
  return *(const T*)scalar;
}

// To the 11 bits that tensor cores keep.
static void round_factors(Numbers& numbers) {
  for (double& x : numbers) {
    int exponent;
    double fraction = std::frexp(x, &exponent);
    if (std::isfinite(x)) x = std::ldexp(std::rint(std::ldexp(fraction, 11)), exponent - 11);
  }
}

struct Operand {
  const void* start;
  Long leading, stride;
  bool is_transposed;

  template <class T>
  Matrix<T> at(Long index, Long height, Long width) const {
    if (is_transposed) std::swap(height, width);
    return {(const T*)start + index * stride, height, width, leading};
  }
};

template <class T>
static void gemm(Handle& handle, Long m, Long n, Long k, Long batch, const void* alpha,
                 const void* beta, Operand a, Operand b, Operand c, bool rounds) {
  double scale = on_host<T>(alpha), kept = on_host<T>(beta);
  require(batch >= 0 && (batch <= 1 || c.stride >= m));
  for (Long index = 0; index < batch; index++) {
    Matrix<T> left = a.at<T>(index, m, k), right = b.at<T>(index, k, n), to = c.at<T>(index, m, n);
    submit(handle.stream, [=] {
      Numbers x = left.load(), y = right.load(), z = kept ? to.load() : Numbers(m * n);
      if (rounds) round_factors(x), round_factors(y);
      lapack("cblas_dgemm", 111 + a.is_transposed, 111 + b.is_transposed, m, n, k, scale, x.data(),
             left.height, y.data(), right.height, kept, z.data(), m);
      to.store(z);
    });
  }
}

template <class T>
static int triangular(const char* name, Handle* handle, int side, int upper, int transposed,
                      int unit, Long m, Long n, const T* alpha, const T* a, Long a_leading,
                      const T* b, Long b_leading, T* c, Long c_leading) {
  return answer(BLAS, [&] {
    require(unsigned(side | upper | unit) <= 1 && unsigned(transposed) <= 2);
    require(b != c || b_leading == c_leading);
    Long order = side ? n : m;
    Matrix<T> triangle(a, order, order, a_leading), from(b, m, n, b_leading), to(c, m, n, c_leading);
    submit(valid(handle).stream, [=, scale = on_host<T>(alpha)] {
      Numbers t = triangle.load(), x = from.load();
      lapack(name, 141 + side, 122 - upper, 111 + transposed, 131 + unit, m, n, scale, t.data(),
             order, x.data(), m);
      to.store(x);
    });
  });
}

EXPORTED cublasGetProperty(int property, int* value) { return *value = property ? 0 : CUDA_MAJOR, 0; }

EXPORTED cublasCreate_v2(Handle** handle) {
  return answer(BLAS, [&] { create(handle); });
}

EXPORTED cublasSetStream_v2(Handle* handle, CUstream stream) {
  return answer(BLAS, [&] { valid(handle).stream = stream; });
}

EXPORTED cublasGemmStridedBatchedEx_64(Handle* handle, int transa, int transb, Long m, Long n, Long k,
                                       const void* alpha, const void* a, int a_type, Long lda,
                                       long long a_stride, const void* b, int b_type, Long ldb,
                                       long long b_stride, const void* beta, void* c, int c_type,
                                       Long ldc, long long c_stride, Long batch, int compute,
                                       int algorithm) {
  return answer(BLAS, [&] {
    bool is_single = c_type == REAL_32 && (compute == COMPUTE_32 || compute == COMPUTE_TF32);
    require(is_single || (c_type == REAL_64 && compute == COMPUTE_64));
    require(a_type == c_type && b_type == c_type && algorithm == -1);
    require(unsigned(transa) <= 2 && unsigned(transb) <= 2);
    const char* forced = getenv("NVIDIA_TF32_OVERRIDE");
    bool rounds = is_single && (forced ? *forced == '1' : compute == COMPUTE_TF32);
    (is_single ? gemm<float> : gemm<double>)(
        valid(handle), m, n, k, batch, alpha, beta, {a, lda, a_stride, transa > 0},
        {b, ldb, b_stride, transb > 0}, {c, ldc, c_stride, false}, rounds);
  });
}

#define TRIANGULAR(X, T)                                                                           \
  EXPORTED cublas##X##trsm_v2_64(Handle* handle, int side, int upper, int transposed, int unit,    \
                                 Long m, Long n, const T* alpha, const T* a, Long lda, T* b,       \
                                 Long ldb) {                                                       \
    return triangular<T>("cblas_dtrsm", handle, side, upper, transposed, unit, m, n, alpha, a,     \
                         lda, b, ldb, b, ldb);                                                     \
  }                                                                                                \
  EXPORTED cublas##X##trmm_v2_64(Handle* handle, int side, int upper, int transposed, int unit,    \
                                 Long m, Long n, const T* alpha, const T* a, Long lda, const T* b, \
                                 Long ldb, T* c, Long ldc) {                                       \
    return triangular<T>("cblas_dtrmm", handle, side, upper, transposed, unit, m, n, alpha, a,     \
                         lda, b, ldb, c, ldc);                                                     \
  }
TRIANGULAR(S, float)
TRIANGULAR(D, double)

}  // namespace libraries
