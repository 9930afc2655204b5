// A mixture of E experts for T tokens, each of which chooses K of them. No token is dropped, and
// the host never learns how many an expert has. They take floats of 16 bits or more.
#pragma once

#include <heddle/runtime.h>

namespace heddle::dnn {

inline constexpr int kMostExperts = 2048;

enum class Scoring : std::uint8_t { softmax, sigmoid };

struct Routing {
  Scoring scoring = Scoring::softmax;
  /// [E]: added to the scores for choosing, and not for weighing.
  View bias;
  /// The experts form this many groups of neighbours, and a token chooses within the `kept_groups`
  /// whose two best scores have the largest sums.
  int groups = 1;
  int kept_groups = 1;
  /// Whether a token's weights are divided by their sum.
  bool normalize = true;
  /// Multiplies them last.
  double scale = 1;
};

/// Writes each token's choices, the best first, to i32 `experts` [T, K], and their scores to
/// `weights` [T, K], for `logits` [T, E]. Among equal experts or groups the lower index wins.
void route(const Stream& stream, const View& weights, const View& experts, const View& logits,
           const Routing& routing = {});

/// Gives each choice a row. An expert's rows are neighbours, in the order of their tokens. All hold
/// i32.
struct Dispatch {
  View offsets;  ///< [E]: where each expert's rows end, for `blas::gemm_grouped`.
  View rows;     ///< [T, K]: each choice's row.
  View choices;  ///< [T * K]: each row's choice, as `token * K + k`.
};

/// From i32 or i64 `experts` [T, K]. If one is not below E, the next wait for the stream throws
/// `KernelError`.
void plan_dispatch(const Stream& stream, const Dispatch& plan, const View& experts);

// Each of these two is the other's gradient. `weights` [T, K] are optional.

/// Copies each row of `x` [T, H], times each weight, to its rows of `out` [T * K, H].
void dispatch(const Stream& stream, const View& out, const View& x, const Dispatch& plan,
              const View& weights = {});
/// Sums each token's `rows` [T * K, H], times their weights and in order, into `out` [T, H].
void combine(const Stream& stream, const View& out, const View& rows, const Dispatch& plan,
             const View& weights = {});

/// An expert gives `down * (silu(gate * x) * (up * x))`. All but the weights hold one dtype.
struct ExpertInputs {
  View x;        ///< [T, H].
  View weights;  ///< [T, K].
  View gate_up;  ///< [E, 2 * I, H]: the gate's rows, and then those of `up`.
  View down;     ///< [E, H, I].
};

/// `out` [T, H] is the weighted sum of each token's experts.
void swiglu_experts(const Stream& stream, const View& out, const ExpertInputs& inputs,
                    const Dispatch& plan);
/// Writes those of the `gradients` that are given. It computes the first product again.
void swiglu_experts_backward(const Stream& stream, const ExpertInputs& gradients,
                             const View& out_gradient, const ExpertInputs& inputs,
                             const Dispatch& plan);

}  // namespace heddle::dnn
