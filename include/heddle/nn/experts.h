#pragma once

#include <heddle/nn/module.h>

namespace heddle::nn {

/// A mixture of SwiGLU experts, with the names of transformers' models: `gate.weight`,
/// `experts.gate_up_proj` and `experts.down_proj`. Routing is in f32, under autocast too.
class MoE : public Layer {
 public:
  struct Balanced {
    Tensor output;
    /// Switch Transformer's: the sum over experts of their mean score times the share of tokens
    /// that chose them, times their count. It is `top_k` where the load is even.
    Tensor balance_loss;
  };

  /// Sigmoid scoring adds the buffer `gate.e_score_correction_bias`, which starts as the routing's
  /// bias, or as zeros.
  MoE(std::int64_t width, std::int64_t expert_width, std::int64_t experts, std::int64_t top_k,
      const ExpertRouting& routing = {}, const ModuleOptions& options = {});

  /// `x` is [..., width].
  Tensor forward(const Tensor& x) const override;
  Balanced forward_with_loss(const Tensor& x) const;

  std::int64_t top_k() const { return top_k_; }

 private:
  Tensor logits(const Tensor& x) const;
  ExpertChoices route(const Tensor& logits) const;
  Tensor mix(const Tensor& x, const ExpertChoices& choices) const;

  std::int64_t top_k_;
  ExpertRouting routing_;
};

}  // namespace heddle::nn
