// An output layer and its cross-entropy together. Each chunk of logits gives its share of every
// gradient while it exists, so the backward pass only scales those.
#include <heddle/blas.h>
#include <heddle/dnn/losses.h>
#include <heddle/tensor.h>

#include <algorithm>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/fused_linear.h"
#include "tensor/operators/gemm_record.h"
#include "tensor/operators/library.h"

namespace heddle {

using namespace tensors;

namespace {

constexpr const char* kLinearLoss = "linear_cross_entropy";

std::int64_t usual_chunk_rows(std::int64_t classes, DType dtype) {
  constexpr std::int64_t kChunkBytes = 256 << 20;
  // A pair of tensor-core tiles is this high.
  constexpr std::int64_t kTileRows = 256;
  const std::int64_t rows = kChunkBytes / std::max<std::int64_t>(classes * size_of(dtype), 1);
  return rows > kTileRows ? rows / kTileRows * kTileRows : std::max<std::int64_t>(rows, 1);
}

/// `out = a * b + kept * out`.
void multiply_into(const Tensor& out, const Tensor& a, const Tensor& b, double kept) {
  run_library(kLinearLoss, {out}, {a, b, kept == 0 ? Tensor() : out},
              [kept, options = product_options()](const Stream& stream, Views to, Views from) {
                blas::gemm(stream, to[0], from[0], from[1], {.residual = from[2], .beta = kept},
                           options);
              });
}

/// One of the products that the logits are the sum of, and the f32 gradients of its factors. Those
/// that are not wanted stay undefined.
struct LogitTerm {
  Tensor input;
  Tensor weight;
  Tensor input_gradient = {};
  Tensor weight_gradient = {};

  void allocate(bool for_input, bool for_weight) {
    const TensorOptions wide{DType::f32, input.device()};
    if (for_input) input_gradient = empty(input.shape(), wide);
    if (for_weight)
      weight_gradient =
          input.size(0) == 0 ? zeros(weight.shape(), wide) : empty(weight.shape(), wide);
  }

  /// `slopes` are the gradients of the logits of the rows from `first` on.
  void add(const Tensor& slopes, std::int64_t first) const {
    const std::int64_t count = slopes.size(0);
    if (input_gradient.defined())
      multiply_into(input_gradient.narrow(0, first, count), slopes, weight, 0);
    if (weight_gradient.defined())
      multiply_into(weight_gradient, slopes.t(), input.narrow(0, first, count), first == 0 ? 0 : 1);
  }
};

Gradients scale_gradients(const Backward& back) {
  if (is_grad_enabled()) fail<UnsupportedError>("{}: it has no second derivative", kLinearLoss);
  Gradients gradients(back.saved_count());
  for (int i = 0; i < back.saved_count(); ++i) {
    if (back.wants(i)) gradients[i] = back.saved(i) * back.grad();
  }
  return gradients;
}

/// The sum of the losses, for matrices of one dtype and a low-rank product that has `reduced`.
Tensor summed_loss(const Tensor& x, const Tensor& weight, const Tensor& target,
                   const LinearLoss& options) {
  const LowRank& thin = options.low_rank;
  Primitive call(kLinearLoss, {x, weight, thin.reduced, thin.up, options.bias});
  const TensorOptions wide{DType::f32, x.device()};
  std::array terms{LogitTerm{x, weight}, LogitTerm{}};
  terms[0].allocate(call.wants(0), call.wants(1));
  if (thin.up.defined()) {
    terms[1] = {thin.reduced.to(x.dtype()), thin.up.to(x.dtype())};
    terms[1].allocate(call.wants(2), call.wants(3));
  }
  const Tensor bias_gradient = call.wants(4) ? zeros({weight.size(0)}, wide) : Tensor();
  const Tensor losses = empty({x.size(0)}, wide);
  const std::int64_t most =
      options.chunk_rows.value_or(usual_chunk_rows(weight.size(0), x.dtype()));
  for (std::int64_t first = 0, count = 0; first < x.size(0); first += count) {
    count = std::min(most, x.size(0) - first);
    const auto chunk = [&](const Tensor& all) {
      return all.defined() ? all.narrow(0, first, count) : all;
    };
    const Tensor logits =
        run_linear(chunk(x), {weight},
                   {.low_rank = {.up = terms[1].weight, .reduced = chunk(terms[1].input)},
                    .bias = options.bias});
    const Tensor slopes =
        call.is_recorded() ? result_beside(x, x.dtype(), logits.shape()) : Tensor();
    run_library(kLinearLoss, {chunk(losses), slopes}, {logits, chunk(target)},
                [ignored = options.ignore_index](const Stream& stream, Views to, Views from) {
                  dnn::cross_entropy(stream, {to[0], to[1]}, from[0], from[1],
                                     {.ignore_index = ignored});
                });
    if (!slopes.defined()) continue;
    for (const LogitTerm& term : terms) term.add(slopes, first);
    if (bias_gradient.defined()) bias_gradient.add_(sum(slopes.to(DType::f32), {0}));
  }
  for (const LogitTerm& term : terms) {
    call.save(term.input_gradient);
    call.save(term.weight_gradient);
  }
  call.save(bias_gradient);
  return call.result(sum(losses), scale_gradients);
}

Tensor linear_loss(const Tensor& input, const LinearWeight& weight, const Tensor& target,
                   LinearLoss options) {
  const char* name = kLinearLoss;
  LowRank& thin = options.low_rank;
  const Shape shape = weight.product_shape(name, input, thin);
  require_library_dtype(name, input.dtype());
  require_same_device(name, input, target);
  HEDDLE_REQUIRE(is_integer(target.dtype()) && joined(target.shape(), {shape.back()}) == shape,
                 "{}: the target is {} of shape {}, and must be an integer for each row of {}",
                 name, target.dtype(), to_string(target.shape()), to_string(input.shape()));
  HEDDLE_REQUIRE(weight.quantized || weight.dense.dtype() == input.dtype(),
                 "{}: the input holds {} and the weight {}; convert one with `to`", name,
                 input.dtype(), weight.dense.dtype());
  HEDDLE_REQUIRE(
      options.reduction == LossReduction::mean || options.reduction == LossReduction::sum,
      "{}: the reduction must be the mean or the sum", name);
  HEDDLE_REQUIRE(options.chunk_rows.value_or(1) > 0, "{}: a chunk cannot have {} rows", name,
                 options.chunk_rows.value_or(1));
  const Composition call(name,
                         {input, weight.dense, options.bias, thin.up, thin.down, thin.reduced});
  const Tensor x = as_rows(name, "the input", input, 1);
  thin.reduced = thin.down.defined()
                     ? run_linear(x, {std::exchange(thin.down, {}).to(x.dtype())}, {})
                     : as_rows(name, "the reduced input", thin.reduced, 1);
  const Tensor classes = target.reshape({x.size(0)}).to(DType::i64);
  const Tensor total = summed_loss(x, weight.matrix(x.dtype()), classes, options);
  if (options.reduction == LossReduction::sum) return call.result(total);
  // As in PyTorch, the mean of nothing is NaN, and its gradients are zeros.
  const Tensor count = sum(classes != options.ignore_index);
  return call.result(where(count > 0, total / clamp_min(count, 1), NAN));
}

}  // namespace

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& target,
                            const LinearLoss& options) {
  return linear_loss(autocast(kLinearLoss, x), {autocast(kLinearLoss, weight)}, target, options);
}

Tensor linear_cross_entropy(const Tensor& x, const QuantizedWeight& weight, const Tensor& target,
                            const LinearLoss& options) {
  return linear_loss(autocast(kLinearLoss, x), {.quantized = weight}, target, options);
}

}  // namespace heddle
