// All of `blas::Fusion` as one operator.
#include "tensor/operators/fused_linear.h"

#include <heddle/blas.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/gemm_record.h"
#include "tensor/operators/library.h"
#include "tensor/operators/matmul.h"
#include "tensor/operators/quantized.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

/// The columns that go to the cache.
std::int64_t cached_columns(const Tensor& cache, std::int64_t columns) {
  if (!cache.defined()) return 0;
  HEDDLE_REQUIRE(cache.dim() == 4 && element_count({cache.size(1), cache.size(3)}) <= columns,
                 "fused_linear: a cache of shape {} is not [pages, heads, page size, head size] "
                 "with heads that fit in {} columns",
                 to_string(cache.shape()), columns);
  return cache.size(1) * cache.size(3);
}

/// The factors [..., R] and [R, N] of the low-rank product, in the input's dtype.
std::array<Tensor, 2> low_rank_factors(const Tensor& x, const LinearFusion& fusion) {
  const LowRank& thin = fusion.low_rank;
  if (!thin.up.defined()) return {};
  const Tensor up = thin.up.to(x.dtype()).t();
  if (thin.reduced.defined()) return {thin.reduced.to(x.dtype()), up};
  return {run_linear(x, {thin.down.to(x.dtype())}, {fusion.norm_weight, fusion.norm_epsilon}), up};
}

}  // namespace

Shape LinearWeight::product_shape(const char* name, const Tensor& x, const LowRank& thin) const {
  Shape shape = quantized ? linear_shape(name, x, *quantized) : linear_shape(name, x, dense);
  const int seconds = (thin.down.defined() ? 1 : 0) + (thin.reduced.defined() ? 1 : 0);
  HEDDLE_REQUIRE(seconds == (thin.up.defined() ? 1 : 0),
                 "{}: a low-rank product is `up` with either `down` or `reduced`", name);
  if (seconds == 0) return shape;
  HEDDLE_REQUIRE(thin.up.dim() == 2 && thin.up.size(0) == columns(),
                 "{}: `up` has the shape {}, and must have [{}, any]", name,
                 to_string(thin.up.shape()), columns());
  const Tensor& second = thin.down.defined() ? thin.down : thin.reduced;
  const Shape expected = thin.down.defined()
                             ? Shape{thin.up.size(1), x.size(-1)}
                             : joined(leading_shape(name, "the input", x, 1), {thin.up.size(1)});
  HEDDLE_REQUIRE(second.shape() == expected, "{}: `{}` has the shape {}, and must have {}", name,
                 thin.down.defined() ? "down" : "reduced", to_string(second.shape()),
                 to_string(expected));
  for (const Tensor& factor : {thin.up, second}) require_library_dtype(name, factor.dtype());
  return shape;
}

Tensor tensors::run_linear(const Tensor& x, const LinearWeight& weight, const LinearFusion& fusion,
                           const Tensor& halves) {
  const char* name = "fused_linear";
  const LowRank& thin = fusion.low_rank;
  Shape shape = weight.product_shape(name, x, thin);
  const LinearHeads& heads = fusion.heads;
  shape.back() =
      (shape.back() - cached_columns(heads.cache, shape.back())) / (fusion.swiglu ? 2 : 1);
  HEDDLE_REQUIRE(!fusion.residual.defined() || fusion.residual.shape() == shape,
                 "fused_linear: the residual has the shape {}, and must have {}",
                 to_string(fusion.residual.shape()), to_string(shape));
  const std::array<TensorOrScalar, 8> inputs{x,           weight.dense,    fusion.norm_weight,
                                             fusion.bias, fusion.residual, thin.up,
                                             thin.down,   thin.reduced};
  if (would_record(inputs) || would_record({heads.angles, heads.cache}))
    return record_linear(x, weight, fusion);
  Primitive call(name, inputs);
  const auto [reduced, up] = low_rank_factors(x, fusion);
  if (heads.cache.defined()) call.will_write(heads.cache);
  Tensor out = make_result(queue_of(x), fusion.dtype.value_or(x.dtype()), shape);
  const std::optional<QuantizedWeight>& quantized = weight.quantized;
  const auto format = quantized ? std::optional(quantized->format()) : std::nullopt;
  const auto launch = [format, epsilon = fusion.norm_epsilon, swiglu = fusion.swiglu,
                       rotated = heads.rotated, options = product_options()](
                          const Stream& stream, Views writes, Views reads) {
    const blas::Fusion fused{.norm_weight = reads[2],
                             .norm_epsilon = epsilon,
                             .low_rank = {reads[9], reads[10]},
                             .bias = reads[3],
                             .swiglu = swiglu,
                             .halves = writes[2],
                             .heads = {reads[4], rotated, writes[1], reads[5]},
                             .residual = reads[6]};
    if (!format) return blas::gemm(stream, writes[0], reads[0], reads[1], fused, options);
    blas::gemm_quantized(stream, writes[0], reads[0], {*format, reads[1], reads[7], reads[8]},
                         fused, options);
  };
  run_library(
      name, {as_rows(name, "the result", out, 1), heads.cache, halves},
      {as_rows(name, "the input", x, 1), quantized ? quantized->codes() : weight.dense.t(),
       fusion.norm_weight, fusion.bias, as_rows(name, "the angles", heads.angles, 1),
       as_rows(name, "the slots", heads.slots, 0),
       as_rows(name, "the residual", fusion.residual, 1),
       quantized ? quantized->scales() : Tensor(), quantized ? quantized->zeros() : Tensor(),
       as_rows(name, "the reduced input", reduced, 1), up},
      launch);
  if (heads.cache.defined()) ++region_of(heads.cache).storage->version;
  return call.result(out);
}

Tensor fused_linear(const Tensor& x, const Tensor& weight, const LinearFusion& fusion) {
  return run_linear(autocast("fused_linear", x), {autocast("fused_linear", weight)}, fusion);
}

Tensor fused_linear(const Tensor& x, const QuantizedWeight& weight, const LinearFusion& fusion) {
  return run_linear(autocast("fused_linear", x), {.quantized = weight}, fusion);
}

}  // namespace heddle
