// How layers' adapters join their product.
#pragma once

#include <functional>
#include <span>

#include <heddle/nn/layers.h>

namespace heddle::nn {

/// Tensor cores read rows of whole 16-byte vectors without a copy.
inline constexpr std::int64_t kRankUnit = 8;

/// Sets the fusion's low-rank product for layers whose columns lie side by side, and gives the
/// input to use with it. That is `x`, unless the norm has had to leave the fusion.
Tensor apply_lora(std::span<const Linear* const> parts, const Tensor& x, LinearFusion& fusion);

/// Whether `apply_lora` would use the layer's own LoRA, and need no values of its input for that.
bool has_plain_lora(const Linear& layer);

/// `next.forward(first.forward(x, fusion), {.residual = residual})` for a fusion with `swiglu`.
/// Their adapters train quicker so.
Tensor swiglu_mlp(const PackedLinear& first, const Linear& next, const Tensor& x,
                  LinearFusion fusion, const Tensor& residual);

/// While it lives, `apply_lora` on this thread asks `source`, and passes over the layers' own LoRA.
class LoraScope {
 public:
  using Source = std::function<LowRank(std::span<const Linear* const> parts, const Tensor& x,
                                       const LinearFusion& fusion)>;

  /// An empty source changes nothing.
  explicit LoraScope(Source source);
  LoraScope(const LoraScope&) = delete;
  LoraScope& operator=(const LoraScope&) = delete;
  ~LoraScope();

  /// Null outside any.
  static const Source* current();

 private:
  Source source_;
  const Source* outer_;
};

}  // namespace heddle::nn
