// The double of cuFFT, for one axis and the packed layout. The caller supplies the work area.
#include <complex>
#include <map>

#include "common.h"

namespace libraries {

constexpr Statuses FOURIER = {1, 4, 6};
constexpr int R2C = 0x2a, C2R = 0x2c, C2C = 0x29, DOUBLED = 0x40;
using Signal = std::vector<std::complex<double>>;

struct Plan : Handle {
  bool allocates = true;
  int type = 0;
  Long n, batch;
  void* work = nullptr;

  Long work_count() const { return n + 3; }  // of floats
};

static auto& plans = *new std::map<int, Plan>;

static Plan& planned(int number) {
  require(plans.count(number) && plans[number].context == current_context(), CUDA_ERROR_INVALID_HANDLE);
  return plans[number];
}

// By decimation in time, with the smallest factor first.
static Signal transformed(const Signal& x, int sign) {
  Long n = x.size(), radix = 2;
  if (n == 1) return x;
  while (n % radix) radix++;
  Signal y(n), part(n / radix), roots(n);
  for (Long k = 0; k < n; k++) roots[k] = std::polar(1.0, sign * 2 * M_PI * k / n);
  for (Long r = 0; r < radix; r++) {
    for (Long j = 0; j < n / radix; j++) part[j] = x[j * radix + r];
    Signal found = transformed(part, sign);
    for (Long k = 0; k < n; k++) y[k] += found[k % found.size()] * roots[r * k % n];
  }
  return y;
}

// The ends of a half spectrum must be real, or else the result is undefined.
static Signal read_row(const double* row, Long n, int kind) {
  Signal x(n);
  for (Long k = 0; k < n; k++) {
    Long own = kind == C2R ? std::min(k, n - k) : k;
    if (kind == R2C) x[k] = row[k];
    else x[k] = {row[2 * own], own == k ? row[2 * own + 1] : -row[2 * own + 1]};
    if (kind == C2R && 2 * k % n == 0 && x[k].imag() != 0) x[k] = NAN;
  }
  return x;
}

template <class T>
static int execute(int number, int kind, T* source, T* result, int sign) {
  return answer(FOURIER, [&] {
    Plan plan = planned(number);
    Long n = plan.n, half = 2 * (n / 2 + 1);
    require(plan.type == kind + DOUBLED * (sizeof(T) == 8) && std::abs(sign) == 1);
    require(((uintptr_t)source | (uintptr_t)result) % (2 * sizeof(T)) == 0);
    require(kind == C2C || source != result);  // in place, real rows would have to be padded
    Long before = kind == C2C ? 2 * n : kind == R2C ? n : half;
    Long after = kind == C2C ? 2 * n : kind == C2R ? n : half;
    Matrix<T> from(source, before, plan.batch, before), to(result, after, plan.batch, after);
    Matrix<float> work(plan.work, plan.allocates ? 0 : plan.work_count());
    submit(plan.stream, [=] {
      Numbers x = from.load(), y(after * plan.batch);
      for (Long row = 0; row < plan.batch; row++) {
        Signal found = transformed(read_row(&x[row * before], n, kind), sign);
        for (Long i = 0; i < after; i++)
          y[row * after + i] = ((double*)found.data())[kind == C2R ? 2 * i : i];
      }
      if (kind == C2R) from.spoil();
      work.spoil(), to.store(y);
    });
  });
}

EXPORTED cufftGetProperty(int property, int* value) { return *value = property ? 0 : CUDA_MAJOR - 1, 0; }

EXPORTED cufftCreate(int* number) {
  static int latest;
  return answer(FOURIER, [&] { plans[*number = ++latest]; });
}

EXPORTED cufftDestroy(int number) {
  return answer(FOURIER, [&] { planned(number), plans.erase(number); });
}

EXPORTED cufftSetAutoAllocation(int number, int allocates) {
  return answer(FOURIER, [&] { require(!planned(number).type), plans[number].allocates = allocates; });
}

EXPORTED cufftMakePlanMany64(int number, int rank, long long* n, long long* inembed, long long,
                             long long, long long* onembed, long long, long long, int type,
                             long long batch, size_t* work_bytes) {
  return answer(FOURIER, [&] {
    Plan& plan = planned(number);
    int kind = type & ~DOUBLED;
    require(!plan.type && (kind == R2C || kind == C2R || kind == C2C));
    require(rank == 1 && !inembed && !onembed && *n >= 1 && batch >= 1);
    plan.type = type, plan.n = *n, plan.batch = batch;
    *work_bytes = plan.work_count() * sizeof(float);
  });
}

EXPORTED cufftSetWorkArea(int number, void* work) {
  return answer(FOURIER, [&] { planned(number).work = work; });
}

EXPORTED cufftSetStream(int number, CUstream stream) {
  return answer(FOURIER, [&] { planned(number).stream = stream; });
}

EXPORTED cufftExecC2C(int plan, float* x, float* y, int sign) { return execute(plan, C2C, x, y, sign); }
EXPORTED cufftExecZ2Z(int plan, double* x, double* y, int sign) { return execute(plan, C2C, x, y, sign); }
EXPORTED cufftExecR2C(int plan, float* x, float* y) { return execute(plan, R2C, x, y, -1); }
EXPORTED cufftExecD2Z(int plan, double* x, double* y) { return execute(plan, R2C, x, y, -1); }
EXPORTED cufftExecC2R(int plan, float* x, float* y) { return execute(plan, C2R, x, y, 1); }
EXPORTED cufftExecZ2D(int plan, double* x, double* y) { return execute(plan, C2R, x, y, 1); }

}  // namespace libraries
