// The backward pass of a sublayer's write does not mix the streams' gradient. It hands that on
// unchanged, as the gradient of a carrier that has no memory, to the backward pass of the read. So
// the streams' whole gradient is one kernel's result, and is never summed from two.
#include "libs/dnn/hyper/hyper.h"

#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/libraries/hyper.h"
#include "tensor/operators/library.h"

namespace heddle {

using namespace tensors;

namespace {

/// f32 [T, pieces, M].
Tensor project_streams(const Tensor& streams, const Tensor& projection) {
  constexpr std::int64_t kFewRows = 8;
  const Tensor rows = streams.flatten(1);
  const DType dtype = rows.dtype();
  if (dtype == DType::f32 || dtype == projection.dtype() || rows.size(0) <= kFewRows)
    return fused_linear(rows, projection, {.dtype = DType::f32}).unsqueeze(1);
  // As two narrow pieces, wide weights keep their precision on tensor cores.
  const Tensor high = projection.to(dtype);
  const Tensor pieces = cat({high, (projection - high).to(dtype)});
  return fused_linear(rows, pieces, {.dtype = DType::f32}).unflatten(1, {2, -1});
}

/// From the products, the factors, the bias and the scales.
dnn::hyper::Logits logits_of(Views four, std::int64_t streams, const HyperOptions& options) {
  return {four[0],
          four[1],
          four[2],
          four[3],
          static_cast<int>(streams),
          static_cast<int>(options.rounds),
          static_cast<float>(options.epsilon)};
}

/// [T, from, to].
Tensor matrix_among(const Tensor& gates, std::int64_t streams) {
  return gates.narrow(1, 2 * streams, streams * streams).unflatten(1, {streams, streams});
}

/// The gradient of the gates [T, M], for those of the input, the writing gates and the carrier.
Tensor gate_gradient(const Tensor& x, const Tensor& gates, const std::array<Tensor, 3>& given) {
  const std::int64_t n = x.size(1);
  const Tensor all = zeros_like(gates);
  if (given[1].defined()) all.narrow(1, n, n).copy_(given[1]);
  run_library("hyper_dots",
              {all.narrow(1, 0, n), given[2].defined() ? matrix_among(all, n) : Tensor()},
              {x, given[0], given[2]}, [](const Stream& stream, Views to, Views from) {
                dnn::hyper::find_dots(stream, {to[0], from[1], to[1], from[2]}, from[0]);
              });
  return all;
}

Gradients read_gradients(const Backward& back, bool mixes, const HyperOptions& options) {
  const char* name = "hyper_connection_backward";
  const Tensor x = back.saved(0);
  const HyperWeights weights{back.saved(1), back.saved(2), back.saved(3)};
  const Tensor gates = back.saved(6);
  const auto optional = [&](int output) {
    return mixes && back.has_grad(output) ? back.grad(output) : Tensor();
  };
  const std::array given{back.grad(0), optional(1), optional(2)};
  Primitive call(
      name, {x, weights.projection, weights.bias, weights.scales, given[0], given[1], given[2]});
  const std::int64_t rows = x.size(0);
  const std::int64_t n = x.size(1);
  const std::int64_t count = gates.size(1);
  // These are smaller than the streams' gradient by the gates' scales, and would underflow in f16.
  const DType dtype = x.dtype() == DType::f16 ? DType::f32 : x.dtype();
  const Tensor slopes = result_beside(x, dtype, {rows, count});
  const Tensor along = result_beside(x, DType::f32, {rows});
  const Tensor terms = result_beside(x, DType::f32, {rows, count + weights.scales.numel()});
  run_library(
      name, {slopes, along, terms},
      {back.saved(4), back.saved(5), weights.bias, weights.scales, gate_gradient(x, gates, given)},
      [options, n, elements = n * x.size(2)](const Stream& stream, Views to, Views from) {
        dnn::hyper::gates_backward(stream, {to[0], to[1], to[2]}, from[4],
                                   logits_of(from, n, options), elements);
      });
  const Tensor dx = result_beside(x, x.dtype(), x.shape());
  run_library(name, {dx},
              {given[0], gates.narrow(1, 0, n), given[2],
               given[2].defined() ? matrix_among(gates, n) : Tensor(), x, along,
               mm(slopes, weights.projection.to(dtype)).view(x.shape())},
              [](const Stream& stream, Views to, Views from) {
                dnn::hyper::mix(stream, to[0],
                                {from[0], from[1], from[2], from[3], from[4], from[5], from[6]});
              });
  const Tensor sums = sum(terms, {0});
  return call.results({dx, mm(slopes.t(), x.flatten(1).to(dtype), weights.projection.dtype()),
                       sums.narrow(0, 0, count), sums.slice(0, count)},
                      not_differentiable);
}

/// The input; and where it `mixes`, the writing gates and the carrier. It sets `gates`.
std::vector<Tensor> read_streams(const char* name, const Tensor& x, const HyperWeights& weights,
                                 const HyperOptions& options, bool mixes, Tensor& gates) {
  Primitive call(name, {x, weights.projection, weights.bias, weights.scales});
  const std::int64_t rows = x.size(0);
  const std::int64_t n = x.size(1);
  const Tensor products = project_streams(x, weights.projection);
  const Tensor input = result_beside(x, x.dtype(), {rows, x.size(2)});
  const Tensor factors = result_beside(x, DType::f32, {rows});
  if (mixes || call.is_recorded())
    gates = result_beside(x, DType::f32, {rows, weights.bias.numel()});
  run_library(
      name, {input, factors, gates}, {products, weights.bias, weights.scales, x},
      [options, n](const Stream& stream, Views to, Views from) {
        const auto logits = logits_of(std::array{from[0], to[1], from[1], from[2]}, n, options);
        dnn::hyper::read(stream, to[0], from[3], logits, static_cast<float>(options.norm_epsilon));
        if (to[2].defined()) dnn::hyper::find_gates(stream, to[2], logits);
      });
  for (const Tensor& kept :
       {x, weights.projection, weights.bias, weights.scales, products, factors, gates})
    call.save(kept);
  std::vector<Tensor> results{input};
  if (mixes) results.push_back(gates.narrow(1, n, n));
  if (mixes && call.is_recorded())
    results.push_back(zeros({}, {x.dtype(), x.device()}).expand(x.shape()));
  return call.results(results, [mixes, options](const Backward& back) {
    return read_gradients(back, mixes, options);
  });
}

Gradients write_gradients(const Backward& back) {
  const char* name = "hyper_connection_backward";
  const Tensor given = back.grad();
  const Tensor update = back.saved(0);
  const Tensor gates = back.saved(1);
  Primitive call(name, {given, update, gates});
  const Tensor to_update = result_beside(given, update.dtype(), update.shape());
  const Tensor to_gates = result_beside(given, DType::f32, gates.shape());
  run_library(name, {to_gates, to_update}, {given, update, gates},
              [](const Stream& stream, Views to, Views from) {
                dnn::hyper::find_dots(stream, {to[0], from[1], {}, {}, to[1], from[2]}, from[0]);
              });
  Gradients gradients = call.results({to_update, to_gates}, not_differentiable);
  gradients.push_back(given);
  return gradients;
}

/// The streams as [T, N, C].
Tensor checked_streams(const char* name, const Tensor& streams, const HyperWeights& weights,
                       const HyperOptions& options, bool mixes) {
  leading_shape(name, "the tensor of streams", streams, 2);
  const std::int64_t n = streams.size(-2);
  check_hyper(name, n, streams.size(-1), options);
  const std::int64_t gates = mixes ? (2 + n) * n : n;
  const auto require = [&](const char* part, const Tensor& tensor, const Shape& shape) {
    HEDDLE_REQUIRE(tensor.defined(), "{}: {} is missing", name, part);
    HEDDLE_REQUIRE(tensor.shape() == shape,
                   "{}: {} has the shape {}, and must have {} for streams of {}", name, part,
                   to_string(tensor.shape()), to_string(shape), to_string(streams.shape()));
    require_library_dtype(name, tensor.dtype());
  };
  require("the projection", weights.projection, {gates, n * streams.size(-1)});
  require("the bias", weights.bias, {gates});
  require("the tensor of scales", weights.scales, {mixes ? 3 : 1});
  require_library_dtype(name, streams.dtype());
  return as_rows(name, "the tensor of streams", streams, 2).contiguous();
}

Shape merged_shape(const Tensor& streams) {
  return joined({streams.shape().begin(), streams.shape().end() - 2}, {streams.size(-1)});
}

}  // namespace

void tensors::check_hyper(const char* name, std::int64_t streams, std::int64_t channels,
                          const HyperOptions& options) {
  HEDDLE_REQUIRE(streams >= 1 && streams <= dnn::hyper::kMostStreams,
                 "{}: there must be from 1 to {} streams, not {}", name, dnn::hyper::kMostStreams,
                 streams);
  HEDDLE_REQUIRE(channels >= 1 && channels <= 1 << 24,
                 "{}: a stream must have from 1 to 2^24 channels, not {}", name, channels);
  HEDDLE_REQUIRE(options.rounds >= 1 && options.rounds <= dnn::hyper::kMostRounds,
                 "{}: there must be from 1 to {} rounds, not {}", name, dnn::hyper::kMostRounds,
                 options.rounds);
  for (const double epsilon : {options.epsilon, options.norm_epsilon})
    HEDDLE_REQUIRE(epsilon >= 0 && epsilon <= 1, "{}: an epsilon must be from 0 to 1, not {}", name,
                   epsilon);
}

StreamMixing::StreamMixing(const Tensor& streams, const HyperWeights& weights,
                           const HyperOptions& options) {
  const char* name = "hyper_connection";
  const Tensor rows = checked_streams(name, streams, weights, options, true);
  streams_ = rows.detach().view(streams.shape());
  version_ = region_of(streams_).storage->version;
  const std::vector<Tensor> results = read_streams(name, rows, weights, options, true, gates_);
  input_ = results[0].view(merged_shape(streams));
  writing_gates_ = results[1];
  if (results.size() > 2) carrier_ = results[2];
}

Tensor StreamMixing::write(const Tensor& update) const {
  const char* name = "hyper_connection";
  HEDDLE_REQUIRE(update.defined(), "{}: the sublayer gave no tensor", name);
  HEDDLE_REQUIRE(update.shape() == input_.shape(),
                 "{}: the sublayer gave the shape {} for an input of {}", name,
                 to_string(update.shape()), to_string(input_.shape()));
  HEDDLE_REQUIRE(region_of(streams_).storage->version == version_,
                 "{}: the streams were written to in place after they were read", name);
  require_library_dtype(name, update.dtype());
  const Tensor rows = as_rows(name, "the update", update, 1);
  const Tensor x = as_rows(name, "the streams", streams_, 2);
  const auto mixed = [&] {
    Primitive call(name, {rows, writing_gates_, carrier_, x});
    call.save(rows);
    call.save(writing_gates_);
    const Tensor out = result_beside(x, x.dtype(), x.shape());
    run_library(name, {out},
                {rows, writing_gates_, x, matrix_among(gates_, x.size(1)).transpose(1, 2)},
                [](const Stream& stream, Views to, Views from) {
                  dnn::hyper::mix(stream, to[0], {from[0], from[1], from[2], from[3]});
                });
    return call.result(out, write_gradients);
  };
  return mixed().view(streams_.shape());
}

Tensor StreamMixing::matrix() const {
  const std::int64_t n = streams_.size(-2);
  Shape shape = streams_.shape();
  shape.back() = n;
  return matrix_among(gates_, n).transpose(1, 2).clone().reshape(shape);
}

Tensor merge_streams(const Tensor& streams, const HyperWeights& weights,
                     const HyperOptions& options) {
  const char* name = "merge_streams";
  const Tensor rows = checked_streams(name, streams, weights, options, false);
  Tensor gates;
  return read_streams(name, rows, weights, options, false, gates)[0].view(merged_shape(streams));
}

}  // namespace heddle
