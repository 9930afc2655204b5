// The statistics of batch and group norms, in one pass over memory.
#pragma once

#include <heddle/dnn/layers.h>

namespace heddle::dnn {

/// In f32, or in f64 for that, with an element for each set. All but the mean are optional.
struct Moments {
  View mean;
  View variance = {};
  /// `1 / sqrt(variance + epsilon)`, and that times the weight if there is one.
  View scale = {};
  View gain = {};
};

/// The leading axes of `x`, which are those of the mean, name the sets. It is not empty, and
/// nothing that is written overlaps another view.
void measure(const Stream& stream, const Moments& moments, const View& x,
             const RunningStatistics& running = {}, const Affine& affine = {});

}  // namespace heddle::dnn
