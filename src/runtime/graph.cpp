#include <algorithm>

#include "base/fail.h"
#include "runtime/callbacks.h"
#include "runtime/stream_state.h"

namespace heddle {
namespace runtime {

struct GraphState : Resource {
  /// What a replay in flight needs.
  struct Content : Resource {
    // An output that someone still holds keeps the pool, and would keep all the scratch with it.
    ~Content() override {
      outputs.clear();
      if (recording.pool) recording.pool->remove_unused();
    }

    Recording recording;
    std::unique_ptr<DriverGraph> native;
    std::vector<AnyBuffer> outputs;
  };

  explicit GraphState(DeviceState& device) : device(device) {}
  ~GraphState() override {
    device.retire(std::move(content), users);
    device.guard.tell_listeners();
  }

  DeviceState& device;
  std::shared_ptr<Content> content = std::make_shared<Content>();
  std::mutex mutex;
  Streams users;  ///< The streams that it has been replayed on, the latest last.
};

namespace {

class ScopedCapture {
 public:
  ScopedCapture(StreamState& stream, Recording& recording) : stream_(stream) {
    stream.begin_capture(recording);
  }
  ScopedCapture(const ScopedCapture&) = delete;
  ScopedCapture& operator=(const ScopedCapture&) = delete;
  ~ScopedCapture() { stream_.end_capture(); }

 private:
  StreamState& stream_;
};

void append(StreamState& stream, Recording& outer, const Recording& inner) {
  outer.memory.insert(inner.memory.begin(), inner.memory.end());
  outer.scratch.insert(outer.scratch.end(), inner.scratch.begin(), inner.scratch.end());
  for (Command command : inner.commands) {
    auto* launch = std::get_if<Launch>(&command);
    if (launch != nullptr && inner.log) stream.log()->take_over(*inner.log, launch->arguments);
    stream.submit(command);
  }
}

/// Prepares for a replay on another stream than the last one's.
void move_to(StreamState& stream, GraphState& graph) {
  // Replays share their scratch memory, so they must not run at the same time.
  if (!graph.users.empty()) stream.follow(*graph.users.back());
  const Recording& recording = graph.content->recording;
  for (const auto& allocation : recording.memory) allocation->note_use(stream);
  for (const auto& scratch : recording.scratch) {
    if (const auto allocation = scratch.lock()) allocation->note_use(stream);
  }
  std::erase_if(graph.users,
                [&](const auto& user) { return user->closed() || user.get() == &stream; });
  graph.users.push_back(stream.shared_from_this());
}

}  // namespace
}  // namespace runtime

Graph Graph::record(const Stream& stream, const std::function<std::vector<AnyBuffer>()>& work) {
  runtime::StreamState& state = runtime::Access::state(stream);
  runtime::DeviceState& device = state.device;
  state.begin("capture");

  Graph graph;
  graph.state_ = std::make_shared<runtime::GraphState>(device);
  runtime::GraphState::Content& content = *graph.state_->content;
  runtime::Recording& recording = content.recording;
  recording.pool =
      std::make_shared<runtime::Pool>(*device.driver, device.memory, runtime::Pool::Kind::graph);
  {
    const runtime::ScopedCapture scope(state, recording);
    try {
      content.outputs = work();
      for (const AnyBuffer& output : content.outputs) state.use("capture", output);
    } catch (...) {
      // What `work` left with the hook belongs to the abandoned recording, and must never run.
      state.flush();
      throw;
    }
    state.flush();
  }
  std::erase_if(recording.scratch, [](const auto& scratch) { return scratch.expired(); });
  if (!recording.commands.empty()) {
    content.native =
        device.naming_faults([&] { return device.driver->instantiate(recording.commands); });
  }
  return graph;
}

std::vector<AnyBuffer> Graph::launch(const Stream& stream, GraphOutputs outputs) const {
  // A memory hook or listener may drop the caller's handle.
  const std::shared_ptr<runtime::GraphState> graph = state_;
  runtime::StreamState& state = runtime::Access::state(stream);
  runtime::DeviceState& device = graph->device;
  HEDDLE_REQUIRE(&state.device == &device, "graph: it was captured on {} and cannot replay on {}",
                 device.name, state.device.name);
  state.begin("graph");
  const runtime::GraphState::Content& content = *graph->content;
  const bool fresh = outputs == GraphOutputs::fresh;
  std::vector<AnyBuffer> results = content.outputs;
  for (AnyBuffer& result : results) {
    if (fresh && result.defined()) result = stream.allocate(result.dtype(), result.size());
  }
  const auto copy_outputs = [&] {
    for (std::size_t i = 0; fresh && i < results.size(); ++i) {
      const runtime::Copy copy{state.use("graph", results[i]),
                               state.use("graph", content.outputs[i])};
      if (copy.source.bytes > 0) state.submit(copy);
    }
  };
  if (runtime::Recording* outer = state.capture()) {
    outer->held.insert(graph);
    runtime::append(state, *outer, content.recording);
    copy_outputs();
    return results;
  }

  const runtime::QuietListeners quiet;
  // Held over the copies too, so that no other thread's replay comes before them.
  const std::lock_guard lock(graph->mutex);
  if (graph->users.empty() || graph->users.back().get() != &state) {
    runtime::move_to(state, *graph);
  }
  const auto replay = [&] { state.replay(content.recording, content.native.get()); };
  if (content.recording.log) {
    content.recording.log->use(state, replay);
  } else {
    replay();
  }
  copy_outputs();
  return results;
}

}  // namespace heddle
