// What the driver has been asked to do, for tests to read. counts.py has the same fields.
#pragma once

struct Counts {
  long long kernels;  // queued, by themselves or in a graph
  long long graph_launches, graphs_made, graphs_alive, node_updates, modules_alive;
  long long waits;  // of the host, for a stream or for a context
  long long pageable_bytes, pinned_bytes;  // copied between the host and the device
  long long overlaps;  // pinned copies that were queued while several kernels had yet to run
  long long pending_kernels;
};

extern "C" {
__attribute__((visibility("default"), used)) inline Counts simulator_counts;
}
