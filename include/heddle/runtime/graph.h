#pragma once

#include <functional>
#include <memory>

#include <heddle/runtime/stream.h>

namespace heddle {

namespace runtime {
struct GraphState;
}

/// Work that was recorded once and replays as one launch.
///
/// A replay uses the same memory and the same scalar arguments as the recording. The graph keeps
/// all of that memory alive, and what was allocated during the recording is used for nothing else.
class Graph {
 public:
  /// Records what `work` queues on `stream`, without running it. Anything that waits for the
  /// stream, or reads its results on the host, throws `ValueError` meanwhile.
  static Graph capture(const Stream& stream, const std::function<void()>& work);

  /// Queues one replay on a stream of the same device.
  void launch(const Stream& stream) const;

 private:
  Graph() = default;
  std::shared_ptr<runtime::GraphState> state_;
};

}  // namespace heddle
