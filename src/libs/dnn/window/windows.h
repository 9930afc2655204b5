// Pooling and interpolation treat each axis alike: an output's place there has a window of the
// input's places, and a weight for each. A small kernel tabulates those, so the one that does the
// work knows no mode.
#pragma once

#include <heddle/dnn/pooling.h>

#include "libs/map.h"

namespace heddle::dnn {

enum class WindowRule : std::uint8_t { nearest, nearest_exact, linear, cubic, sliding, adaptive };

/// One axis.
struct Windows {
  WindowRule rule;
  std::int64_t inputs;
  std::int64_t outputs;

  // Of sliding windows.
  std::int64_t length = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
  bool count_padding = false;
  /// Where it is not 0, the weight of every place of a sliding window.
  double weight = 0;

  // Of interpolation.
  double scale = 1;  ///< The input's places for each of the output's.
  bool align_corners = false;

  /// Queues the tables, and adds them:
  ///
  ///     "spans"    i32 [outputs, 2]   a window's first place, and the one past its last
  ///     "weights"  [outputs, taps]    of the dtype
  ///     "reaches"  i32 [inputs, 2]    the same of the windows that may hold a place, only
  ///     `backward`
  void bind(const Stream& stream, libs::Arguments& arguments, DType dtype, bool backward) const;
};

/// What is done with the windows.
enum class WindowWork : std::uint8_t { sum, sum_backward, max, max_backward };

constexpr bool is_backward(WindowWork work) {
  return work == WindowWork::sum_backward || work == WindowWork::max_backward;
}

/// The views are [N, C, ...]. Backward, `to` is the input's gradient. `indices` go with the output.
void run_windows(const Stream& stream, WindowWork work, const std::vector<Windows>& axes,
                 const View& to, const View& from, const View& indices = {});

}  // namespace heddle::dnn
