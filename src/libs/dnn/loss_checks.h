#pragma once

#include <heddle/dnn/losses.h>

#include "libs/checks.h"

namespace heddle::dnn {

/// There is a loss for each of the targets.
inline void check_loss_outputs(const libs::Checks& check, const LossOutputs& out, const View& x,
                               const View& targets, const View& weights = {}) {
  if (out.losses.defined()) check.any_floats("the losses", out.losses, targets.shape());
  if (out.gradient.defined()) check.any_floats("the gradient", out.gradient, x.shape());
  if (out.scales.defined()) check.any_floats("the scales", out.scales, targets.shape());
  check.writable("the losses", out.losses, {&x, &targets, &weights, &out.scales, &out.gradient});
  check.writable("the gradient", out.gradient, {&x, &targets, &weights, &out.scales});
}

}  // namespace heddle::dnn
