// The losses that compare each element with its target.
#include "base/fail.h"
#include "libs/dnn/loss_checks.h"
#include "libs/dnn/loss_formulas.h"
#include "libs/map.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

enum class ElementLoss : std::uint8_t { mse, smooth_l1, probabilities, logits };

/// The loss, and its derivative.
std::array<Value, 2> element_terms(ElementLoss loss, const Value& x, const Value& target,
                                   const Value& beta) {
  const Value difference = x - target;
  if (loss == ElementLoss::mse) return {difference * difference, 2 * difference};
  if (loss == ElementLoss::smooth_l1) {
    const Value sign = select(abs(difference) > 0, copysign(1, difference), difference);
    return {smooth_l1_of(difference, beta),
            select(abs(difference) < beta, difference / beta, sign)};
  }
  if (loss == ElementLoss::probabilities)
    return {binary_cross_entropy_of(x, target),
            difference / max(x * (1 - x), kLeastBinaryVariance)};
  return {(1 - target) * x + minus_log_sigmoid(x), 1 / (1 + exp(-x)) - target};
}

void trace_element_loss(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const Value beta = inputs.scalar("beta");
  const auto load = [&](std::string_view name) {
    return cast(libs::load_at(inputs.array(name), at), beta.dtype());
  };
  const Value x = load("x");
  const auto [loss, slope] =
      element_terms(inputs.choice<ElementLoss>("loss"), x, load("targets"), beta);
  if (inputs.has("losses")) inputs.array("losses").select(at).store({}, loss);
  if (inputs.has("gradient"))
    inputs.array("gradient")
        .select(at)
        .store({}, inputs.has("scales") ? slope * load("scales") : slope);
}

void element_loss(std::string_view name, ElementLoss loss, const Stream& stream, LossOutputs out,
                  View x, View targets, double beta = 0) {
  static libs::Map map("element_loss", trace_element_loss);
  const libs::Checks check(name, stream);
  check.any_floats("the input", x, x.shape());
  check.any_floats("the targets", targets, x.shape());
  check_loss_outputs(check, out, x, targets);
  libs::merge_axes({&x, &targets, &out.losses, &out.gradient, &out.scales}, 0);
  libs::Arguments arguments;
  arguments.out("losses", out.losses).out("gradient", out.gradient).in("scales", out.scales);
  arguments.in("x", x).in("targets", targets).choice("loss", loss);
  map.launch(stream, x.shape(), arguments.scalar("beta", libs::wide_dtype(x.dtype()), beta),
             {libs::fastest_axis(x)});
}

}  // namespace

void mse_loss(const Stream& stream, const LossOutputs& out, const View& x, const View& targets) {
  element_loss("mse_loss", ElementLoss::mse, stream, out, x, targets);
}

void l1_loss(const Stream& stream, const LossOutputs& out, const View& x, const View& targets) {
  element_loss("l1_loss", ElementLoss::smooth_l1, stream, out, x, targets);
}

void smooth_l1_loss(const Stream& stream, const LossOutputs& out, const View& x,
                    const View& targets, double beta) {
  HEDDLE_REQUIRE(beta >= 0, "smooth_l1_loss: beta is {}, and cannot be negative", beta);
  element_loss("smooth_l1_loss", ElementLoss::smooth_l1, stream, out, x, targets, beta);
}

void binary_cross_entropy(const Stream& stream, const LossOutputs& out, const View& x,
                          const View& targets) {
  element_loss("binary_cross_entropy", ElementLoss::probabilities, stream, out, x, targets);
}

void binary_cross_entropy_with_logits(const Stream& stream, const LossOutputs& out, const View& x,
                                      const View& targets) {
  element_loss("binary_cross_entropy_with_logits", ElementLoss::logits, stream, out, x, targets);
}

}  // namespace heddle::dnn
