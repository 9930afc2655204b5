// Two frozen layers with low-rank products, and SwiGLU between them, as one node of the tape.
// Apart, the widest tensors of a model would cross memory about twice as often.
#include <heddle/tensor.h>

#include "libs/blas/swiglu_backward.h"
#include "tensor/operators/fused_linear.h"
#include "tensor/operators/library.h"
#include "tensor/queue.h"

namespace heddle::tensors {
namespace {

constexpr const char* kMlp = "fused_linear";

/// It saves those before `kMlpResidual`, then the halves, the first bias and each `MlpLayer`.
enum MlpInput : std::uint8_t { kMlpInput, kFirstUp, kFirstDown, kNextUp, kNextDown, kMlpResidual };
enum MlpSaving : std::uint8_t { kSavedHalves = kMlpResidual, kSavedBias, kSavedLayers };

/// A layer as it ran, off the tape.
struct MlpLayer {
  static constexpr int kPlaces = 3 + SavedWeight::kPlaces;

  static MlpLayer round(const Tensor& x, const LinearWeight& weight, const LinearFusion& fusion) {
    const Tensor up = fusion.low_rank.up.to(x.dtype());
    const Tensor down = fusion.low_rank.down.to(x.dtype());
    return {weight, up, down, run_linear(x, {down}, {})};
  }

  SavedWeight save(Primitive& call, int first) const {
    const SavedWeight saved = SavedWeight::save(call, first, weight);
    for (const Tensor& tensor : {up, down, reduced}) call.save(tensor);
    return saved;
  }

  static MlpLayer restore(const Backward& back, const SavedWeight& saved) {
    const auto part = [&](int i) { return back.saved(saved.first + SavedWeight::kPlaces + i); };
    return {saved.restore(back), part(0), part(1), part(2)};
  }

  /// `thin` is the gradient of `reduced`.
  Tensor input_gradient(const Tensor& grad, const Tensor& thin) const {
    return run_linear(grad, {weight.matrix(grad.dtype()).t()},
                      {.low_rank = {.up = down.t(), .reduced = thin}});
  }

  LinearWeight weight;
  Tensor up;
  Tensor down;
  Tensor reduced;
};

/// Those of the two layers apart, which are on the tape themselves.
Gradients composed_mlp_gradients(const Backward& back, const MlpLayer& first,
                                 const MlpLayer& next) {
  std::vector<Tensor> given(kMlpResidual);
  for (int i = 0; i < kMlpResidual; ++i) given[i] = back.saved(i);
  return gradients_through(back, given, [&](const std::vector<Tensor>& in) {
    const Tensor h = run_linear(in[kMlpInput], first.weight,
                                {.low_rank = {in[kFirstUp], in[kFirstDown]},
                                 .bias = back.saved(kSavedBias),
                                 .swiglu = true});
    return run_linear(h, next.weight, {.low_rank = {in[kNextUp], in[kNextDown]}});
  });
}

Gradients fused_mlp_gradients(const Backward& back, const MlpLayer& first, const MlpLayer& next) {
  const Tensor grad = back.grad();
  const Tensor halves = back.saved(kSavedHalves);
  const Tensor next_thin = run_linear(grad, {next.up.t()}, {});
  Gradients gradients(kMlpResidual);
  gradients[kNextUp] = mm(grad.t(), next.reduced, DType::f32);
  gradients[kFirstUp] = result_beside(grad, DType::f32, first.up.shape());
  gradients[kNextDown] = result_beside(grad, DType::f32, next.down.shape());
  const Tensor wide = result_beside(grad, halves.dtype(), halves.shape());
  const Tensor thin = result_beside(grad, halves.dtype(), first.reduced.shape());
  run_library(kMlp, {wide, thin, gradients[kFirstUp], gradients[kNextDown]},
              {halves, next.input_gradient(grad, next_thin), first.up, first.reduced, next_thin},
              [](const Stream& stream, Views to, Views from) {
                blas::swiglu_backward(stream, {to[0], to[1], to[2], to[3]},
                                      {from[0], from[1], from[2], from[3], from[4]});
              });
  if (back.wants(kMlpInput)) gradients[kMlpInput] = first.input_gradient(wide, thin);
  gradients[kFirstDown] = mm(thin.t(), back.saved(kMlpInput), DType::f32);
  return gradients;
}

Tensor record_mlp(const Tensor& x, const LinearWeight& weight, const LinearFusion& fusion,
                  const LinearWeight& next_weight, const LinearFusion& next_fusion) {
  const LowRank& thin = fusion.low_rank;
  const LowRank& next_thin = next_fusion.low_rank;
  Primitive call(kMlp, {x, thin.up, thin.down, next_thin.up, next_thin.down, next_fusion.residual});
  call.save(x, Keeping::recomputed_to_free);
  for (const Tensor& tensor : {thin.up, thin.down, next_thin.up, next_thin.down}) call.save(tensor);
  const MlpLayer first = MlpLayer::round(x, weight, fusion);
  const Tensor halves = result_beside(x, x.dtype(), {x.size(0), weight.columns()});
  const Tensor h = run_linear(
      x, weight,
      {.low_rank = {.up = first.up, .reduced = first.reduced}, .bias = fusion.bias, .swiglu = true},
      halves);
  const MlpLayer next = MlpLayer::round(h, next_weight, next_fusion);
  call.save(halves);
  call.save(fusion.bias);
  const std::array saved{first.save(call, kSavedLayers),
                         next.save(call, kSavedLayers + MlpLayer::kPlaces)};
  const Tensor out = run_linear(h, next_weight,
                                {.low_rank = {.up = next.up, .reduced = next.reduced},
                                 .bias = next_fusion.bias,
                                 .residual = next_fusion.residual});
  return call.result(out, [saved](const Backward& back) {
    Gradients gradients = (is_grad_enabled() ? composed_mlp_gradients : fused_mlp_gradients)(
        back, MlpLayer::restore(back, saved[0]), MlpLayer::restore(back, saved[1]));
    gradients.push_back(back.grad());
    return gradients;
  });
}

/// Whether only its low-rank product is trained, and it keeps the dtype.
bool trains_low_rank_alone(DType dtype, const LinearWeight& weight, const LinearFusion& fusion) {
  return would_record({fusion.low_rank.up}) && would_record({fusion.low_rank.down}) &&
         !would_record({weight.dense, fusion.bias}) && fusion.dtype.value_or(dtype) == dtype &&
         (weight.quantized || weight.dense.dtype() == dtype);
}

}  // namespace

Tensor swiglu_mlp(const Tensor& input, const LinearWeight& given, const LinearFusion& fusion,
                  const LinearWeight& next_given, const LinearFusion& next_fusion) {
  const auto cast = [](const LinearWeight& own) {
    return own.quantized ? own : LinearWeight{autocast(kMlp, own.dense)};
  };
  Tensor x = autocast(kMlp, input);
  const LinearWeight weight = cast(given);
  const LinearWeight next_weight = cast(next_given);
  const bool fuses =
      x.dim() == 2 && trains_low_rank_alone(x.dtype(), weight, fusion) &&
      trains_low_rank_alone(x.dtype(), next_weight, next_fusion) &&
      blas::has_swiglu_backward(x.device().target(), x.dtype(), x.size(0), weight.columns() / 2,
                                fusion.low_rank.up.size(1), next_fusion.low_rank.up.size(1));
  if (!fuses) return run_linear(run_linear(x, weight, fusion), next_weight, next_fusion);
  const Composition call(
      kMlp, {x, fusion.norm_weight, weight.dense, fusion.bias, fusion.low_rank.up,
             fusion.low_rank.down, next_weight.dense, next_fusion.bias, next_fusion.low_rank.up,
             next_fusion.low_rank.down, next_fusion.residual});
  if (fusion.norm_weight.defined()) x = rms_norm(x, fusion.norm_weight, fusion.norm_epsilon);
  return call.result(record_mlp(x, weight, fusion, next_weight, next_fusion));
}

}  // namespace heddle::tensors
