// Stacks, and switching between them: x86-64 with the System V calling convention.
#pragma once
#include "hardware.h"
#include "region.h"

namespace simulator {

constexpr size_t stack_size = 512 << 10;

extern "C" void simulator_switch_stack(void** leaving, void* entering);
asm(R"(
    .pushsection .text
    simulator_switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

inline char* guarded_stack() {
  char* stack = reserve(stack_size);
  mprotect(stack, 4096, PROT_NONE);
  return stack;
}

// A stack pointer that enters `start` when switched to. The tops of the stacks are staggered, or
// they would all fall in the same sets of the processor's cache.
inline void* starting_frame(char* stack, int thread, void (*start)()) {
  constexpr int saved_registers = 6;
  void** return_address = reinterpret_cast<void**>(stack + stack_size - thread % 251 * 320) - 2;
  *return_address = reinterpret_cast<void*>(start);
  return return_address - saved_registers;
}

}  // namespace simulator
