// The double of cuSOLVER. It spoils all that the real one may overwrite.
#include <algorithm>

#include "common.h"

namespace libraries {

constexpr Statuses SOLVER = {1, 3, 6};

static int work_for(int m, int n) { return 3 * m + 5 * n + 7; }

static int tell_work(Handle* handle, int m, int n, int leading, int* size) {
  return answer(SOLVER, [&] {
    valid(handle), require(m >= 0 && n >= 0 && leading >= std::max(1, m));
    *size = work_for(m, n);
  });
}

// `prepare` checks the further arguments, and gives what factorises `a` and returns its `info`.
template <class T, class Prepare>
static int factorise(Handle* handle, int m, int n, T* a, int leading, T* work, int size, int* info,
                     Prepare prepare) {
  return answer(SOLVER, [&] {
    require(size >= work_for(m, n));
    Matrix<T> matrix(a, m, n, leading), scratch(work, size);
    Matrix<int> status(info, 1);
    submit(valid(handle).stream, [=, run = prepare()] {
      Numbers x = matrix.load();
      Long code = run(x, Long(m), Long(n));
      matrix.store(x), scratch.spoil(), status.store(&code);
    });
  });
}

// The manual does not say what iterations do with NaN or infinity.
static void require_finite(const Numbers& x) {
  if (std::all_of(x.begin(), x.end(), [](double each) { return std::isfinite(each); })) return;
  fault_code = CUDA_ERROR_LAUNCH_TIMEOUT;
  fault_message = "cuSOLVER was asked to iterate on numbers that are not finite";
}

template <class T>
static int potrf(Handle* handle, int upper, int n, T* a, int lda, T* work, int size, int* info) {
  return factorise(handle, n, n, a, lda, work, size, info, [=] {
    require(unsigned(upper) <= 1);
    return [=](Numbers& x, Long, Long n) {
      bool has_nan = false;
      for (Long e = 0; e < n * n; e++)
        if (upper ? e % n > e / n : e % n < e / n) x[e] = NAN;
        else has_nan |= std::isnan(x[e]);
      Long code = lapack("LAPACKE_dpotrf", upper ? 'U' : 'L', n, x.data(), n);
      return has_nan ? 0 : code;  // the real one does not notice it
    };
  });
}

template <class T>
static int getrf(Handle* handle, int m, int n, T* a, int lda, T* work, int* pivots, int* info) {
  return factorise(handle, m, n, a, lda, work, work_for(m, n), info, [=] {
    return [to = Matrix<int>(pivots, std::min(m, n))](Numbers& x, Long m, Long n) {
      std::vector<Long> rows(to.height);
      Long code = lapack("LAPACKE_dgetrf", m, n, x.data(), m, rows.data());
      return to.store(rows), code;
    };
  });
}

template <class T>
static int geqrf(Handle* handle, int m, int n, T* a, int lda, T* tau, T* work, int size, int* info) {
  return factorise(handle, m, n, a, lda, work, size, info, [=] {
    return [to = Matrix<T>(tau, std::min(m, n))](Numbers& x, Long m, Long n) {
      Numbers weights(to.height);
      Long code = lapack("LAPACKE_dgeqrf", m, n, x.data(), m, weights.data());
      return to.store(weights), code;
    };
  });
}

template <class T>
static int orgqr(Handle* handle, int m, int n, int k, T* a, int lda, const T* tau, T* work, int size,
                 int* info) {
  return factorise(handle, m, n, a, lda, work, size, info, [=] {
    require(m >= n && n >= k);
    return [weights = Matrix<T>(tau, k)](Numbers& x, Long m, Long n) {
      return lapack("LAPACKE_dorgqr", m, n, weights.height, x.data(), m, weights.load().data());
    };
  });
}

template <class T>
static int syevd(Handle* handle, int vectors, int upper, int n, T* a, int lda, T* w, T* work,
                 int size, int* info) {
  return factorise(handle, n, n, a, lda, work, size, info, [=] {
    require(unsigned(vectors | upper) <= 1);
    return [=, to = Matrix<T>(w, n)](Numbers& x, Long, Long n) -> Long {
      if (require_finite(x), fault_code) return 1;
      Numbers values(n);
      char job = vectors ? 'V' : 'N', part = upper ? 'U' : 'L';
      Long code = lapack("LAPACKE_dsyevd", job, part, n, x.data(), n, values.data());
      if (!vectors) x.assign(n * n, NAN);
      return to.store(values), code;
    };
  });
}

template <class T>
static int gesvd(Handle* handle, signed char jobu, signed char jobvt, int m, int n, T* a, int lda,
                 T* s, T* u, int ldu, T* vt, int ldvt, T* work, int size, int* info) {
  return factorise(handle, m, n, a, lda, work, size, info, [=] {
    require(m >= n && jobu == jobvt && (jobu == 'S' || jobu == 'N'));
    int count = jobu == 'S' ? n : 0;
    Matrix<T> to(s, n), left(u, m, count, ldu), right(vt, n, count, ldvt);
    return [=](Numbers& x, Long m, Long n) -> Long {
      if (require_finite(x), fault_code) return 1;
      Numbers values(n), l(m * n), r(n * n), rest(n);
      Long code = lapack("LAPACKE_dgesvd", jobu, jobvt, m, n, x.data(), m, values.data(), l.data(),
                         m, r.data(), n, rest.data());
      x.assign(m * n, NAN);
      return to.store(values), left.store(l), right.store(r), code;
    };
  });
}

EXPORTED cusolverGetProperty(int property, int* value) {
  return *value = property ? 0 : CUDA_MAJOR - 1, 0;
}

EXPORTED cusolverDnCreate(Handle** handle) {
  return answer(SOLVER, [&] { create(handle); });
}

EXPORTED cusolverDnSetStream(Handle* handle, CUstream stream) {
  return answer(SOLVER, [&] { valid(handle).stream = stream; });
}

#define ROUTINES(X, T)                                                                             \
  EXPORTED cusolverDn##X##potrf_bufferSize(Handle* h, int, int n, T*, int lda, int* size) {        \
    return tell_work(h, n, n, lda, size);                                                          \
  }                                                                                                \
  EXPORTED cusolverDn##X##getrf_bufferSize(Handle* h, int m, int n, T*, int lda, int* size) {      \
    return tell_work(h, m, n, lda, size);                                                          \
  }                                                                                                \
  EXPORTED cusolverDn##X##geqrf_bufferSize(Handle* h, int m, int n, T*, int lda, int* size) {      \
    return tell_work(h, m, n, lda, size);                                                          \
  }                                                                                                \
  EXPORTED cusolverDn##X##orgqr_bufferSize(Handle* h, int m, int n, int, T*, int lda, T*,          \
                                           int* size) {                                            \
    return tell_work(h, m, n, lda, size);                                                          \
  }                                                                                                \
  EXPORTED cusolverDn##X##syevd_bufferSize(Handle* h, int, int, int n, T*, int lda, T*,            \
                                           int* size) {                                            \
    return tell_work(h, n, n, lda, size);                                                          \
  }                                                                                                \
  EXPORTED cusolverDn##X##gesvd_bufferSize(Handle* h, int m, int n, int* size) {                   \
    return tell_work(h, m, n, m, size);                                                            \
  }                                                                                                \
  EXPORTED cusolverDn##X##potrf(Handle* h, int upper, int n, T* a, int lda, T* work, int size,     \
                                int* info) {                                                       \
    return potrf(h, upper, n, a, lda, work, size, info);                                           \
  }                                                                                                \
  EXPORTED cusolverDn##X##getrf(Handle* h, int m, int n, T* a, int lda, T* work, int* pivots,      \
                                int* info) {                                                       \
    return getrf(h, m, n, a, lda, work, pivots, info);                                             \
  }                                                                                                \
  EXPORTED cusolverDn##X##geqrf(Handle* h, int m, int n, T* a, int lda, T* tau, T* work, int size, \
                                int* info) {                                                       \
    return geqrf(h, m, n, a, lda, tau, work, size, info);                                          \
  }                                                                                                \
  EXPORTED cusolverDn##X##orgqr(Handle* h, int m, int n, int k, T* a, int lda, const T* tau,       \
                                T* work, int size, int* info) {                                    \
    return orgqr(h, m, n, k, a, lda, tau, work, size, info);                                       \
  }                                                                                                \
  EXPORTED cusolverDn##X##syevd(Handle* h, int vectors, int upper, int n, T* a, int lda, T* w,     \
                                T* work, int size, int* info) {                                    \
    return syevd(h, vectors, upper, n, a, lda, w, work, size, info);                               \
  }                                                                                                \
  EXPORTED cusolverDn##X##gesvd(Handle* h, signed char jobu, signed char jobvt, int m, int n,      \
                                T* a, int lda, T* s, T* u, int ldu, T* vt, int ldvt, T* work,      \
                                int size, T*, int* info) {                                         \
    return gesvd(h, jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, work, size, info);             \
  }
ROUTINES(S, float)
ROUTINES(D, double)

}  // namespace libraries
