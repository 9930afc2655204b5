#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>
#include <vector>

#include <heddle/runtime/stream.h>

namespace heddle {

namespace runtime {
struct GraphState;
}

/// Where a replay leaves the outputs that its graph was captured with.
enum class GraphOutputs : std::uint8_t {
  fresh,  ///< In new buffers.
  fixed,  ///< In the graph's own, which saves a copy. The next replay overwrites them.
};

/// Work that was recorded once and replays as one launch.
///
/// A replay uses the same memory and the same scalar arguments as the recording. The graph keeps
/// all of that memory alive, and what was allocated during the recording is used for nothing else.
class Graph {
 public:
  /// Records what `work()` queues on `stream`, without running it. Anything that waits for the
  /// stream, or reads its results on the host, throws `ValueError` meanwhile. `work` returns the
  /// graph's outputs: nothing, a buffer, or a `std::vector<AnyBuffer>`.
  template <class Work>
  static Graph capture(const Stream& stream, Work&& work) {
    return record(stream, [&]() -> std::vector<AnyBuffer> {
      if constexpr (std::is_void_v<decltype(work())>) {
        work();
        return {};
      } else {
        return {work()};
      }
    });
  }

  /// Queues one replay on a stream of the same device, and gives its outputs.
  std::vector<AnyBuffer> launch(const Stream& stream,
                                GraphOutputs outputs = GraphOutputs::fresh) const;

 private:
  Graph() = default;
  static Graph record(const Stream& stream, const std::function<std::vector<AnyBuffer>()>& work);
  std::shared_ptr<runtime::GraphState> state_;
};

}  // namespace heddle
