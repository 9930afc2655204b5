#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "runtime/callbacks.h"
#include "runtime/capture_aside.h"
#include "runtime/stream_state.h"

namespace heddle {
namespace runtime {

struct GraphState : Resource {
  /// What a replay in flight needs.
  struct Content : Resource {
    // An output that someone still holds keeps the pool, and would keep all the scratch with it.
    ~Content() override {
      outputs.clear();
      if (recording.pool) recording.pool->close();
    }

    Recording recording;
    std::unique_ptr<DriverGraph> native;
    std::vector<AnyBuffer> outputs;
  };

  explicit GraphState(DeviceState& device) : device(device) {}
  ~GraphState() override {
    content->recording.fate->dropped = true;
    device.retire(std::move(content), users);
    device.guard.tell_listeners();
  }

  DeviceState& device;
  std::shared_ptr<Content> content = std::make_shared<Content>();
  /// The device's own stream, if the capture was there and so may hold tensor calls.
  StreamState* own_stream = nullptr;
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

void append(StreamState& stream, Recording& outer, const std::shared_ptr<GraphState>& graph) {
  const Recording& inner = graph->content->recording;
  outer.inner.push_back(graph);
  outer.inner.insert(outer.inner.end(), inner.inner.begin(), inner.inner.end());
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
  const auto use = [&](Allocation& allocation) {
    allocation.note_use(stream);
    if (graph.own_stream && graph.own_stream != &stream) allocation.replayed_elsewhere = true;
  };
  const Recording& recording = graph.content->recording;
  for (const auto& allocation : recording.memory) use(*allocation);
  for (const auto& scratch : recording.scratch) {
    if (const auto allocation = scratch.lock()) use(*allocation);
  }
  std::erase_if(graph.users,
                [&](const auto& user) { return user->closed() || user.get() == &stream; });
  graph.users.push_back(stream.shared_from_this());
}

/// The graph and those within it, which share its scratch memory, in one order for all threads.
std::vector<GraphState*> parts_of(GraphState& graph) {
  std::vector<GraphState*> parts{&graph};
  for (const auto& inner : graph.content->recording.inner) parts.push_back(inner.get());
  std::ranges::sort(parts, std::less());
  return parts;
}

void require_replayable(const std::vector<GraphState*>& parts) {
  for (const GraphState* part : parts) {
    const auto& check = part->content->recording.check;
    if (!check) continue;
    std::vector<const CaptureFate*> others;
    for (const GraphState* other : parts) {
      if (other != part) others.push_back(other->content->recording.fate.get());
    }
    check->require(others);
  }
}

}  // namespace

Graph capture_aside(const Stream& stream, const std::function<std::vector<AnyBuffer>()>& work) {
  std::optional<Graph> graph;
  Access::state(stream).run_aside([&] { graph = Graph::capture(stream, work); });
  return graph.value();
}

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
  if (recording.fate->failure) std::rethrow_exception(recording.fate->failure);
  std::erase_if(recording.scratch, [](const auto& scratch) { return scratch.expired(); });
  std::ranges::sort(recording.inner);
  recording.inner.erase(std::ranges::unique(recording.inner).begin(), recording.inner.end());
  // A graph within this one may have come from there too.
  const auto is_own = [](const auto& inner) { return inner->own_stream != nullptr; };
  if (stream == *device.default_stream || std::ranges::any_of(recording.inner, is_own))
    graph.state_->own_stream = &runtime::Access::state(*device.default_stream);
  if (!recording.commands.empty()) {
    content.native =
        device.making_room([&] { return device.driver->instantiate(recording.commands); });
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
    runtime::append(state, *outer, graph);
    copy_outputs();
    return results;
  }

  // Tensor calls have no stream to name, so a replay keeps its place among them on any.
  const bool among_tensors =
      graph->own_stream && graph->own_stream != &state && graph->own_stream->has_hook();
  if (among_tensors) {
    graph->own_stream->flush();
    state.follow(*graph->own_stream);
  }
  const std::vector<runtime::GraphState*> parts = runtime::parts_of(*graph);
  runtime::require_replayable(parts);
  const runtime::QuietListeners quiet;
  // Held over the copies too, so that no other thread's replay comes before them.
  std::vector<std::unique_lock<std::mutex>> locks;
  for (runtime::GraphState* part : parts) {
    locks.emplace_back(part->mutex);
    if (part->users.empty() || part->users.back().get() != &state) runtime::move_to(state, *part);
  }
  const auto replay = [&] { state.replay(content.recording, content.native.get()); };
  if (content.recording.log) {
    content.recording.log->use(state, replay);
  } else {
    replay();
  }
  copy_outputs();
  for (const runtime::GraphState* part : parts) part->content->recording.fate->replayed = true;
  if (among_tensors) state.note_replay_from_own_stream();
  for (const AnyBuffer& result : results) {
    if (fresh && result.defined())
      runtime::Access::allocation(result)->ready_after = state.queued();
  }
  return results;
}

}  // namespace heddle
