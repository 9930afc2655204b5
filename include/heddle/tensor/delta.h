// The gated delta rule, on the kernels of `dnn`.
#pragma once

#include <optional>

#include <heddle/libs/schedule.h>
#include <heddle/tensor/tensor.h>

namespace heddle {

struct DeltaOptions {
  /// [sequences, H, K, V]. Without it, each sequence starts from zeros.
  Tensor initial_state = {};
  /// i32 [sequences + 1], rising from 0 to T, for a batch of one: packed sequences start and end
  /// there. If they do not rise so, the next wait throws `KernelError`.
  Tensor offsets = {};
  /// Whether to divide each query and key by `sqrt(sum of its squares + 1e-6)` first.
  bool normalize = false;
  /// Of the output: `1 / sqrt(K)` where it is left out.
  std::optional<double> scale = {};
  Schedule schedule = Schedule::automatic;
};

struct DeltaResult {
  Tensor output;       ///< [B, T, H, V].
  Tensor final_state;  ///< f32 [sequences, H, K, V].
};

/// `dnn::gated_delta` for `query` and `key` [B, T, G, K], `value` [B, T, H, V], and `log_decay` and
/// `rate` [B, T, H]. Each input has a gradient, but no second derivative.
DeltaResult gated_delta(const Tensor& query, const Tensor& key, const Tensor& value,
                        const Tensor& log_decay, const Tensor& rate,
                        const DeltaOptions& options = {});

}  // namespace heddle
