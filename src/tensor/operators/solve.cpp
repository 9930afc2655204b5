// Triangular solves.
#include <heddle/blas.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/library.h"
#include "tensor/operators/matmul.h"
#include "tensor/queue.h"

namespace heddle::linalg {

using namespace tensors;

namespace {

constexpr const char* kSolve = "solve_triangular";

Tensor solve_from_left(const Tensor& a, const Tensor& b, const blas::Triangle& triangle) {
  Primitive call(kSolve, {a, b});
  call.save(a);
  if (call.wants(0)) call.save_result();
  const Shape batch =
      broadcast_shapes(kSolve, leading_shape(kSolve, "a", a, 2), leading_shape(kSolve, "b", b, 2));
  const Shape matrices = joined(batch, {-1, -1});
  const Tensor x = make_result(queue_of(b), b.dtype(), joined(batch, {b.size(-2), b.size(-1)}));
  x.copy_(b);
  run_library(kSolve, {x}, {a.expand(matrices), x},
              [triangle](const Stream& stream, Views writes, Views reads) {
                blas::trsm(stream, writes[0], reads[0], triangle);
              });
  return call.result(x, [triangle](const Backward& back) {
    const auto& [upper, unit] = triangle;
    Gradients gradients(2);
    gradients[1] = solve_from_left(back.saved(0).transpose(-2, -1), back.grad(), {!upper, unit});
    if (!back.wants(0)) return gradients;
    const Tensor whole = -multiply(kSolve, gradients[1], back.result().transpose(-2, -1));
    gradients[0] = upper ? triu(whole, unit ? 1 : 0) : tril(whole, unit ? -1 : 0);
    return gradients;
  });
}

}  // namespace

Tensor solve_triangular(const Tensor& given_a, const Tensor& given_b, const Triangle& triangle) {
  const Tensor a = autocast(kSolve, given_a);
  const Tensor b = autocast(kSolve, given_b);
  require_factors(kSolve, a, b);
  if (a.dtype() != DType::f32 && a.dtype() != DType::f64)
    fail<UnsupportedError>("{}: it takes f32 and f64, not {}; convert with `to`", kSolve,
                           a.dtype());
  HEDDLE_REQUIRE(a.dim() >= 2 && b.dim() >= 2 && a.size(-1) == a.size(-2) &&
                     a.size(-1) == b.size(triangle.left ? -2 : -1),
                 "{}: the shapes {} and {} are not [..., N, N] and [..., {}]", kSolve,
                 to_string(a.shape()), to_string(b.shape()), triangle.left ? "N, K" : "K, N");
  if (triangle.left) return solve_from_left(a, b, {triangle.upper, triangle.unitriangular});
  return solve_from_left(a.transpose(-2, -1), b.transpose(-2, -1),
                         {!triangle.upper, triangle.unitriangular})
      .transpose(-2, -1);
}

}  // namespace heddle::linalg
