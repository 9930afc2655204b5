#include <algorithm>

#include "base/fail.h"
#include "runtime/stream_state.h"

namespace heddle {
namespace runtime {

struct GraphState : Resource {
  /// What a replay in flight needs.
  struct Content {
    Recording recording;
    std::unique_ptr<DriverGraph> native;
  };

  explicit GraphState(DeviceState& device) : device(device) {}
  ~GraphState() override { device.retire(std::move(content), users); }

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

Graph Graph::capture(const Stream& stream, const std::function<void()>& work) {
  runtime::StreamState& state = runtime::Access::state(stream);
  runtime::DeviceState& device = state.device;
  state.begin("capture");

  Graph graph;
  graph.state_ = std::make_shared<runtime::GraphState>(device);
  runtime::Recording& recording = graph.state_->content->recording;
  recording.pool = std::make_shared<runtime::Pool>(*device.driver, device.memory);
  {
    const runtime::ScopedCapture scope(state, recording);
    try {
      work();
    } catch (...) {
      // What `work` left with the hook belongs to the abandoned recording, and must never run.
      state.flush();
      throw;
    }
    state.flush();
  }
  std::erase_if(recording.scratch, [](const auto& scratch) { return scratch.expired(); });
  if (!recording.commands.empty()) {
    graph.state_->content->native = device.driver->instantiate(recording.commands);
  }
  return graph;
}

void Graph::launch(const Stream& stream) const {
  runtime::StreamState& state = runtime::Access::state(stream);
  runtime::DeviceState& device = state_->device;
  HEDDLE_REQUIRE(&state.device == &device, "graph: it was captured on {} and cannot replay on {}",
                 device.name, state.device.name);
  state.begin("graph");
  const runtime::GraphState::Content& content = *state_->content;
  if (runtime::Recording* outer = state.capture()) {
    outer->held.insert(state_);
    runtime::append(state, *outer, content.recording);
    return;
  }

  const std::lock_guard lock(state_->mutex);
  if (state_->users.empty() || state_->users.back().get() != &state) {
    runtime::move_to(state, *state_);
  }
  const auto replay = [&] {
    state.enqueue([&](runtime::DriverStream& native) {
      if (content.native) return device.driver->replay(native, *content.native);
      for (const auto& command : content.recording.commands) device.driver->submit(native, command);
    });
    ++device.launches;
  };
  if (!content.recording.log) return replay();
  content.recording.log->use(state, replay);
}

}  // namespace heddle
