// What the doubles of NVIDIA's libraries share. Each checks its arguments as the library's manual
// asks, and then computes in the order of its stream, in double precision, with LAPACK.
#pragma once
#include <dlfcn.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <set>

#include "../driver/allocations.h"
#include "../driver/streams.h"

#define EXPORTED extern "C" __attribute__((visibility("default"))) int

namespace libraries {

using namespace simulator;
using Long = int64_t;
using Numbers = std::vector<double>;

constexpr int COLUMN_MAJOR = 102, CUDA_MAJOR = CUDA_VERSION / 1000;

// A library's statuses.
struct Statuses {
  int bad_handle, invalid_value, execution_failed;
};

template <class Body>
int answer(Statuses statuses, Body body) {
  switch (in_context(body)) {
    case CUDA_SUCCESS: return 0;
    case CUDA_ERROR_INVALID_VALUE: return statuses.invalid_value;
    case CUDA_ERROR_INVALID_HANDLE:
    case CUDA_ERROR_INVALID_CONTEXT: return statuses.bad_handle;
    default: return statuses.execution_failed;
  }
}

// It belongs to the context that was current when it was made.
struct Handle {
  CUcontext context = current_context();
  CUstream stream = nullptr;
};

inline auto& handles = *new std::set<Handle*>;

inline void create(Handle** handle) { handles.insert(*handle = new Handle); }

inline Handle& valid(Handle* handle) {
  require(handles.count(handle) && handle->context == current_context(), CUDA_ERROR_INVALID_HANDLE);
  return *handle;
}

// A column-major matrix, which must lie in one allocation of the current device.
template <class T>
struct Matrix {
  T* start;
  Long height, width, leading;

  Matrix(const void* at, Long height, Long width, Long leading)
      : start((T*)at), height(height), width(width), leading(leading) {
    require(height >= 0 && width >= 0 && leading >= std::max<Long>(1, height));
    Allocation* home = allocation_holding((char*)start, bytes());
    require(!bytes() || (home && home->context->device == current_context()->device));
    require(!bytes() || (uintptr_t)start % sizeof(T) == 0);
  }
  Matrix(const void* at, Long count) : Matrix(at, count, 1, std::max<Long>(1, count)) {}

  size_t bytes() const { return height && width ? ((width - 1) * leading + height) * sizeof(T) : 0; }

  void open() const {
    if (Allocation* home = allocation_holding((char*)start, 1)) open_pages(*home);
  }

  Numbers load() const {
    Numbers dense(height * width);
    open();
    for (Long e = 0; e < height * width; e++) dense[e] = start[e / height * leading + e % height];
    return dense;
  }

  template <class Values>
  void store(const Values& dense) const {
    open();
    for (Long e = 0; e < height * width; e++) start[e / height * leading + e % height] = dense[e];
  }

  // For what a routine may leave anything in.
  void spoil() const { store(Numbers(height * width, NAN)); }
};

// A function of the OpenBLAS that graphc depends on, whose integers have 64 bits.
template <class... Arguments>
Long lapack(const char* name, Arguments... arguments) {
  static void* library = dlopen(LAPACK_PATH, RTLD_NOW);
  auto find = [](std::string name) { return dlsym(library, ("scipy_" + name + "64_").c_str()); };
  ((void (*)(int))find("LAPACKE_set_nancheck"))(0);
  return ((Long(*)(int, Arguments...))find(name))(COLUMN_MAJOR, arguments...);
}

// Libraries of these names lead here. Once loaded, they hide any real ones that are installed.
__attribute__((constructor)) static void load_stand_ins() {
  Dl_info self;
  dladdr((void*)&load_stand_ins, &self);
  std::string path = self.dli_fname, folder = path.substr(0, path.rfind('/') + 1);
  for (const char* name : {STAND_INS}) dlopen((folder + name).c_str(), RTLD_NOW);
}

}  // namespace libraries
