#pragma once

#include <heddle/nn/module.h>

namespace heddle::nn {

/// With neither an axis nor a group size, one scale serves the whole input.
struct FakeQuantizeOptions {
  /// From 2 to 8.
  int bits = 8;
  /// False suits inputs that are never negative.
  bool is_signed = true;
  /// A scale for each channel along this axis.
  std::optional<int> axis = {};
  /// A scale for each run of so many along the last axis, as quantised weights have.
  std::optional<std::int64_t> group_size = {};
};

/// `fake_quantize` by the size of the parameter "scale", whose gradient it weighs as LSQ does: by
/// one over the root of the most code times the number of inputs that share a scale.
class FakeQuantize : public Layer {
 public:
  /// The scales take their shape, device and values from `sample`: the weights to be rounded, or a
  /// batch of activations. They are f32.
  explicit FakeQuantize(const Tensor& sample, const FakeQuantizeOptions& options = {});

  Tensor forward(const Tensor& x) const override;
  /// Sets each scale to LSQ's start, `2 * mean(abs(x)) / sqrt(most code)`, or to the smallest that
  /// clamps nothing of the sample if that is less.
  void calibrate(const Tensor& sample);

  const Tensor& scale() const { return get_tensor("scale"); }
  const FakeQuantizeOptions& options() const { return options_; }

 private:
  FakeQuantizeOptions options_;
};

}  // namespace heddle::nn
