// The few calls of CUDA's runtime that an exported source makes, on top of the simulated driver,
// and a `main` that runs it as tests/standalone.py's does. The kernels come from `image`, which the
// simulator's nvcc built, and each constant from a file of its name.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <string>
#include <vector>

#include "program.h"

static CUmodule module;

static std::map<const void*, std::string>& names() {
  static std::map<const void*, std::string> registered;
  return registered;
}

// The part of a mangled name that starts with `stem` and ends with a number.
static std::string numbered(const std::string& name, const std::string& stem) {
  size_t start = name.rfind(stem);
  return name.substr(start, name.find_first_not_of("0123456789", start + stem.size()) - start);
}

static CUfunction function(const void* host) {
  const std::string& name = names().at(host);
  CUfunction found = nullptr;
  for (const char* helper : {"graphc_clear", "graphc_gate"})
    if (name.find(helper) != name.npos) cuModuleGetFunction(&found, module, helper);
  for (const char* stem : {"kernel_", "join_", "graphc_table_"})
    if (name.find(stem) != name.npos) cuModuleGetFunction(&found, module, numbered(name, stem).c_str());
  return found;
}

static std::string contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return std::string(std::istreambuf_iterator<char>(file), {});
}

static void must(CUresult result) {
  if (result != CUDA_SUCCESS) fprintf(stderr, "the driver gave %d", result), exit(99);
}

static void* on_device(const std::string& bytes) {
  CUdeviceptr address = 0;
  if (bytes.empty()) return nullptr;
  must(cuMemAlloc(&address, bytes.size()));
  must(cuMemcpyHtoD(address, bytes.data(), bytes.size()));
  return reinterpret_cast<void*>(address);
}

struct Dimensions {
  unsigned x, y, z;
};

extern "C" {
void __cudaRegisterFunction(void*, const void* host, char*, const char* name) { names()[host] = name; }
void __cudaRegisterVar(void*, const void* host, char*, const char* name) { names()[host] = name; }
void* __cudaRegisterFatBinary() { return &module; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaInitModule() {}
void __cudaGetKernel() { abort(); }
void __cudaLaunchKernel() { abort(); }
void __cudaPopCallConfiguration() { abort(); }

int cudaGetDevice(int* device) { return cuCtxGetDevice(device); }
int cudaStreamSynchronize(CUstream stream) { return cuStreamSynchronize(stream); }

int cudaDeviceGetAttribute(int* value, CUdevice_attribute attribute, int device) {
  return cuDeviceGetAttribute(value, attribute, device);
}

int cudaFuncSetAttribute(const void* host, CUfunction_attribute attribute, int value) {
  return cuFuncSetAttribute(function(host), attribute, value);
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* host, int threads,
                                                  size_t shared) {
  return cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function(host), threads, shared);
}

int cudaGetSymbolAddress(void** address, const void* host) {
  *address = on_device(contents(numbered(names().at(host), "graphc_constant_")));
  return 0;
}

int cudaMemsetAsync(CUdeviceptr start, int value, size_t bytes, CUstream stream) {
  return cuMemsetD8Async(start, value, bytes, stream);
}

int cudaMemcpyAsync(void* to, CUdeviceptr from, size_t bytes, int, CUstream stream) {
  return cuMemcpyDtoHAsync(to, from, bytes, stream);
}

int cudaLaunchKernel(const void* host, Dimensions grid, Dimensions block, void** parameters,
                     size_t shared, CUstream stream) {
  return cuLaunchKernel(function(host), grid.x, grid.y, grid.z, block.x, block.y, block.z, shared,
                        stream, parameters, nullptr);
}
}

static std::string take(size_t bytes) {
  std::string taken(bytes, 0);
  if (fread(taken.data(), 1, bytes, stdin) != bytes) exit(99);
  return taken;
}

static std::vector<int64_t> take_words(size_t count) {
  std::vector<int64_t> words(count);
  take(8 * count).copy(reinterpret_cast<char*>(words.data()), 8 * count);
  return words;
}

struct Pointer {  // to any type
  void* address;
  template <class T> operator T*() const { return static_cast<T*>(address); }
};

int main() {
  CUcontext context;
  CUstream stream;
  must(cuInit(0)), must(cuDevicePrimaryCtxRetain(&context, 0)), must(cuCtxSetCurrent(context));
  must(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  must(cuModuleLoadData(&module, contents("image").data()));
  auto header = take_words(4), sizes = take_words(header[1]), bytes = take_words(header[2]);
  std::vector<Pointer> arrays;
  for (int64_t count : bytes) arrays.push_back({on_device(take(count))});
  size_t room = program_workspace_bytes(SIZES);
  char* workspace = static_cast<char*>(on_device(std::string(room + 1, '\xff')));
  program_status status = program(PARAMETERS, workspace + 1, room, stream);
  must(cuStreamSynchronize(stream));
  for (size_t i = header[3]; i < arrays.size(); i++) {
    std::string result(bytes[i], 0);
    if (bytes[i]) must(cuMemcpyDtoH(result.data(), CUdeviceptr(arrays[i].address), bytes[i]));
    fwrite(result.data(), 1, bytes[i], stdout);
  }
  if (status) fputs(program_status_text(status), stderr);
  return status;
}
