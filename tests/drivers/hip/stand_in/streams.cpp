// Streams, events and graphs.
#include <chrono>

#include "drivers/hip/stand_in/state.h"

namespace stand_in {

void Stream::enqueue(Work work) {
  if (capture) return capture->nodes.push_back(std::move(work));
  queue.push_back(std::move(work));
}

void Stream::run_to(std::size_t position) {
  require(!capture, "a capturing stream was waited for");
  for (; ended < position; ++ended) {
    queue.front()();
    queue.pop_front();
  }
}

Stream& own_stream(hipStream_t stream) {
  Stream& found = *state().streams.at(stream);
  require(found.device == current_device, "a stream was used while another device was current");
  return found;
}

namespace {

struct Event {
  bool done() const { return stream->ended >= position; }

  int device;
  std::shared_ptr<Stream> stream;
  std::size_t position = 0;
  bool queried = false;
  std::chrono::steady_clock::time_point time;
};

auto& events = *new Handles<hipEvent_t, Event>;
auto& graphs = *new Handles<hipGraph_t, Graph>;
auto& executables = *new Handles<hipGraphExec_t, Graph>;

Event& recorded(hipEvent_t event) {
  require(events.at(event)->stream != nullptr, "an event was used before it was recorded");
  return *events.at(event);
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned flags, int /*priority*/) {
  require(flags == hipStreamNonBlocking, "it has no null stream for a stream to block with");
  return enter(__func__, [&] {
    *stream = state().streams.add({current_device});
    return hipSuccess;
  });
}

hipError_t hipStreamGetDevice(hipStream_t stream, hipDevice_t* device) {
  return enter(__func__, [&] {
    if (!state().streams.all.contains(stream)) return hipErrorContextIsDestroyed;
    *device = state().streams.at(stream)->device;
    return hipSuccess;
  });
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return enter(__func__, [&] {
    own_stream(stream).run_to(own_stream(stream).end());
    return hipSuccess;
  });
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  return enter(__func__, [&] {
    own_stream(stream).run_to(own_stream(stream).end());
    state().streams.all.erase(stream);
    return hipSuccess;
  });
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0 && !own_stream(stream).capture, "it has only plain waits");
    own_stream(stream).enqueue([on = recorded(event)] { on.stream->run_to(on.position); });
    return hipSuccess;
  });
}

hipError_t hipEventCreate(hipEvent_t* event) {
  return enter(__func__, [&] {
    *event = events.add({current_device});
    return hipSuccess;
  });
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return enter(__func__, [&] {
    const std::shared_ptr<Event>& marker = events.at(event);
    require(marker->device == own_stream(stream).device, "an event is of another device");
    marker->stream = state().streams.at(stream);
    marker->stream->enqueue([marker] { marker->time = std::chrono::steady_clock::now(); });
    marker->position = marker->stream->end();
    return hipSuccess;
  });
}

/// Work goes on for a caller that keeps asking.
hipError_t hipEventQuery(hipEvent_t event) {
  return enter(__func__, [&] {
    Event& marker = recorded(event);
    if (std::exchange(marker.queried, true)) marker.stream->run_to(marker.position);
    return marker.done() ? hipSuccess : hipErrorNotReady;
  });
}

hipError_t hipEventSynchronize(hipEvent_t event) {
  return enter(__func__, [&] {
    recorded(event).stream->run_to(recorded(event).position);
    return hipSuccess;
  });
}

hipError_t hipEventElapsedTime(float* ms, hipEvent_t start, hipEvent_t stop) {
  return enter(__func__, [&] {
    if (!recorded(start).done() || !recorded(stop).done()) return hipErrorNotReady;
    using Milliseconds = std::chrono::duration<float, std::milli>;
    *ms = Milliseconds(recorded(stop).time - recorded(start).time).count();
    return hipSuccess;
  });
}

hipError_t hipEventDestroy(hipEvent_t event) {
  return enter(__func__, [&] {
    require(events.all.erase(event) == 1, "an event was destroyed twice");
    return hipSuccess;
  });
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
  return enter(__func__, [&] {
    require(mode == hipStreamCaptureModeRelaxed, "a capture would break other threads' calls");
    require(!own_stream(stream).capture, "a stream is capturing already");
    own_stream(stream).capture = Graph{current_device};
    return hipSuccess;
  });
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* pGraph) {
  return enter(__func__, [&] {
    const std::optional<Graph> captured = std::exchange(own_stream(stream).capture, std::nullopt);
    if (!captured) return hipErrorIllegalState;
    *pGraph = graphs.add(*captured);
    return hipSuccess;
  });
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
  return enter(__func__, [&] { return graphs.destroy_unused(graph); });
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* pGraphExec, hipGraph_t graph,
                                        unsigned long long flags) {
  return enter(__func__, [&] {
    require(flags == 0, "it has only plain graphs");
    *pGraphExec = executables.add(*graphs.at(graph));
    return hipSuccess;
  });
}

hipError_t hipGraphLaunch(hipGraphExec_t graphExec, hipStream_t stream) {
  return enter(__func__, [&] {
    require(executables.at(graphExec)->device == current_device, "a graph is of another device");
    own_stream(stream).enqueue([graph = executables.at(graphExec)] {
      for (const Work& node : graph->nodes) node();
    });
    return hipSuccess;
  });
}

hipError_t hipGraphExecDestroy(hipGraphExec_t graphExec) {
  return enter(__func__, [&] { return executables.destroy_unused(graphExec); });
}
