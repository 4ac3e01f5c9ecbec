// The memory that a running kernel may use.
#pragma once
#include "scheduler.h"

namespace simulator {

void prepare_memory(const Launch& launch);
void spoil_shared_memory();

}  // namespace simulator
