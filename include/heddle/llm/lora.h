// Low-rank adapters on a language model's linear layers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <heddle/llm/model.h>

namespace heddle::llm {

/// See `nn::Lora`.
struct LoraOptions {
  static constexpr std::int64_t kLargestRank = 1 << 16;

  std::int64_t rank = 16;
  /// Twice the rank where it is left out.
  std::optional<double> alpha = {};
  double dropout = 0;
  bool rslora = false;
  /// Each is a layer's name, or the end of names from after a dot, such as "q_proj". With none, or
  /// "all-linear", it is every linear layer that text passes through, but for the output layer.
  std::vector<std::string> targets = {};
};

/// Gives the targets f32 adapters that change nothing yet, and freezes every other parameter. It
/// draws from the generator of "cpu", so a seed gives the same start on every device. Returns the
/// layers' names. Throws `ValueError`, and changes nothing, where the model has an adapter already
/// or a target matches no layer.
std::vector<std::string> add_lora(Model& model, const LoraOptions& options = {});

}  // namespace heddle::llm
