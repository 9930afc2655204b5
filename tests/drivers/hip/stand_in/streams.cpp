// Streams, events and graphs.
#include <chrono>
#include <cstring>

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

/// ROCm asks the event's stream whether it is capturing.
Event& on_live_stream(hipEvent_t event) {
  require(!recorded(event).stream->destroyed, "an event was used after its stream was destroyed");
  return recorded(event);
}

}  // namespace

hipError_t add_node(hipGraphNode_t* node, hipGraph_t graph, const hipGraphNode_t* dependencies,
                    std::size_t count, Work work) {
  std::vector<Work>& nodes = graphs.at(graph)->nodes;
  const auto last = [&] { return reinterpret_cast<hipGraphNode_t>(nodes.size()); };
  require(nodes.empty() ? count == 0 : count == 1 && *dependencies == last(),
          "a node does not follow the one before");
  nodes.push_back(std::move(work));
  *node = last();
  return hipSuccess;
}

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
    own_stream(stream).destroyed = true;
    state().streams.all.erase(stream);
    return hipSuccess;
  });
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0 && !own_stream(stream).capture, "it has only plain waits");
    own_stream(stream).enqueue([on = on_live_stream(event)] { on.stream->run_to(on.position); });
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
    Event& marker = on_live_stream(event);
    if (std::exchange(marker.queried, true)) marker.stream->run_to(marker.position);
    return marker.done() ? hipSuccess : hipErrorNotReady;
  });
}

hipError_t hipEventSynchronize(hipEvent_t event) {
  return enter(__func__, [&] {
    on_live_stream(event).stream->run_to(recorded(event).position);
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

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode /*mode*/) {
  return enter(__func__, [&] {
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

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* pCaptureStatus) {
  return enter(__func__, [&] {
    *pCaptureStatus =
        own_stream(stream).capture ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
    return hipSuccess;
  });
}

hipError_t hipGraphCreate(hipGraph_t* pGraph, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0, "it has only plain graphs");
    *pGraph = graphs.add({current_device});
    return hipSuccess;
  });
}

hipError_t hipGraphAddMemcpyNode1D(hipGraphNode_t* pGraphNode, hipGraph_t graph,
                                   const hipGraphNode_t* pDependencies, size_t numDependencies,
                                   void* dst, const void* src, size_t count, hipMemcpyKind kind) {
  return enter(__func__, [&] {
    require(kind == hipMemcpyDeviceToDevice && count > 0, "a node copies only on the device");
    return add_node(pGraphNode, graph, pDependencies, numDependencies,
                    [=, device = current_device] {
                      require_memory(dst, count, device);
                      require_memory(src, count, device);
                      std::memcpy(dst, src, count);
                    });
  });
}

hipError_t hipGraphAddMemsetNode(hipGraphNode_t* pGraphNode, hipGraph_t graph,
                                 const hipGraphNode_t* pDependencies, size_t numDependencies,
                                 const hipMemsetParams* pMemsetParams) {
  return enter(__func__, [&] {
    const hipMemsetParams fill = *pMemsetParams;
    require(fill.elementSize == 1 && fill.height == 1 && fill.width > 0,
            "a node fills one row of bytes");
    return add_node(pGraphNode, graph, pDependencies, numDependencies,
                    [=, device = current_device] {
                      require_memory(fill.dst, fill.width, device);
                      std::memset(fill.dst, static_cast<int>(fill.value), fill.width);
                    });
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
