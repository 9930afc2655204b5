// A mixture of E experts, of which each token chooses K. `...` stands for the tokens' axes. Nothing
// here waits for the device, forward or backward, so all of it can be captured.
#pragma once

#include <heddle/dnn/experts.h>
#include <heddle/tensor/tensor.h>

namespace heddle {

/// As `dnn::Routing`. The bias takes no gradient.
struct ExpertRouting {
  dnn::Scoring scoring = dnn::Scoring::softmax;
  Tensor bias = {};
  int groups = 1;
  int kept_groups = 1;
  bool normalize = true;
  double scale = 1;
};

struct ExpertChoices {
  Tensor weights;  ///< [..., K], in f32, or in f64 for logits of that.
  Tensor experts;  ///< i32 [..., K], the best first.
};

/// For `logits` [..., E]. Among equal experts or groups the lower index wins.
ExpertChoices route_experts(const Tensor& logits, std::int64_t count,
                            const ExpertRouting& routing = {});

/// Gives each of the T * K choices a row, with an expert's rows together. It is for experts of your
/// own, with `grouped_mm`.
class ExpertDispatch {
 public:
  /// If one of i32 or i64 `experts` [..., K] is not below `count`, the next wait throws
  /// `KernelError`.
  ExpertDispatch(const Tensor& experts, std::int64_t count);

  /// i32 [E]: where each expert's rows end.
  const Tensor& offsets() const { return offsets_; }
  /// From `x` [..., H] to [T * K, H].
  Tensor dispatch(const Tensor& x) const;
  /// From `rows` [T * K, H] to [..., H]: each token's sum, by the optional `weights` [..., K].
  Tensor combine(const Tensor& rows, const Tensor& weights = {}) const;

 private:
  Shape shape_;
  Tensor offsets_;
  Tensor rows_;
  Tensor choices_;
};

/// The weighted sum of each token's experts, for `x` [..., H]. An expert gives `down * (silu(gate *
/// x)
/// * (up * x))`, with `gate_up` [E, 2 * I, H] and `down` [E, H, I].
Tensor swiglu_experts(const Tensor& x, const ExpertChoices& choices, const Tensor& gate_up,
                      const Tensor& down);

}  // namespace heddle
