// The reductions of exponentials. Each subtracts the largest value first, works in f32 at the
// least, and narrows last.
#include <heddle/dnn/layers.h>
#include <heddle/tensor.h>

#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/library.h"
#include "tensor/operators/options.h"
#include "tensor/operators/reduce.h"
#include "tensor/promotion.h"

namespace heddle {

using namespace tensors;

namespace {

// Up to here a fused kernel keeps a row in registers, and takes in the calls before it too.
constexpr std::int64_t kLongestFusedRow = 16384;
// Past this the library's reads it twice, with one block.
constexpr std::int64_t kLongestClusterRow = 1 << 18;
// Below this, a launch that fusion saves counts for more.
constexpr std::int64_t kFewestLibraryElements = 1 << 20;

/// The library's kernel is quicker, as its exponentials are a GPU's own.
bool suits_library(const Tensor& x, int dim) {
  const Target& target = x.device().target();
  const bool is_last = dim == -1 || dim == x.dim() - 1 || x.is_contiguous();
  if (x.dim() == 0 || x.stride(dim) != 1 || !is_last || target.has(Feature::serial_blocks))
    return false;
  if (x.size(dim) > kLongestFusedRow)
    return x.size(dim) <= kLongestClusterRow && target.has(Feature::clusters);
  return x.numel() >= kFewestLibraryElements && region_of(x).storage->has_memory();
}

Tensor by_library(const char* name, void (*kernel)(const Stream&, const View&, const View&, int),
                  const Tensor& x, int dim) {
  Tensor out = result_beside(x, x.dtype(), x.shape());
  run_library(name, {out}, {x}, [=](const Stream& stream, Views writes, Views reads) {
    kernel(stream, writes[0], reads[0], dim);
  });
  return out;
}

Tensor less_largest(const Tensor& x, int dim) {
  return x.numel() == 0 ? widened(x) : widened(x) - amax(x, {dim}, /*keepdim=*/true);
}

Tensor total_along(const Tensor& x, int dim) { return sum(x, {dim}, /*keepdim=*/true); }

Tensor fused_softmax(const Tensor& x, int dim) {
  const Tensor weights = exp(less_largest(x, dim));
  return (weights * reciprocal(total_along(weights, dim))).to(x.dtype()).contiguous();
}

Tensor fused_log_softmax(const Tensor& x, int dim) {
  const Tensor shifted = less_largest(x, dim);
  return (shifted - log(total_along(exp(shifted), dim))).to(x.dtype()).contiguous();
}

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
  const Tensor out =
      suits_library(x, dim) ? by_library("softmax", dnn::softmax, x, dim) : fused_softmax(x, dim);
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
  const Tensor out = suits_library(x, dim) ? by_library("log_softmax", dnn::log_softmax, x, dim)
                                           : fused_log_softmax(x, dim);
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
