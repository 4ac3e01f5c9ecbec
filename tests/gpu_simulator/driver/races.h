// The race detector. A clock ticks at each launch, block and barrier, and each word of memory
// remembers when, and by which thread, it was last written and read. Two uses race if one is a
// write and no barrier that both threads passed lies between them. Blocks never order each other,
// and neither does a shuffle.
#pragma once
#include "hardware.h"
#include "scheduler.h"

namespace simulator {

enum class Space { global, shared };

inline bool checking_races;
inline uint32_t now, launch_time, block_time, barrier_time;
inline uint32_t last_met[max_block_threads][warp_size];  // a thread and a lane, at __syncwarp

inline void note_block_barrier() { barrier_time = ++now; }
inline void note_new_block() { block_time = barrier_time = ++now; }

inline void note_new_launch() {
  launch_time = ++now;
  checking_races = races_are_checked();
}

inline void note_warp_barrier(int first_thread, unsigned lanes) {
  now++;
  for (unsigned each = lanes; each; each &= each - 1)
    for (unsigned other = lanes; other; other &= other - 1)
      last_met[first_thread + __builtin_ctz(each)][__builtin_ctz(other)] = now;
}

// Whether nothing orders an earlier access before what the running thread does now.
template <Space space>
inline bool is_unordered(Access earlier) {
  if (earlier.time < block_time) return space == Space::global && earlier.time >= launch_time;
  if (earlier.time < barrier_time || earlier.thread == running_thread) return false;
  bool same_warp = (earlier.thread ^ running_thread) < warp_size;
  return !same_warp || earlier.time >= last_met[running_thread][earlier.thread % warp_size];
}

[[noreturn]] inline void report_race(Space space, size_t offset, Use use, Access earlier) {
  const char* uses[] = {"read", "write", "atomic"};
  fault(
      CUDA_ERROR_LAUNCH_FAILED, "data race on %s memory at offset %zu: %s after %s by thread %d%s",
      space == Space::shared ? "shared" : "global", offset, uses[int(use)], uses[int(earlier.use)],
      earlier.thread, earlier.time < block_time ? " of another block" : "");
}

// A plain read of global memory may meet an atomic: a loop on atomicCAS begins with one.
template <Space space>
inline bool conflicts_with_read(Use use, Access earlier) {
  return use == Use::write || (space == Space::shared && use != earlier.use);
}

template <Space space>
__attribute__((always_inline)) inline void record(History& history, size_t offset, Use use) {
  if (is_unordered<space>(history.write)) report_race(space, offset, use, history.write);
  for (Access read : history.reads)
    if (conflicts_with_read<space>(use, read) && is_unordered<space>(read))
      report_race(space, offset, use, read);
  Access access{now, uint16_t(running_thread), use, false};
  if (use == Use::write)
    history.write = access;
  else
    history.reads[is_unordered<space>(history.reads[0])] = access;
}

inline bool is_split(const History& word) {
  return word.write.by_bytes && word.write.time >= launch_time;
}

template <Space space>
void record_bytes(const Region& region, size_t offset, size_t size, Use use) {
  for (size_t byte = offset; byte < offset + size; byte++) {
    History& word = region.words[byte / 4];
    if (!is_split(word)) {
      word.write.by_bytes = false;
      std::fill_n(region.bytes + byte / 4 * 4, 4, word);
      word.write = {now, 0, Use::write, true};
    }
    record<space>(region.bytes[byte], byte, use);
  }
}

template <Space space>
__attribute__((always_inline)) inline void check_races(const Region& region, const char* address,
                                                       size_t size, Use use) {
  if (!checking_races) return;
  size_t offset = address - region.start;
  if ((offset | size) % 4) return record_bytes<space>(region, offset, size, use);
  for (size_t at = offset; at < offset + size; at += 4)
    if (is_split(region.words[at / 4]))
      record_bytes<space>(region, at, 4, use);
    else
      record<space>(region.words[at / 4], at, use);
}

}  // namespace simulator
