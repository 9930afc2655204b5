#include "llm/parts/delta_net.h"

#include <heddle/dnn.h>

#include "base/fail.h"
#include "libs/decoding/decoding.h"
#include "nn/parameters.h"
#include "tensor/call.h"
#include "tensor/libraries/delta.h"
#include "tensor/operators/library.h"

namespace heddle::llm {

using tensors::Views;

namespace {

/// `libs::convolve_history` for whole sequences, as operators that have gradients.
Tensor convolve_within(const Tensor& x, const Tensor& weight, const Tensor& positions) {
  const std::vector<Tensor> taps = weight.to(DType::f32).unbind(1);
  const std::int64_t last = std::ssize(taps) - 1;
  const Tensor padded = pad(x, {0, 0, last, 0});
  Tensor total = x * taps.back();
  for (std::int64_t back = 1; back <= last; ++back) {
    const Tensor earlier = padded.narrow(0, last - back, x.size(0));
    total = total + where(positions.unsqueeze(1) >= back, earlier * taps[last - back], 0);
  }
  return silu(total).to(x.dtype());
}

}  // namespace

DeltaSettings::DeltaSettings(const Config& config)
    : heads(config.size("linear_num_value_heads", 32, 1024)),
      key_heads(config.size("linear_num_key_heads", 16)),
      key_size(config.size("linear_key_head_dim", 128, 256)),
      value_size(config.size("linear_value_head_dim", 128, 256)),
      taps(config.size("linear_conv_kernel_dim", 4, 16)),
      deals_output(config.flag(kDealtOutputKey, false)) {
  HEDDLE_REQUIRE(heads % key_heads == 0, "{}: {} linear heads cannot share {} key heads evenly",
                 config.path(), heads, key_heads);
  if (taps == 1) config.refuse("linear_conv_kernel_dim", "1", "2 to 16");
}

DeltaNet::DeltaNet(const DeltaSettings& s, std::int64_t width, float epsilon,
                   std::int64_t first_state, const nn::ModuleOptions& options)
    : s_(s),
      first_state_(first_state),
      convolution_(register_module("conv1d", nn::Module())),
      norm_(register_module("norm", nn::RMSNorm(s.value_size, epsilon, options))),
      output_(
          register_module("out_proj", nn::Linear(s.heads * s.value_size, width, false, options))),
      input_(*this, width,
             {{"in_proj_qkv", s.channels()},
              {"in_proj_z", s.heads * s.value_size},
              {"in_proj_b", s.heads},
              {"in_proj_a", s.heads}},
             false, options) {
  nn::add_parameter(*convolution_, "weight", Shape{s.channels(), 1, s.taps}, options,
                    nn::uniform_for(s.taps));
  // A decay is an exponential of these, so they stay in f32. A new layer's heads remember from
  // about one token to a thousand.
  nn::add_parameter(*this, "dt_bias", Shape{s.heads}, nn::in_f32(options),
                    [](const Tensor& bias) { bias.uniform_(-7, -2.3); });
  nn::add_parameter(*this, "A_log", Shape{s.heads}, nn::in_f32(options),
                    [](const Tensor& rate) { rate.uniform_(0, 2.7); });
}

Tensor DeltaNet::convolve(const Tensor& x, const Batch& batch) const {
  const Tensor weight = convolution_->get_tensor("weight").flatten(1);
  if (batch.cache == nullptr) return convolve_within(x, weight, batch.positions);
  Tensor out = tensors::result_beside(x, x.dtype(), x.shape());
  tensors::run_library(
      "convolve_history", {out, batch.cache->state(first_state_)},
      {x, weight, batch.sequences, batch.offsets, batch.initial_rows, batch.final_rows},
      [](const Stream& stream, Views to, Views from) {
        libs::convolve_history(stream, to[0], from[0], from[1],
                               {to[1], from[2], from[3], from[4], from[5]});
      });
  return out;
}

Tensor DeltaNet::recur(const Tensor& mixed, const Tensor& gates, const Batch& batch) const {
  const std::int64_t keyed = 2 * s_.key_heads * s_.key_size;
  const auto channels = mixed.split_with_sizes({keyed, s_.heads * s_.value_size}, 1);
  const auto unit = tensors::unit_length(channels[0].unflatten(1, {-1, s_.key_size})).chunk(2, 1);
  const Tensor values = channels[1].unflatten(1, {s_.heads, -1});
  const Tensor rates = sigmoid(gates.narrow(1, 0, s_.heads).to(DType::f32));
  const Tensor log_decays =
      -exp(get_tensor("A_log")) * softplus(gates.slice(1, s_.heads) + get_tensor("dt_bias"));
  if (batch.cache == nullptr) {
    return gated_delta(unit[0].unsqueeze(0), unit[1].unsqueeze(0), values.unsqueeze(0),
                       log_decays.unsqueeze(0), rates.unsqueeze(0), {.offsets = batch.offsets})
        .output.squeeze(0);
  }
  Tensor out = tensors::result_beside(values, values.dtype(), values.shape());
  tensors::run_library("gated_delta", {out, batch.cache->state(first_state_ + 1)},
                       {unit[0], unit[1], values, log_decays, rates, batch.offsets,
                        batch.initial_rows, batch.final_rows},
                       [](const Stream& stream, Views to, Views from) {
                         dnn::gated_delta(
                             stream, to[0], to[1], {from[0], from[1], from[2], from[3], from[4]},
                             {from[5], to[1], from[6], from[7], {}, /*validate=*/false});
                       });
  return out;
}

/// Written out, the two fuse into one kernel.
Tensor DeltaNet::normalize_and_gate(const Tensor& y, const Tensor& gate) const {
  const Tensor wide = y.to(DType::f32);
  const Tensor scale = rsqrt(mean(wide * wide, {-1}, true) + norm_->epsilon().value_or(0));
  return (wide * scale * norm_->weight() * silu(gate.to(DType::f32))).to(y.dtype());
}

Tensor DeltaNet::forward(const Tensor& x, const LinearFusion& norm, const Batch& batch,
                         const Tensor& residual) const {
  const auto parts = input_.forward(x, norm).split_with_sizes(
      {s_.channels(), s_.heads * s_.value_size, 2 * s_.heads}, 1);
  if (batch.cache != nullptr && tensors::would_record({parts[0], convolution_->get_tensor("weight"),
                                                       get_tensor("A_log"), get_tensor("dt_bias")}))
    fail<UnsupportedError>("gated_delta: a write to a cache has no gradient; turn gradients off");
  Tensor gated = normalize_and_gate(recur(convolve(parts[0], batch), parts[2], batch),
                                    parts[1].unflatten(1, {s_.heads, -1}));
  if (s_.deals_output) gated = gated.unflatten(1, {s_.key_heads, -1}).transpose(1, 2);
  return output_->forward(gated.flatten(1), {.residual = residual});
}

}  // namespace heddle::llm
