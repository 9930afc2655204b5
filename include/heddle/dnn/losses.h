// Losses and their gradients, for floats of 16 bits or more. `prim::reduce` sums them.
#pragma once

#include <heddle/runtime.h>

namespace heddle::dnn {

/// What a loss writes. Each may be left out.
struct LossOutputs {
  View losses;
  /// In the shape of the input: each loss's derivative, times its `scales` if there are any.
  View gradient;
  /// In the shape of the losses.
  View scales;
};

struct ClassLossOptions {
  /// [C]: what each class's term is multiplied by.
  View weight;
  /// A row with this target has a loss and a gradient of 0.
  std::int64_t ignore_index = -100;
  /// The share of each target that is spread evenly over the classes.
  double label_smoothing = 0;
};

/// A loss for each row of `logits` [..., C], whose class is among i32 or i64 `targets` [...]. Any
/// other target makes the next wait for the stream throw `KernelError`.
void cross_entropy(const Stream& stream, const LossOutputs& out, const View& logits,
                   const View& targets, const ClassLossOptions& options = {});
/// The same for rows that are logarithms of probabilities already.
void nll_loss(const Stream& stream, const LossOutputs& out, const View& log_probabilities,
              const View& targets, const ClassLossOptions& options = {});

// These have a loss for each element of `x`, and `targets` of its shape.

void mse_loss(const Stream& stream, const LossOutputs& out, const View& x, const View& targets);
void l1_loss(const Stream& stream, const LossOutputs& out, const View& x, const View& targets);
/// Quadratic within `beta` of the target.
void smooth_l1_loss(const Stream& stream, const LossOutputs& out, const View& x,
                    const View& targets, double beta = 1);
/// Its logarithms stop at -100. If `x` or a target is not from 0 to 1, the next wait for the stream
/// throws `KernelError`.
void binary_cross_entropy(const Stream& stream, const LossOutputs& out, const View& x,
                          const View& targets);
void binary_cross_entropy_with_logits(const Stream& stream, const LossOutputs& out, const View& x,
                                      const View& targets);

}  // namespace heddle::dnn
