// The reductions of exponentials. Each subtracts the largest value first, works in f32 at the
// least, and narrows last.
#include <heddle/tensor.h>

#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/reduce.h"
#include "tensor/promotion.h"

namespace heddle {

using namespace tensors;

namespace {

Tensor widened(const Tensor& x) { return x.to(accumulator_for(x.dtype())); }

Tensor less_largest(const Tensor& x, int dim) {
  return x.numel() == 0 ? widened(x) : widened(x) - amax(x, {dim}, /*keepdim=*/true);
}

Tensor total_along(const Tensor& x, int dim) { return sum(x, {dim}, /*keepdim=*/true); }

Tensor checked_for_softmax(const char* name, const Tensor& x, int dim) {
  require_floating(name, x);
  checked_axis(name, dim, x.dim());
  return autocast(name, x);
}

}  // namespace

Tensor softmax(const Tensor& input, int dim) {
  const Tensor x = checked_for_softmax("softmax", input, dim);
  Primitive call("softmax", {x});
  call.save_result();
  const Tensor weights = exp(less_largest(x, dim));
  const Tensor out = (weights * reciprocal(total_along(weights, dim))).to(x.dtype());
  return call.result(out, [dim](const Backward& back) -> Gradients {
    const Tensor grad = widened(back.grad());
    const Tensor y = widened(back.result());
    return {y * (grad - total_along(grad * y, dim))};
  });
}

Tensor log_softmax(const Tensor& input, int dim) {
  const Tensor x = checked_for_softmax("log_softmax", input, dim);
  Primitive call("log_softmax", {x});
  call.save_result();
  const Tensor shifted = less_largest(x, dim);
  const Tensor out = (shifted - log(total_along(exp(shifted), dim))).to(x.dtype());
  return call.result(out, [dim](const Backward& back) -> Gradients {
    const Tensor grad = widened(back.grad());
    return {grad - exp(widened(back.result())) * total_along(grad, dim)};
  });
}

Tensor logsumexp(const Tensor& input, const Dims& dims, bool keepdim) {
  const ReducedAxes axes("logsumexp", input, dims, keepdim);
  const Tensor x =
      is_continuous(input.dtype()) ? autocast("logsumexp", input) : input.to(DType::f32);
  Primitive call("logsumexp", {x});
  call.save(x, Keeping::recomputed_if_cheap);
  call.save_result();
  const Tensor wide = widened(x);
  Tensor out;
  if (axes.count() == 0) {
    out = log(sum(wide, dims, keepdim));
  } else {
    const Tensor largest = amax(real(wide), dims, /*keepdim=*/true);
    const Tensor shift = where(isinf(largest), 0, largest);
    out = axes.finished(log(sum(exp(wide - shift), dims, /*keepdim=*/true)) + shift);
  }
  return call.result(out.to(x.dtype()), [axes](const Backward& back) -> Gradients {
    const Tensor share = exp(widened(back.saved(0)) - axes.aligned(back.result()));
    return {axes.aligned(back.grad()) * conj(share)};
  });
}

}  // namespace heddle
