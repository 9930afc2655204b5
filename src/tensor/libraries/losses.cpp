#include <heddle/dnn/losses.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "base/math.h"
#include "libs/dnn/loss_formulas.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/declare.h"
#include "tensor/operators/library.h"
#include "tensor/operators/options.h"
#include "tensor/operators/reduce.h"
#include "tensor/promotion.h"

namespace heddle {

using namespace tensors;

namespace {

constexpr Pointwise kSmoothL1{
    "smooth_l1_loss", Typing::floating,
    [](X difference, X beta) { return dnn::smooth_l1_of(difference, beta); },
    [](Grad grad, First difference, GivenSecond beta) {
      return grad * clamp(div(difference, beta), -1, 1);
    }};

constexpr Pointwise kBinaryCrossEntropy{
    "binary_cross_entropy", Typing::floating,
    [](X x, X target) { return dnn::binary_cross_entropy_of(x, target); },
    [](Grad grad, First x, Second target) {
      return grad * (x - target) / clamp_min(x * (1 - x), dnn::kLeastBinaryVariance);
    },
    [](Grad grad, First x) { return grad * (log1p(-x) - log(x)); }};

constexpr Pointwise kMinusLogSigmoid{"binary_cross_entropy_with_logits", Typing::floating,
                                     [](X x) { return dnn::minus_log_sigmoid(x); },
                                     [](Grad grad, First x) { return -grad * sigmoid(-x); }};

Tensor reduced(const Tensor& losses, LossReduction reduction) {
  HEDDLE_REQUIRE(reduction <= LossReduction::sum, "loss: there is no reduction number {}",
                 static_cast<int>(reduction));
  return reduction == LossReduction::none   ? losses
         : reduction == LossReduction::mean ? mean(losses)
                                            : sum(losses);
}

Tensor element_loss(const char* name, const Tensor& input, const Tensor& given,
                    LossReduction reduction,
                    const std::function<Tensor(const Tensor& x, const Tensor& target)>& each) {
  const Tensor x = autocast(name, input);
  const Tensor target = autocast(name, given);
  const DType dtype = common_dtype(name, std::array<TensorOrScalar, 2>{x, target});
  HEDDLE_REQUIRE(is_floating(dtype), "{}: it takes floats, not {}", name, dtype);
  const Composition call(name, {x, target});
  const DType wide = accumulator_for(dtype);
  return call.result(reduced(each(x.to(wide), target.to(wide)), reduction).to(dtype));
}

void require_same_shape(const char* name, const Tensor& x, const Tensor& target) {
  HEDDLE_REQUIRE(x.shape() == target.shape(), "{}: the input has the shape {}, and the target {}",
                 name, to_string(x.shape()), to_string(target.shape()));
}

Tensor weighted(const Tensor& losses, const Tensor& weight) {
  return weight.defined() ? losses * weight.expand(losses.shape()) : losses;
}

/// A result like `x`. Long rows start at whole lines even if their length is odd, as a vocabulary's
/// may be, so that the products that take this gradient need not copy it first.
Tensor with_aligned_rows(const Tensor& x) {
  constexpr std::int64_t kLongRow = 4096;
  constexpr std::int64_t kLine = 64;
  if (x.dim() != 2 || x.size(1) < kLongRow || x.stride(1) != 1) return make_result_like(x, {});
  return result_beside(x, x.dtype(), {x.size(0), round_up(x.size(1), kLine)})
      .narrow(1, 0, x.size(1));
}

/// Rows along the last axis, and their classes.
struct ClassRows {
  const char* name;
  bool are_logits;
  std::int64_t ignore_index;
  double smoothing;

  /// Writes the losses, or with `scales` the gradient.
  Tensor run(const Tensor& out, const Tensor& x, const Tensor& target, const Tensor& weight,
             const Tensor& scales = {}) const {
    run_library(name, {out}, {x, target, weight, scales},
                [*this](const Stream& stream, Views writes, Views reads) {
                  const dnn::LossOutputs outputs = reads[3].defined()
                                                       ? dnn::LossOutputs{{}, writes[0], reads[3]}
                                                       : dnn::LossOutputs{writes[0]};
                  (are_logits ? dnn::cross_entropy : dnn::nll_loss)(
                      stream, outputs, reads[0], reads[1], {reads[2], ignore_index, smoothing});
                });
    return out;
  }

  /// The kernel's twin, for a gradient that is differentiated in turn.
  Tensor composed_gradient(const Tensor& x, const Tensor& target, const Tensor& weight,
                           const Tensor& grad) const {
    const Tensor classes = target.unsqueeze(-1);
    const Tensor hits = (arange(x.size(-1), {.device = x.device()}) == classes).to(grad.dtype());
    const Tensor shares =
        weighted(hits * (1 - smoothing) + smoothing / static_cast<double>(x.size(-1)), weight);
    const Tensor slopes =
        are_logits ? softmax(widened(x), -1) * sum(shares, {-1}, /*keepdim=*/true) - shares
                   : -shares;
    // Where every row is ignored, a mean's gradient is infinite.
    const Tensor ignored = classes == ignore_index;
    return where(ignored, 0, slopes) * where(ignored, 0, grad.unsqueeze(-1));
  }

  Tensor losses(const Tensor& x, const Tensor& target, const Tensor& weight) const {
    Primitive call(name, {x, weight});
    HEDDLE_REQUIRE(!call.wants(1), "{}: the classes' weights take no gradient; detach them", name);
    for (const Tensor& kept : {x, target, weight}) call.save(kept);
    const Tensor out =
        run(result_beside(x, accumulator_for(x.dtype()), target.shape()), x, target, weight);
    return call.result(out, [*this](const Backward& back) -> Gradients {
      const Tensor rows = back.saved(0);
      if (would_record({rows, back.grad()}))
        return {composed_gradient(rows, back.saved(1), back.saved(2), back.grad())};
      return {run(with_aligned_rows(rows), rows, back.saved(1), back.saved(2), back.grad())};
    });
  }
};

Tensor class_loss(const char* name, bool are_logits, const Tensor& input, const Tensor& given,
                  const ClassLoss& options) {
  require_floating(name, input);
  leading_shape(name, "the input", input, 1);
  const auto& [weight, ignore_index, reduction, smoothing] = options;
  HEDDLE_REQUIRE(smoothing >= 0 && smoothing <= 1,
                 "{}: the smoothing is {}, and must be from 0 to 1", name, smoothing);
  const Dims classes{input.dim() > 1 ? 1 : 0};
  // All of it is computed in f32 anyway, so autocast decides only the result's dtype: a wide copy
  // of a language model's logits would cost more than the loss.
  const DType dtype = autocast(name, input).dtype();
  const Tensor x = input.movedim(classes, {-1});
  HEDDLE_REQUIRE(!weight.defined() || weight.shape() == Shape{x.size(-1)},
                 "{}: the weight has the shape {}, and must have [{}]", name,
                 to_string(weight.shape()), x.size(-1));
  const Composition call(name, {x, given, weight});
  if (are_logits && is_floating(given.dtype())) {
    require_same_shape(name, input, given);
    HEDDLE_REQUIRE(ignore_index < 0, "{}: a target of probabilities has no index to ignore", name);
    const Tensor shares = widened(given).movedim(classes, {-1}) * (1 - smoothing) +
                          smoothing / static_cast<double>(x.size(-1));
    return call.result(
        reduced(-sum(log_softmax(widened(x), -1) * weighted(shares, weight), {-1}), reduction)
            .to(promote(dtype, autocast(name, given).dtype())));
  }
  HEDDLE_REQUIRE(is_integer(given.dtype()), "{}: the target holds {}, and must hold integers", name,
                 given.dtype());
  const Tensor target = given.dtype() == DType::i32 ? given : given.to(DType::i64);
  const Tensor losses =
      ClassRows{name, are_logits, ignore_index, smoothing}.losses(x, target, weight);
  if (reduction != LossReduction::mean) return call.result(reduced(losses, reduction).to(dtype));
  const Tensor counts = target.to(DType::i64) != ignore_index;
  Tensor total = sum(counts);
  if (weight.defined() && weight.numel() > 0) {
    const Tensor own =
        index_select(widened(weight), 0, clamp(target.flatten(), 0, weight.numel() - 1));
    total = sum(where(counts.flatten(), own, 0));
  }
  return call.result((sum(losses) / total).to(dtype));
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const ClassLoss& options) {
  return class_loss("cross_entropy", true, logits, target, options);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const ClassLoss& options) {
  return class_loss("nll_loss", false, log_probabilities, target, options);
}

Tensor mse_loss(const Tensor& x, const Tensor& target, LossReduction reduction) {
  return element_loss("mse_loss", x, target, reduction,
                      [](const Tensor& a, const Tensor& b) { return square(a - b); });
}

Tensor l1_loss(const Tensor& x, const Tensor& target, LossReduction reduction) {
  return element_loss("l1_loss", x, target, reduction,
                      [](const Tensor& a, const Tensor& b) { return abs(a - b); });
}

Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, LossReduction reduction, double beta) {
  HEDDLE_REQUIRE(beta >= 0, "smooth_l1_loss: beta is {}, and cannot be negative", beta);
  if (beta == 0) return l1_loss(x, target, reduction);
  return element_loss(
      "smooth_l1_loss", x, target, reduction,
      [&](const Tensor& a, const Tensor& b) { return apply(kSmoothL1, {a - b, beta}); });
}

Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, const Tensor& weight,
                            LossReduction reduction) {
  require_same_shape("binary_cross_entropy", x, target);
  return element_loss("binary_cross_entropy", x, target, reduction,
                      [&](const Tensor& a, const Tensor& b) {
                        return weighted(apply(kBinaryCrossEntropy, {a, b}), weight);
                      });
}

Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target, const Tensor& weight,
                                        LossReduction reduction, const Tensor& positive_weight) {
  const char* name = "binary_cross_entropy_with_logits";
  require_same_shape(name, x, target);
  return element_loss(name, x, target, reduction, [&](const Tensor& a, const Tensor& b) {
    const Tensor surprise = apply(kMinusLogSigmoid, {a});
    return weighted(
        (1 - b) * a + (positive_weight.defined() ? surprise * (weighted(b, positive_weight) - b + 1)
                                                 : surprise),
        weight);
  });
}

}  // namespace heddle
