// `fused_linear` on the tape: a norm, one product with all that it adds, and SwiGLU.
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/fused_linear.h"
#include "tensor/operators/library.h"
#include "tensor/operators/matmul.h"

namespace heddle::tensors {
namespace {

/// The product's inputs. It saves those up to `kReduced`, and then what follows here.
enum ProductInput : std::uint8_t { kInput, kUp, kDown, kReduced, kWeight, kBias, kResidual };
enum ProductSaving : std::uint8_t { kRoundedUp = kReduced + 1, kRoundedDown, kSavedWeight };

struct ProductDerivative {
  DType factors;
  SavedWeight weight;
  bool has_down;
  bool is_column_major;

  /// `up` or `down` in the factors' dtype. What the forward pass rounded is not on the tape.
  Tensor factor(const Backward& back, int given, int rounded) const {
    return is_grad_enabled() ? back.saved(given).to(factors) : back.saved(rounded);
  }

  Gradients operator()(const Backward& back) const {
    Gradients gradients(kResidual + 1);
    for (const int added : {kBias, kResidual}) {
      if (back.wants(added)) gradients[added] = back.grad();
    }
    const Tensor grad = back.grad().to(factors);
    const Tensor down = has_down ? factor(back, kDown, kRoundedDown) : Tensor();
    const bool passes_down = has_down && back.wants(kInput);
    Tensor thin;
    if (passes_down || back.wants(kDown) || back.wants(kReduced))
      thin = run_linear(grad, {factor(back, kUp, kRoundedUp).t()}, {});
    if (back.wants(kReduced)) gradients[kReduced] = thin;
    if (back.wants(kInput)) {
      const LowRank low_rank = passes_down ? LowRank{.up = down.t(), .reduced = thin} : LowRank();
      gradients[kInput] =
          run_linear(grad, {weight.restore(back).matrix(factors).t()}, {.low_rank = low_rank});
    }
    // These wait in the queue, so an input that is made again shares a pass with its own gradient.
    const Tensor x = back.saved(kInput);
    if (back.wants(kWeight))
      gradients[kWeight] = is_column_major ? mm(x.t(), grad).t() : mm(grad.t(), x);
    if (back.wants(kUp)) {
      // What the forward pass made of `down` has no place on the tape.
      const Tensor reduced = has_down && is_grad_enabled() ? run_linear(x, {down}, {})
                                                           : back.saved(kReduced).to(factors);
      gradients[kUp] = mm(grad.t(), reduced, DType::f32);
    }
    if (back.wants(kDown)) gradients[kDown] = mm(thin.t(), x, DType::f32);
    return gradients;
  }
};

/// For a matrix `x` of the weights' dtype, and a fusion that only adds.
Tensor record_product(const Tensor& x, const LinearWeight& weight, LinearFusion fusion) {
  LowRank& thin = fusion.low_rank;
  Primitive call("fused_linear",
                 {x, thin.up, thin.down, thin.reduced, weight.dense, fusion.bias, fusion.residual});
  const bool has_down = thin.down.defined();
  const bool needs_input =
      call.wants(kWeight) || call.wants(kDown) || (has_down && call.wants(kUp));
  // A norm's or an activation's result is cheap to make again, and half of a layer's memory.
  call.save(needs_input ? x : Tensor(), Keeping::recomputed_to_free);
  call.save(thin.up);
  call.save(thin.down);
  const Tensor down = has_down ? std::exchange(thin.down, {}).to(x.dtype()) : Tensor();
  if (thin.up.defined()) thin.up = thin.up.to(x.dtype());
  if (has_down) thin.reduced = run_linear(x, {down}, {});
  call.save(call.wants(kUp) ? thin.reduced : Tensor());
  call.save(thin.up);
  call.save(down);
  const SavedWeight saved =
      SavedWeight::save(call, kSavedWeight, call.wants(kInput) ? weight : LinearWeight());
  return call.result(run_linear(x, weight, fusion),
                     ProductDerivative{x.dtype(), saved, has_down,
                                       !weight.quantized && is_column_major(weight.dense)});
}

}  // namespace

SavedWeight SavedWeight::save(Primitive& call, int first, const LinearWeight& weight) {
  const std::optional<QuantizedWeight>& quantized = weight.quantized;
  call.save(quantized ? quantized->codes() : weight.dense);
  call.save(quantized ? quantized->scales() : Tensor());
  call.save(quantized ? quantized->zeros() : Tensor());
  return {first, quantized ? std::optional(quantized->format()) : std::nullopt};
}

LinearWeight SavedWeight::restore(const Backward& back) const {
  const auto part = [&](int i) { return back.saved(first + i); };
  if (!format) return {part(0)};
  return {.quantized = QuantizedWeight(*format, part(0), part(1), part(2))};
}

Tensor record_linear(const Tensor& input, const LinearWeight& given, const LinearFusion& fusion) {
  const char* name = "fused_linear";
  const LinearHeads& heads = fusion.heads;
  if (heads.angles.defined() || heads.cache.defined() || heads.slots.defined()) {
    fail<UnsupportedError>(
        "fused_linear: a write to a cache has no gradient; turn gradients off, or use linear and "
        "rotate");
  }
  const std::int64_t columns = given.columns();
  HEDDLE_REQUIRE(!fusion.swiglu || columns % 2 == 0, "fused_linear: swiglu cannot halve {} columns",
                 columns);
  const LowRank& thin = fusion.low_rank;
  const Composition call(name, {input, given.dense, fusion.norm_weight, fusion.bias,
                                fusion.residual, thin.up, thin.down, thin.reduced});
  const DType result = fusion.dtype.value_or(input.dtype());
  const DType stored = given.quantized ? input.dtype() : given.dense.dtype();
  for (const DType dtype : {input.dtype(), stored, result}) require_library_dtype(name, dtype);
  const auto rows = [&](const Tensor& tensor) { return as_rows(name, "an operand", tensor, 1); };
  Tensor x = rows(input);
  LinearWeight weight = given;
  if (stored != x.dtype()) {
    x = x.to(DType::f32);
    weight.dense = weight.dense.to(DType::f32);
  }
  if (fusion.norm_weight.defined()) x = rms_norm(x, fusion.norm_weight, fusion.norm_epsilon);
  LinearFusion added{.low_rank = {thin.up, thin.down, rows(thin.reduced)}, .bias = fusion.bias};
  added.dtype = fusion.swiglu && result != x.dtype() ? DType::f32 : result;
  if (!fusion.swiglu) added.residual = rows(fusion.residual);
  Tensor y = record_product(x, weight, added);
  if (fusion.swiglu) {
    const std::vector<Tensor> halves = y.split_with_sizes({columns / 2, columns / 2}, 1);
    y = silu(halves[0]) * halves[1];
    if (fusion.residual.defined()) y = y + rows(fusion.residual);
    y = y.to(result);
  }
  if (input.dim() != 2) y = y.view(joined(leading_shape(name, "the input", input, 1), {y.size(1)}));
  return call.result(y);
}

}  // namespace heddle::tensors
