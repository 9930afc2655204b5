// All of `blas::Fusion` as one operator, and the same steps as ordinary ones for the tape.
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

/// The weights are `dense` or `quantized`.
struct LinearWeight {
  Tensor dense;
  const QuantizedWeight* quantized = nullptr;

  std::int64_t columns() const { return (quantized ? quantized->codes() : dense).size(0); }
};

Tensor compose_linear(const Tensor& x, const LinearWeight& weight, const LinearFusion& fusion) {
  const char* name = "fused_linear";
  const LinearHeads& heads = fusion.heads;
  if (heads.angles.defined() || heads.cache.defined() || heads.slots.defined()) {
    fail<UnsupportedError>(
        "fused_linear: a write to a cache has no gradient; turn gradients off, or use linear and "
        "rotate");
  }
  const std::int64_t columns = weight.columns();
  HEDDLE_REQUIRE(!fusion.swiglu || columns % 2 == 0, "fused_linear: swiglu cannot halve {} columns",
                 columns);
  HEDDLE_REQUIRE(!fusion.bias.defined() || fusion.bias.shape() == Shape{columns},
                 "fused_linear: the bias has the shape {}, and must have [{}]",
                 to_string(fusion.bias.shape()), columns);
  const Composition call(name, {x, weight.dense, fusion.norm_weight, fusion.bias, fusion.residual});
  const DType result = fusion.dtype.value_or(x.dtype());
  const DType stored = weight.quantized ? x.dtype() : weight.dense.dtype();
  for (const DType dtype : {x.dtype(), stored, result}) require_library_dtype(name, dtype);
  const DType factors = x.dtype() == result && stored == result ? result : DType::f32;
  Tensor y = x.to(factors);
  if (fusion.norm_weight.defined()) y = rms_norm(y, fusion.norm_weight, fusion.norm_epsilon);
  y = weight.quantized ? quantized_linear(y, *weight.quantized)
                       : multiply(name, y, weight.dense.to(factors).t());
  y = y.to(DType::f32);
  if (fusion.bias.defined()) y = y + fusion.bias;
  if (fusion.swiglu)
    y = silu(y.narrow(-1, 0, columns / 2)) * y.narrow(-1, columns / 2, columns / 2);
  if (fusion.residual.defined()) y = y + fusion.residual;
  return call.result(y.to(result));
}

/// `shape` is that of the product.
Tensor run_linear(const Tensor& x, const LinearWeight& weight, Shape shape,
                  const LinearFusion& fusion) {
  const char* name = "fused_linear";
  const LinearHeads& heads = fusion.heads;
  shape.back() =
      (shape.back() - cached_columns(heads.cache, shape.back())) / (fusion.swiglu ? 2 : 1);
  HEDDLE_REQUIRE(!fusion.residual.defined() || fusion.residual.shape() == shape,
                 "fused_linear: the residual has the shape {}, and must have {}",
                 to_string(fusion.residual.shape()), to_string(shape));
  if (would_record({x, weight.dense, fusion.norm_weight, fusion.bias, fusion.residual, heads.angles,
                    heads.cache}))
    return compose_linear(x, weight, fusion);
  Primitive call(name, {x, weight.dense, fusion.norm_weight, fusion.bias, fusion.residual});
  if (heads.cache.defined()) call.will_write(heads.cache);
  Tensor out = make_result(queue_of(x), fusion.dtype.value_or(x.dtype()), shape);
  const QuantizedWeight* quantized = weight.quantized;
  const auto format = quantized ? std::optional(quantized->format()) : std::nullopt;
  const auto launch = [format, epsilon = fusion.norm_epsilon, swiglu = fusion.swiglu,
                       rotated = heads.rotated, options = product_options()](
                          const Stream& stream, Views writes, Views reads) {
    const blas::Fusion fused{.norm_weight = reads[2],
                             .norm_epsilon = epsilon,
                             .bias = reads[3],
                             .swiglu = swiglu,
                             .heads = {reads[4], rotated, writes[1], reads[5]},
                             .residual = reads[6]};
    if (!format) return blas::gemm(stream, writes[0], reads[0], reads[1], fused, options);
    blas::gemm_quantized(stream, writes[0], reads[0], {*format, reads[1], reads[7], reads[8]},
                         fused, options);
  };
  run_library(
      name, {as_rows(name, "the result", out, 1), heads.cache},
      {as_rows(name, "the input", x, 1), quantized ? quantized->codes() : weight.dense.t(),
       fusion.norm_weight, fusion.bias, as_rows(name, "the angles", heads.angles, 1),
       as_rows(name, "the slots", heads.slots, 0),
       as_rows(name, "the residual", fusion.residual, 1),
       quantized ? quantized->scales() : Tensor(), quantized ? quantized->zeros() : Tensor()},
      launch);
  if (heads.cache.defined()) ++region_of(heads.cache).storage->version;
  return call.result(out);
}

}  // namespace

Tensor fused_linear(const Tensor& input, const Tensor& given_weight, const LinearFusion& fusion) {
  const char* name = "fused_linear";
  const Tensor x = autocast(name, input);
  const Tensor weight = autocast(name, given_weight);
  return run_linear(x, {weight}, linear_shape(name, x, weight), fusion);
}

Tensor fused_linear(const Tensor& input, const QuantizedWeight& weight,
                    const LinearFusion& fusion) {
  const char* name = "fused_linear";
  const Tensor x = autocast(name, input);
  return run_linear(x, {.quantized = &weight}, linear_shape(name, x, weight), fusion);
}

}  // namespace heddle
