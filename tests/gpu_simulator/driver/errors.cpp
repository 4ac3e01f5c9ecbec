// The driver's names and words for its errors.
#include <map>

#include "calls.h"

using namespace simulator;

#define DESCRIBED(code, text) \
  {                           \
    code, { #code, text }     \
  }
static const std::map<CUresult, std::pair<const char*, const char*>> descriptions{
    DESCRIBED(CUDA_SUCCESS, "no error"),
    DESCRIBED(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    DESCRIBED(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    DESCRIBED(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    DESCRIBED(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    DESCRIBED(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    DESCRIBED(CUDA_ERROR_INVALID_IMAGE, "device kernel image is invalid"),
    DESCRIBED(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    DESCRIBED(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    DESCRIBED(CUDA_ERROR_NO_BINARY_FOR_GPU,
              "no kernel image is available for execution on the device"),
    DESCRIBED(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    DESCRIBED(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    DESCRIBED(CUDA_ERROR_NOT_READY, "device not ready"),
    DESCRIBED(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    DESCRIBED(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    DESCRIBED(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
    DESCRIBED(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    DESCRIBED(CUDA_ERROR_NOT_SUPPORTED, "operation not supported by the GPU simulator"),
};

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = descriptions.count(error) ? descriptions.at(error).first : nullptr;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = descriptions.count(error) ? descriptions.at(error).second : nullptr;
  if (error && error == fault_code) *text = fault_message.c_str();
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
