// A loaded image: its twin, and what ptxas said of each kernel.
#pragma once
#include <map>

#include "region.h"

struct CUfunc_st {
  std::string name;
  CUmodule module;
  simulator::Entry entry;
  int registers, static_shared_bytes, local_bytes, max_threads, max_dynamic_shared_bytes;
};

struct CUmod_st {
  CUcontext context;
  void* twin;  // none once unloaded
  int descriptor;
  simulator::Region constants;
  size_t static_shared_bytes;
  std::map<std::string, CUfunc_st> functions;
};

namespace simulator {

char* static_shared_memory(const CUmod_st& module);  // the calling thread's

}  // namespace simulator
