// Products whose result has another dtype than their factors.
#include <limits>

#include <heddle/blas.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "libs/blas/problem.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/library.h"
#include "tensor/operators/matmul.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

/// The shape of the product of two matrices, or of two batches of them.
Shape product_shape(const char* name, const Tensor& a, const Tensor& b, int rank) {
  HEDDLE_REQUIRE(a.dim() == rank && b.dim() == rank && a.size(-1) == b.size(-2) &&
                     (rank == 2 || a.size(0) == b.size(0)),
                 "{0}: the shapes {1} and {2} are not [{3}M, K] and [{3}K, N]", name,
                 to_string(a.shape()), to_string(b.shape()), rank == 2 ? "" : "B, ");
  Shape shape = a.shape();
  shape.back() = b.size(-1);
  return shape;
}

/// Whether a sum in `blas::gemm` could wrap at 32 bits, where `out` would hold it.
bool could_wrap(DType factors, std::int64_t depth, DType out) {
  if (!is_integer(factors) || size_of(factors) == 8 || (is_integer(out) && size_of(out) < 8))
    return false;
  const std::int64_t largest = factors == DType::i8 ? 128 * 128 : 255 * 255;
  return size_of(factors) > 1 || depth > std::numeric_limits<std::int32_t>::max() / largest;
}

Tensor multiply_into(const char* name, const Tensor& a, const Tensor& b, int rank, DType dtype) {
  const Shape shape = product_shape(name, a, b, rank);
  require_factors(name, a, b);
  if (dtype == a.dtype()) return multiply(name, a, b);
  blas::check_dtypes(name, a.dtype(), b.dtype(), dtype);
  if (could_wrap(a.dtype(), a.size(-1), dtype))
    return multiply_into(name, a.to(DType::i64), b.to(DType::i64), rank, dtype);
  Primitive call(name, {a, b});
  call.save(call.wants(1) ? a : Tensor());
  call.save(call.wants(0) ? b : Tensor());
  const Tensor out = make_result(queue_of(a), dtype, shape);
  queue_product(name, out, a, b);
  return call.result(out, [name, factors = a.dtype()](const Backward& back) {
    // A wider gradient may lie outside the range of f16.
    const DType dtype = factors == DType::f16 ? DType::f32 : factors;
    const Tensor grad = back.grad().to(dtype);
    const auto turned = [&](int i) { return back.saved(i).to(dtype).transpose(-2, -1); };
    Gradients gradients(2);
    if (back.wants(0)) gradients[0] = multiply(name, grad, turned(1)).to(factors);
    if (back.wants(1)) gradients[1] = multiply(name, turned(0), grad).to(factors);
    return gradients;
  });
}

/// One scale for each place along `axis` of a matrix of that shape.
Tensor scales_along(const char* argument, const Tensor& scale, Shape shape, int axis) {
  shape[1 - axis] = 1;
  HEDDLE_REQUIRE(scale.dtype() == DType::f32 && (scale.numel() == 1 || scale.shape() == shape),
                 "scaled_mm: {} is {} of shape {}, and must be f32 of one element or of shape {}",
                 argument, scale.dtype(), to_string(scale.shape()), to_string(shape));
  return scale.reshape({scale.numel()}).expand({shape[axis]});
}

}  // namespace

Tensor mm(const Tensor& a, const Tensor& b, DType out_dtype) {
  return multiply_into("mm", a, b, 2, out_dtype);
}

Tensor bmm(const Tensor& a, const Tensor& b, DType out_dtype) {
  return multiply_into("bmm", a, b, 3, out_dtype);
}

Tensor scaled_mm(const Tensor& a, const Tensor& b, const Tensor& scale_a, const Tensor& scale_b,
                 const Tensor& bias, DType out_dtype) {
  const char* name = "scaled_mm";
  const Shape shape = product_shape(name, a, b, 2);
  const auto is_fp8 = [](const Tensor& x) {
    return is_floating(x.dtype()) && size_of(x.dtype()) == 1;
  };
  HEDDLE_REQUIRE((is_fp8(a) && is_fp8(b)) || (a.dtype() == DType::i8 && b.dtype() == DType::i8),
                 "scaled_mm: the factors hold {} and {}, and must both hold fp8 or both i8",
                 a.dtype(), b.dtype());
  require_library_dtype(name, out_dtype);
  const Tensor rows = scales_along("scale_a", scale_a, shape, 0);
  const Tensor columns = scales_along("scale_b", scale_b, shape, 1);
  HEDDLE_REQUIRE(!bias.defined() || bias.shape() == Shape{shape[1]},
                 "scaled_mm: the bias has the shape {}, and must have [{}]",
                 to_string(bias.shape()), shape[1]);
  if (would_record({a, b, rows, columns, bias}) || could_wrap(a.dtype(), a.size(1), out_dtype)) {
    // bf16 holds every value of either factor.
    const Composition call(name, {a, b, rows, columns, bias});
    const Tensor scaled =
        mm(a.to(DType::bf16), b.to(DType::bf16), DType::f32) * rows.unsqueeze(1) * columns;
    return call.result((bias.defined() ? scaled + bias : scaled).to(out_dtype));
  }
  const Primitive call(name, {a, b, rows, columns, bias});
  const Tensor out = make_result(queue_of(a), out_dtype, shape);
  run_library(name, {out}, {a, b, rows, columns, bias},
              [](const Stream& stream, Views writes, Views reads) {
                blas::gemm(stream, writes[0], reads[0], reads[1],
                           {.row_scales = reads[2], .column_scales = reads[3], .bias = reads[4]});
              });
  return call.result(out);
}

}  // namespace heddle
