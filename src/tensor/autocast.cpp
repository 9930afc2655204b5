#include <heddle/tensor/autocast.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"

namespace heddle {
namespace tensors {
namespace {

enum class Precision : std::uint8_t {
  unchanged,
  lower,  ///< The autocast dtype.
  f32,
  widest,  ///< f32 if any operand has it.
};

struct AutocastRule {
  std::string_view operation;
  Precision on_gpu;
  Precision on_cpu = Precision::unchanged;
};

using enum Precision;

constexpr auto kAutocastRules = std::to_array<AutocastRule>({
    {"matmul", lower, lower},
    {"mm", lower, lower},
    {"bmm", lower, lower},
    {"addmm", lower, lower},
    {"linear", lower, lower},
    {"fused_linear", lower, lower},
    {"linear_cross_entropy", lower, lower},
    {"grouped_mm", lower, lower},
    {"quantized_linear", lower, lower},
    {"scaled_dot_product_attention", lower, lower},
    {"sparse_attention", lower, lower},
    {"select_entries", lower, lower},
    {"einsum", lower, lower},
    {"einsum_of_one", lower},  // On its CPU, PyTorch lowers only the products inside.
    {"mv", lower},
    {"convolution", lower, lower},
    {"conv_transpose", lower, lower},
    {"swiglu_experts", lower, lower},
    {"cumprod", f32},
    {"cumsum", f32},
    {"group_norm", f32},
    {"interpolate", f32},
    {"layer_norm", f32},
    {"binary_cross_entropy", f32, f32},
    {"binary_cross_entropy_with_logits", f32, f32},
    {"cross_entropy", f32, f32},
    {"fft", f32, f32},
    {"l1_loss", f32, f32},
    {"mse_loss", f32, f32},
    {"nll_loss", f32, f32},
    {"smooth_l1_loss", f32, f32},
    {"pool3d", unchanged, f32},
    {"rdiv", f32},  // A number over a tensor.
    {"acos", f32},
    {"asin", f32},
    {"cosh", f32},
    {"exp", f32},
    {"expm1", f32},
    {"log", f32},
    {"log10", f32},
    {"log1p", f32},
    {"log2", f32},
    {"log_softmax", f32},
    {"logsumexp", f32},
    {"norm", f32},
    {"pow", f32},
    {"prod", f32, f32},
    {"reciprocal", f32},
    {"rsqrt", f32},
    {"sinh", f32},
    {"softmax", f32},
    {"softplus", f32},
    {"sum", f32},
    {"tan", f32},
    {"addcdiv", widest},
    {"addcmul", widest},
    {"atan2", widest},
    {"dot", widest},
    {"index_put", widest},
    {"scatter_add", widest},
    {"tensordot", widest, lower},
    {"cat", unchanged, widest},
    {"index_copy", unchanged, widest},
    {"stack", unchanged, widest},
    {"polar", unchanged, f32},
    {"solve_triangular", f32, f32},
    {"reflection_pad1d", unchanged, f32},
    {"reflection_pad2d", unchanged, f32},
    {"replication_pad1d", unchanged, f32},
    {"replication_pad2d", unchanged, f32},
    {"replication_pad3d", unchanged, f32},
    {"view_as_complex", unchanged, f32},
});

bool is_eligible(const Tensor& tensor) {
  return tensor.defined() && is_floating(tensor.dtype()) && tensor.dtype() != DType::f64;
}

}  // namespace

std::vector<Tensor> autocast(const char* operation, std::vector<Tensor> tensors) {
  if (!modes().autocast) return tensors;
  const auto* rule =
      std::ranges::find(kAutocastRules, std::string_view(operation), &AutocastRule::operation);
  const auto first = std::ranges::find_if(tensors, is_eligible);
  if (rule == kAutocastRules.end() || first == tensors.end()) return tensors;
  const Device device = first->device();
  const std::optional<DType> narrow = autocast_dtype(device.target().backend);
  const Precision precision = is_host(device) ? rule->on_cpu : rule->on_gpu;
  if (!narrow || precision == unchanged) return tensors;

  const auto differs = [&](const Tensor& t) {
    return is_eligible(t) && t.dtype() != first->dtype();
  };
  if (precision == widest && std::ranges::none_of(tensors, differs)) return tensors;
  for (Tensor& tensor : tensors) {
    if (is_eligible(tensor)) tensor = tensor.to(precision == lower ? *narrow : DType::f32);
  }
  return tensors;
}

Tensor autocast(const char* operation, const Tensor& tensor) {
  return modes().autocast ? autocast(operation, std::vector{tensor})[0] : tensor;
}

}  // namespace tensors

Autocast::Autocast(std::optional<DType> dtype, std::string backend) {
  HEDDLE_REQUIRE(!dtype || dtype == DType::f16 || dtype == DType::bf16,
                 "autocast: the dtype is {}, and must be f16 or bf16", *dtype);
  auto& innermost = tensors::modes().autocast;
  state_ = std::make_shared<tensors::AutocastState>(
      tensors::AutocastState{dtype, std::move(backend), innermost});
  innermost = state_;
}

Autocast::~Autocast() {
  // Only the thread that made it has it.
  auto& innermost = tensors::modes().autocast;
  for (const auto* state = innermost.get(); state != nullptr; state = state->outer.get()) {
    if (state != state_.get()) continue;
    innermost = state_->outer;
    return;
  }
}

std::optional<DType> autocast_dtype(std::string_view backend) {
  const auto* state = tensors::modes().autocast.get();
  while (state != nullptr && !state->backend.empty() && state->backend != backend)
    state = state->outer.get();
  return state != nullptr ? state->dtype : std::nullopt;
}

}  // namespace heddle
