// Streams and events.
#include "streams.h"

#include <chrono>
#include <deque>
#include <memory>
#include <set>

#include "allocations.h"
#include "counts.h"

struct CUstream_st {
  CUcontext context;
  bool blocks_default_stream;
  std::deque<std::function<void()>> queue;
  uint64_t finished = 0;

  uint64_t submitted() const { return finished + queue.size(); }
};

struct CUevent_st {
  using Time = std::chrono::steady_clock::time_point;
  CUstream stream = nullptr;  // none for the default stream
  uint64_t position = 0;
  std::shared_ptr<Time> time;  // shared with the work that sets it; none until recorded

  bool has_happened() const { return !stream || stream->finished >= position; }
};

namespace simulator {

static auto& live_streams = *new std::set<CUstream>;  // outlives exit handlers

static void perform(const std::function<void()>& work) {
  if (!fault_code) work();
  close_all_pages();
}

static void advance(CUstream stream, uint64_t position) {
  while (stream && stream->finished < position) {
    perform(stream->queue.front());
    stream->queue.pop_front();
    stream->finished++;
  }
}

static void advance_streams(bool only_blocking) {
  for (CUstream stream : live_streams)
    if (stream->context == current_context() && (stream->blocks_default_stream || !only_blocking))
      advance(stream, stream->submitted());
}

static CUstream created(CUstream stream) {
  require(live_streams.count(stream), CUDA_ERROR_INVALID_HANDLE);
  return stream;
}

// Polling must end, so each unsuccessful poll lets one piece of work run.
static void poll(CUstream stream, uint64_t position) {
  if (!stream || stream->finished >= position) return;
  advance(stream, stream->finished + 1);
  throw CUDA_ERROR_NOT_READY;
}

void submit(CUstream stream, std::function<void()> work) {
  if (is_default(stream)) {
    advance_streams(true);
    return perform(work);
  }
  require(created(stream)->context == current_context(), CUDA_ERROR_INVALID_HANDLE);
  stream->queue.push_back(std::move(work));
}

void finish(CUstream stream) {
  simulator_counts.waits++;
  if (is_default(stream))
    advance_streams(true);
  else
    advance(stream, created(stream)->submitted());
  require_no_fault();
}

void finish_context() {
  simulator_counts.waits++;
  advance_streams(false);
  require_no_fault();
}

}  // namespace simulator

using namespace simulator;

CUresult cuCtxSynchronize() { return in_context(finish_context); }

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return in_context([&] {
    *stream = new CUstream_st{current_context(), !(flags & CU_STREAM_NON_BLOCKING), {}};
    live_streams.insert(*stream);
  });
}

CUresult cuStreamDestroy(CUstream stream) {  // its memory stays, since events may point to it
  return in_context([&] {
    finish(created(stream));
    live_streams.erase(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return in_context([&] { finish(stream); });
}

CUresult cuStreamQuery(CUstream stream) {
  return in_context([&] {
    if (!is_default(stream)) poll(stream, created(stream)->submitted());
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return in_context(
      [&] { submit(stream, [awaited = *event] { advance(awaited.stream, awaited.position); }); });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return in_context([&] { *event = new CUevent_st; });
}

CUresult cuEventDestroy(CUevent event) {
  return in_context([&] { delete event; });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return in_context([&] {
    auto time = std::make_shared<CUevent_st::Time>();
    submit(stream, [time] { *time = std::chrono::steady_clock::now(); });
    *event = {nullptr, 0, time};
    if (!is_default(stream)) *event = {stream, stream->submitted(), time};
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return in_context([&] {
    advance(event->stream, event->position);
    require_no_fault();
  });
}

CUresult cuEventQuery(CUevent event) {
  return in_context([&] { poll(event->stream, event->position); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return in_context([&] {
    require(start->time && end->time, CUDA_ERROR_INVALID_HANDLE);
    require(start->has_happened() && end->has_happened(), CUDA_ERROR_NOT_READY);
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  });
}
