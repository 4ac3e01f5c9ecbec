// A thread runs until it waits or ends, then hands over to the next lane of its warp. A warp runs,
// through its shuffles, until all its lanes are at the block's barrier or have ended.
#include "scheduler.h"

#include <algorithm>
#include <cstdarg>
#include <numeric>
#include <random>

#include "accesses.h"
#include "fibers.h"
#include "races.h"

extern "C" {
__attribute__((visibility("default"))) simulator::Position simulator_position;
}

namespace simulator {

enum class State { ready, at_block_barrier, at_warp_barrier, at_shuffle, ended };

struct Thread {
  char* stack;
  void* stack_pointer;
  uint3 index;
  State state;
  int barrier_line, source_lane;
  unsigned mask;
  uint64_t offered, received;
};

static const Launch* running_launch;
static Thread threads[max_block_threads];
static int thread_count;
static int turns[warp_size], next_turn, turn_count;  // the ready threads of the running warp
static void* scheduler_stack_pointer;

static void record_fault(CUresult code, int thread, const std::string& cause) {
  uint3 block = simulator_position.block;
  char place[80];
  snprintf(place, sizeof place, ", block (%u,%u,%u), thread %d: ", block.x, block.y, block.z,
           thread);
  fault_message = running_launch->kernel->name + place + cause;
  fault_code = code;
}

static void take_next_turn(void** leaving) {
  if (next_turn == turn_count) {
    running_stack = nullptr;
    return simulator_switch_stack(leaving, scheduler_stack_pointer);
  }
  Thread& next = threads[running_thread = turns[next_turn++]];
  running_stack = next.stack;
  simulator_position.thread = next.index;
  simulator_switch_stack(leaving, next.stack_pointer);
}

static void suspend(State state) {
  threads[running_thread].state = state;
  take_next_turn(&threads[running_thread].stack_pointer);
}

void fault(CUresult code, const char* format, ...) {
  char cause[300];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  record_fault(code, running_thread, cause);
  next_turn = turn_count;
  suspend(State::ended);
  abort();
}

static void thread_main() {
  running_launch->kernel->entry.run(running_launch->parameters.data());
  suspend(State::ended);
}

static void wait_in_warp(State state, unsigned mask) {
  if (!(mask >> running_thread % warp_size & 1))
    fault(CUDA_ERROR_LAUNCH_FAILED, "the lane is not in its own mask %#x", mask);
  threads[running_thread].mask = mask;
  suspend(state);
}

// The lanes that take part with `first`, or none if one that its mask names has yet to arrive.
static unsigned arrived_with(const Thread& first, const Thread* warp, int lanes) {
  unsigned arrived = 0;
  for (int lane = 0; lane < lanes; lane++) {
    if (!(first.mask >> lane & 1) || warp[lane].state == State::ended) continue;
    if (warp[lane].state != first.state || warp[lane].mask != first.mask) return 0;
    arrived |= 1u << lane;
  }
  return arrived;
}

static void release_lanes(Thread* warp, unsigned lanes) {
  for (unsigned left = lanes; left; left &= left - 1) {
    Thread& thread = warp[__builtin_ctz(left)];
    int source = thread.source_lane % warp_size;
    thread.received = lanes >> source & 1 ? warp[source].offered : ~uint64_t(0);  // else garbage
    thread.state = State::ready;
  }
}

static void finish_warp_operations(int first_thread, int lanes) {
  Thread* warp = threads + first_thread;
  for (Thread* thread = warp; thread < warp + lanes; thread++) {
    if (thread->state != State::at_shuffle && thread->state != State::at_warp_barrier) continue;
    unsigned arrived = arrived_with(*thread, warp, lanes);
    if (arrived && thread->state == State::at_warp_barrier)
      note_warp_barrier(first_thread, arrived);
    release_lanes(warp, arrived);
  }
}

static void run_warp(int first_thread, const std::vector<unsigned>& lane_order) {
  int lanes = std::min(warp_size, thread_count - first_thread);
  while (!fault_code) {
    next_turn = turn_count = 0;
    for (int lane : lane_order)
      if (lane < lanes && threads[first_thread + lane].state == State::ready)
        turns[turn_count++] = first_thread + lane;
    if (turn_count == 0) return;
    take_next_turn(&scheduler_stack_pointer);
    finish_warp_operations(first_thread, lanes);
  }
}

// Lets the threads past the block's barrier. False once they have all ended, or on a fault.
static bool release_block() {
  int line = 0;
  for (int index = 0; index < thread_count && !fault_code; index++) {
    Thread& thread = threads[index];
    if (thread.state == State::ended) continue;
    if (thread.state != State::at_block_barrier)
      record_fault(CUDA_ERROR_LAUNCH_FAILED, index, "deadlock: waits for lanes that never come");
    else if (line && line != thread.barrier_line)
      record_fault(CUDA_ERROR_LAUNCH_FAILED, index,
                   "divergent __syncthreads, at lines " + std::to_string(line) + " and " +
                       std::to_string(thread.barrier_line));
    line = thread.barrier_line;
    thread.state = State::ready;
  }
  note_block_barrier();
  return line && !fault_code;
}

static void run_block(const std::vector<unsigned>& warps, const std::vector<unsigned>& lanes) {
  note_new_block();
  spoil_shared_memory();
  for (int index = 0; index < thread_count; index++) {
    threads[index].stack_pointer = starting_frame(threads[index].stack, index, thread_main);
    threads[index].state = State::ready;
  }
  do {
    for (unsigned warp : warps) run_warp(warp * warp_size, lanes);
  } while (release_block());
}

static uint3 unravel(unsigned index, uint3 size) {
  return {index % size.x, index / size.x % size.y, index / size.x / size.y};
}

static std::vector<unsigned> in_running_order(size_t count) {
  std::vector<unsigned> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::string order = running_order();
  if (order == "reverse")
    std::reverse(indices.begin(), indices.end());
  else if (order != "forward")
    std::shuffle(indices.begin(), indices.end(), std::mt19937(atoi(order.c_str())));
  return indices;
}

static void prepare_threads(uint3 block_size) {
  thread_count = block_size.x * block_size.y * block_size.z;
  for (int index = 0; index < thread_count; index++) {
    if (!threads[index].stack) threads[index].stack = guarded_stack();
    threads[index].index = unravel(index, block_size);
  }
}

void run_grid(const Launch& launch) {
  uint3 grid = simulator_position.grid_size = launch.grid_size;
  running_launch = &launch;
  prepare_threads(simulator_position.block_size = launch.block_size);
  prepare_memory(launch);
  note_new_launch();
  auto warps = in_running_order((thread_count + warp_size - 1) / warp_size);
  auto lanes = in_running_order(warp_size);
  for (unsigned block : in_running_order(size_t(grid.x) * grid.y * grid.z)) {
    simulator_position.block = unravel(block, grid);
    if (!fault_code) run_block(warps, lanes);
  }
}

}  // namespace simulator

using namespace simulator;

void simulator_block_barrier(int line) {
  threads[running_thread].barrier_line = line;
  suspend(State::at_block_barrier);
}

void simulator_warp_barrier(unsigned mask) { wait_in_warp(State::at_warp_barrier, mask); }

uint64_t simulator_shuffle(unsigned mask, uint64_t value, int source_lane) {
  Thread& thread = threads[running_thread];
  thread.offered = value;
  thread.source_lane = source_lane;
  wait_in_warp(State::at_shuffle, mask);
  return thread.received;
}

void simulator_trap(int line) { fault(CUDA_ERROR_LAUNCH_FAILED, "__trap at line %d", line); }
