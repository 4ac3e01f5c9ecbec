// Each device's primary context, any others, and each thread's stack of current ones.
#include <map>

#include "calls.h"
#include "hardware.h"

using namespace simulator;

static auto& primary_contexts = *new std::map<CUdevice, CUctx_st>;  // outlives exit handlers

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return in_driver([&] {
    require(device >= 0 && device < device_count(), CUDA_ERROR_INVALID_DEVICE);
    *context = &primary_contexts.try_emplace(device, CUctx_st{device, 0}).first->second;
    (*context)->references++;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return in_driver([&] {
    require(primary_contexts.count(device), CUDA_ERROR_INVALID_CONTEXT);
    require(primary_contexts[device].references > 0, CUDA_ERROR_INVALID_CONTEXT);
    primary_contexts[device].references--;
  });
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
#else
CUresult cuCtxCreate(CUcontext* context, unsigned, CUdevice device) {
#endif
  return in_driver([&] {
    require(device >= 0 && device < device_count(), CUDA_ERROR_INVALID_DEVICE);
    context_stack.push_back(*context = new CUctx_st{device, 1});
  });
}

// It is only for a created context that is current. PyCUDA counts on it to pop.
CUresult cuCtxDetach(CUcontext context) {
  return in_driver([&] {
    require(!context_stack.empty() && context == current_context(), CUDA_ERROR_INVALID_CONTEXT);
    auto primary = primary_contexts.find(context->device);
    require(primary == primary_contexts.end() || context != &primary->second,
            CUDA_ERROR_INVALID_CONTEXT);
    context_stack.pop_back();
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return in_driver([&] {
    require(context);
    context_stack.push_back(context);
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return in_driver([&] {
    require(!context_stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
    if (context) *context = current_context();
    context_stack.pop_back();
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return in_driver([&] {
    if (!context_stack.empty()) context_stack.pop_back();
    if (context) context_stack.push_back(context);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return in_driver([&] { *context = context_stack.empty() ? nullptr : current_context(); });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return in_context([&] { *device = current_context()->device; });
}
