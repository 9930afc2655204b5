// The operators on `blas::gemm`.
#include <heddle/blas.h>
#include <heddle/tensor/layers.h>
#include <heddle/tensor/products.h>

#include "base/fail.h"
#include "tensor/checks.h"
#include "tensor/operators/gemm_record.h"
#include "tensor/operators/library.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

void gemm_batches(const Stream& stream, const View& out, const View& a, const View& b) {
  if (out.rank() == 2) return blas::gemm(stream, out, a, b);
  for (std::int64_t i = 0; i < out.size(0); ++i)
    gemm_batches(stream, out.select(0, i), a.select(0, i), b.select(0, i));
}

/// `out = a * b`, for tensors with the same leading axes.
void multiply(const Tensor& out, const Tensor& a, const Tensor& b) {
  Record record =
      library_record("matmul", {out}, {a, b}, [](const Stream& stream, Views writes, Views reads) {
        gemm_batches(stream, writes[0], reads[0], reads[1]);
      });
  if (out.numel() > 0) queue_of(out).submit(std::move(record));
}

void require_same_dtype(const char* operation, const Tensor& a, const Tensor& b) {
  HEDDLE_REQUIRE(a.dtype() == b.dtype(), "{}: the tensors hold {} and {}; convert one with `to`",
                 operation, a.dtype(), b.dtype());
  require_library_dtype(operation, a.dtype());
}

/// The shape of `x * weight^T`.
Shape linear_shape(const char* operation, const Tensor& x, const Tensor& weight) {
  const Shape leading = leading_shape(operation, "the input", x, 1);
  HEDDLE_REQUIRE(weight.dim() == 2 && weight.size(1) == x.size(-1),
                 "{}: an input of shape {} needs a weight of shape [any, {}], not {}", operation,
                 to_string(x.shape()), x.size(-1), to_string(weight.shape()));
  return joined(leading, {weight.size(0)});
}

/// The columns that go to the cache.
std::int64_t cached_columns(const Tensor& cache, std::int64_t columns) {
  if (!cache.defined()) return 0;
  HEDDLE_REQUIRE(cache.dim() == 4 && element_count({cache.size(1), cache.size(3)}) <= columns,
                 "fused_linear: a cache of shape {} is not [pages, heads, page size, head size] "
                 "with heads that fit in {} columns",
                 to_string(cache.shape()), columns);
  return cache.size(1) * cache.size(3);
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  HEDDLE_REQUIRE(a.dim() > 0 && b.dim() > 0,
                 "matmul: cannot multiply {} by {}: each needs an axis; use mul for numbers",
                 to_string(a.shape()), to_string(b.shape()));
  require_same_dtype("matmul", a, b);
  const std::int64_t inner = b.size(b.dim() == 1 ? 0 : -2);
  HEDDLE_REQUIRE(a.size(-1) == inner,
                 "matmul: cannot multiply {} by {}: the inner sizes {} and {} differ",
                 to_string(a.shape()), to_string(b.shape()), a.size(-1), inner);
  if (b.dim() == 1) return matmul(a, b.unsqueeze(1)).squeeze(-1);
  if (a.dim() == 1) return matmul(a.unsqueeze(0), b).squeeze(-2);

  const Shape batches = broadcast_shapes("matmul", leading_shape("matmul", "a", a, 2),
                                         leading_shape("matmul", "b", b, 2));
  Tensor out = make_result(queue_of(a), a.dtype(), joined(batches, {a.size(-2), b.size(-1)}));
  if (b.dim() == 2) {
    queue_gemm("matmul", as_rows("matmul", "the result", out, 1), as_rows("matmul", "a", a, 1), b);
  } else {
    multiply(out, a.expand(joined(batches, {-1, -1})), b.expand(joined(batches, {-1, -1})));
  }
  return out;
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const char* name = "linear";
  const Shape shape = linear_shape(name, x, weight);
  require_same_dtype(name, x, weight);
  if (bias.defined()) {
    require_same_dtype(name, x, bias);
    HEDDLE_REQUIRE(bias.shape() == Shape{shape.back()},
                   "linear: the bias has the shape {}, and must have [{}]", to_string(bias.shape()),
                   shape.back());
  }
  Tensor out = make_result(queue_of(x), x.dtype(), shape);
  queue_gemm(name, as_rows(name, "the result", out, 1), as_rows(name, "the input", x, 1),
             weight.t(), bias);
  return out;
}

Tensor fused_linear(const Tensor& x, const Tensor& weight, const LinearFusion& fusion) {
  const char* name = "fused_linear";
  const LinearHeads& heads = fusion.heads;
  Shape shape = linear_shape(name, x, weight);
  shape.back() =
      (shape.back() - cached_columns(heads.cache, shape.back())) / (fusion.swiglu ? 2 : 1);
  HEDDLE_REQUIRE(!fusion.residual.defined() || fusion.residual.shape() == shape,
                 "fused_linear: the residual has the shape {}, and must have {}",
                 to_string(fusion.residual.shape()), to_string(shape));
  Tensor out = make_result(queue_of(x), fusion.dtype.value_or(x.dtype()), shape);
  const auto call = [epsilon = fusion.norm_epsilon, swiglu = fusion.swiglu,
                     rotated = heads.rotated](const Stream& stream, Views writes, Views reads) {
    blas::gemm(stream, writes[0], reads[0], reads[1],
               {.norm_weight = reads[2],
                .norm_epsilon = epsilon,
                .bias = reads[3],
                .swiglu = swiglu,
                .heads = {reads[4], rotated, writes[1], reads[5]},
                .residual = reads[6]});
  };
  queue_of(out).run(library_record(
      name, {as_rows(name, "the result", out, 1), heads.cache},
      {as_rows(name, "the input", x, 1), weight.t(), fusion.norm_weight, fusion.bias,
       as_rows(name, "the angles", heads.angles, 1), as_rows(name, "the slots", heads.slots, 0),
       as_rows(name, "the residual", fusion.residual, 1)},
      call));
  if (heads.cache.defined()) ++region_of(heads.cache).storage->version;
  return out;
}

}  // namespace heddle
