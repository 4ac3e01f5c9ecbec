// Device memory. Its pages are closed except while a kernel or a copy uses them, so the host cannot
// read a device pointer. Allocations lie far apart and no address is used twice, so an overrun or a
// use after free cannot land in another.
#pragma once
#include "region.h"

namespace simulator {

struct Allocation : Region {
  CUcontext context;
  bool is_open;
};

bool is_device_address(const char* address);
Allocation* allocation_at_or_below(const char* address);
Allocation* allocation_holding(const char* address, size_t size);
void open_pages(Allocation& allocation);
void close_all_pages();

}  // namespace simulator
