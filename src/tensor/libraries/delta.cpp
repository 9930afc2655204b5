#include "tensor/libraries/delta.h"

#include <heddle/dnn.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/library.h"

namespace heddle {

using namespace tensors;

namespace {

/// The five inputs with their tokens along one axis, the offsets, and the initial states.
using DeltaOperands = std::array<Tensor, 7>;

dnn::DeltaOptions with_views(dnn::DeltaOptions options, Views reads) {
  options.offsets = reads[5];
  options.initial_states = reads[6];
  return options;
}

Gradients delta_gradients(const Backward& back, const dnn::DeltaOptions& options) {
  const char* name = "gated_delta_backward";
  DeltaOperands in;
  for (int i = 0; i < std::ssize(in); ++i) in.at(i) = back.saved(i);
  const Tensor dy = back.grad(0);
  const Tensor final_gradient = back.has_grad(1) ? back.grad(1) : Tensor();
  Primitive call(name, {in[0], in[1], in[2], in[3], in[4], in[6], dy, final_gradient});
  std::vector<Tensor> out;
  for (const Tensor& input : {in[0], in[1], in[2], in[3], in[4], in[6]}) {
    if (input.defined()) out.push_back(result_beside(input, input.dtype(), input.shape()));
  }
  run_library(name, {out[0], out[1], out[2], out[3], out[4], in[6].defined() ? out[5] : Tensor()},
              {in[0], in[1], in[2], in[3], in[4], in[5], in[6], dy, final_gradient},
              [options](const Stream& stream, Views to, Views from) {
                dnn::gated_delta_backward(
                    stream, {to[0], to[1], to[2], to[3], to[4]}, to[5], from[7], from[8],
                    {from[0], from[1], from[2], from[3], from[4]}, with_views(options, from));
              });
  return call.results(out, not_differentiable);
}

std::vector<Tensor> run_delta(const DeltaOperands& in, const dnn::DeltaOptions& options) {
  const char* name = "gated_delta";
  Primitive call(name, {in[0], in[1], in[2], in[3], in[4], in[6]});
  for (const Tensor& operand : in) call.save(operand);
  const Tensor& values = in[2];
  const Tensor out = result_beside(values, values.dtype(), values.shape());
  const Tensor states = result_beside(
      values, DType::f32, {in[5].numel() - 1, values.size(1), in[1].size(2), values.size(2)});
  run_library(name, {out, states}, {in[0], in[1], in[2], in[3], in[4], in[5], in[6]},
              [options](const Stream& stream, Views to, Views from) {
                dnn::gated_delta(stream, to[0], to[1],
                                 {from[0], from[1], from[2], from[3], from[4]},
                                 with_views(options, from));
              });
  return call.results({out, states},
                      [options](const Backward& back) { return delta_gradients(back, options); });
}

}  // namespace

Tensor tensors::unit_length(const Tensor& x) {
  const Tensor wide = x.to(DType::f32);
  return wide * rsqrt(sum(wide * wide, {-1}, /*keepdim=*/true) + 1e-6);
}

DeltaResult gated_delta(const Tensor& query, const Tensor& key, const Tensor& value,
                        const Tensor& log_decay, const Tensor& rate, const DeltaOptions& options) {
  const char* name = "gated_delta";
  HEDDLE_REQUIRE(
      query.dim() == 4 && key.shape() == query.shape() && value.dim() == 4 &&
          value.size(0) == key.size(0) && value.size(1) == key.size(1) &&
          rate.shape() == leading_shape(name, "the value", value, 1) &&
          log_decay.shape() == rate.shape(),
      "{}: the shapes {}, {}, {}, {} and {} are not [B, T, G, K] twice, [B, T, H, V] and [B, T, H] "
      "twice",
      name, to_string(query.shape()), to_string(key.shape()), to_string(value.shape()),
      to_string(log_decay.shape()), to_string(rate.shape()));
  const bool is_packed = options.offsets.defined();
  HEDDLE_REQUIRE(!is_packed || (value.size(0) == 1 && options.offsets.numel() > 1),
                 "{}: offsets need a batch of one and two entries or more", name);
  std::vector<Tensor> cast = autocast(name, {query, key, value});
  for (const Tensor& each : {cast[0], cast[1], cast[2], log_decay, rate})
    require_library_dtype(name, each.dtype());
  const Composition call(name, {query, key, value, log_decay, rate, options.initial_state});
  for (int i = 0; i < 2 && options.normalize; ++i) cast[i] = unit_length(cast[i]);
  const Tensor& state = options.initial_state;
  const std::vector<Tensor> results = run_delta(
      {cast[0].flatten(0, 1), cast[1].flatten(0, 1), cast[2].flatten(0, 1), log_decay.flatten(0, 1),
       rate.flatten(0, 1),
       is_packed ? options.offsets
                 : arange(value.size(0) + 1, {DType::i32, value.device()}) * value.size(1),
       state.defined() ? state.to(DType::f32) : state},
      {.scale = options.scale, .validate = is_packed, .schedule = options.schedule});
  return {call.result(results[0].view(value.shape())), call.result(results[1])};
}

}  // namespace heddle
