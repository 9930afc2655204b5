#include "tensor/operators/matmul.h"

#include <heddle/blas.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/gemm_record.h"
#include "tensor/operators/library.h"
#include "tensor/promotion.h"
#include "tensor/queue.h"

namespace heddle::tensors {
namespace {

bool is_gemm_dtype(DType dtype) { return is_floating(dtype) && dtype != DType::f64; }

Shape batch_shape_of(const Tensor& matrices) {
  return {matrices.shape().begin(), matrices.shape().end() - 2};
}

/// The real matrix [..., 2K, 2N] that does to a row's interleaved parts what `b` does to the row.
Tensor as_real_operator(const Tensor& b) {
  const Tensor times_i = stack({-imag(b), real(b)}, -1);
  return stack({view_as_real(b), times_i}, -3).flatten(-2).flatten(-3, -2);
}

Tensor transposed(const Tensor& matrices) { return matrices.transpose(-2, -1); }

/// A product in the layout of the factor that it is the gradient of.
Tensor gradient_product(const char* name, const Tensor& a, const Tensor& b, bool column_major) {
  if (!column_major) return multiply(name, a, b);
  return transposed(multiply(name, transposed(b), transposed(a)));
}

/// A `bias` is one that `queue_gemm` takes.
Tensor multiply_matrices(const char* name, const Tensor& a, const Tensor& b, const Tensor& bias) {
  Primitive call(name, {a, b, bias});
  call.save(call.wants(1) ? a : Tensor());
  call.save(call.wants(0) ? b : Tensor());
  const Shape batch = broadcast_shapes(name, batch_shape_of(a), batch_shape_of(b));
  const Tensor out = make_result(queue_of(a), a.dtype(), joined(batch, {a.size(-2), b.size(-1)}));
  queue_product(name, out, a, b, bias);
  return call.result(out, [name, a_layout = is_column_major(a),
                           b_layout = is_column_major(b)](const Backward& back) {
    const auto adjoint = [&](int saved) { return transposed(conj(back.saved(saved))); };
    const Tensor grad = back.grad();
    Gradients gradients(3);
    if (back.wants(0)) gradients[0] = gradient_product(name, grad, adjoint(1), a_layout);
    if (back.wants(1)) gradients[1] = gradient_product(name, adjoint(0), grad, b_layout);
    if (back.wants(2)) gradients[2] = grad;
    return gradients;
  });
}

/// A row by a column. A reduction shares one long sum among threads, where a tile would not.
Tensor multiply_row_by_column(const Tensor& a, const Tensor& b) {
  const DType wide = computed_dtype(a.dtype());
  return sum(a.to(wide) * transposed(b).to(wide), {-1}, true).to(a.dtype());
}

/// For two or more axes each. A single matrix on the right takes all the rows in one product, so
/// its gradient is one product too.
Tensor multiply_batches(const char* name, const Tensor& a, const Tensor& b, const Tensor& bias) {
  const Shape batch = broadcast_shapes(name, batch_shape_of(a), batch_shape_of(b));
  const bool is_one_matrix = element_count(batch_shape_of(b)) == 1;
  if (is_one_matrix && !batch.empty()) {
    const Tensor matrix = b.dim() == 2 ? b : b.view({b.size(-2), b.size(-1)});
    return multiply_batches(name, a.flatten(0, -2), matrix, bias)
        .view(joined(batch, {a.size(-2), b.size(-1)}));
  }
  if (a.size(-2) == 1 && b.size(-1) == 1 && !bias.defined()) return multiply_row_by_column(a, b);
  return multiply_matrices(name, a, b, bias);
}

}  // namespace

void queue_product(const char* name, const Tensor& out, const Tensor& a, const Tensor& b,
                   const Tensor& bias) {
  if (out.numel() == 0) return;
  if (is_complex(out.dtype())) {
    return queue_product(name, view_as_real(out).flatten(-2), view_as_real(a).flatten(-2),
                         as_real_operator(b), bias);
  }
  if (out.dim() == 2 && is_gemm_dtype(a.dtype())) return queue_gemm(name, out, a, b, bias);
  const Shape batch = joined(batch_shape_of(out), {-1, -1});
  queue_of(out).submit(library_record(
      name, {out}, {a.expand(batch), b.expand(batch)},
      [options = product_options()](const Stream& stream, Views writes, Views reads) {
        blas::gemm(stream, writes[0], reads[0], reads[1], {}, options);
      }));
}

bool is_column_major(const Tensor& matrices) {
  return matrices.stride(-2) == 1 && matrices.stride(-1) != 1;
}

void require_factors(const char* name, const Tensor& a, const Tensor& b) {
  require_same_device(name, a, b);
  HEDDLE_REQUIRE(a.dtype() == b.dtype(), "{}: the tensors hold {} and {}; convert one with `to`",
                 name, a.dtype(), b.dtype());
  require_arithmetic(name, a.dtype());
  if (a.dtype() == DType::boolean)
    fail<UnsupportedError>("{}: it does not take bools; convert them with `to` first", name);
}

Shape linear_shape(const char* name, const Tensor& x, const Tensor& weight) {
  const Shape leading = leading_shape(name, "the input", x, 1);
  HEDDLE_REQUIRE(weight.dim() == 2 && weight.size(1) == x.size(-1),
                 "{}: an input of shape {} needs a weight of shape [any, {}], not {}", name,
                 to_string(x.shape()), x.size(-1), to_string(weight.shape()));
  return joined(leading, {weight.size(0)});
}

Tensor multiply(const char* name, const Tensor& a, const Tensor& b, const Tensor& bias) {
  const Composition call(name, {a, b, bias});
  HEDDLE_REQUIRE(a.dim() > 0 && b.dim() > 0,
                 "{}: cannot multiply {} by {}: each needs an axis; use mul for numbers", name,
                 to_string(a.shape()), to_string(b.shape()));
  require_factors(name, a, b);
  if (bias.defined()) require_factors(name, a, bias);
  const std::int64_t inner = b.size(b.dim() == 1 ? 0 : -2);
  HEDDLE_REQUIRE(a.size(-1) == inner,
                 "{}: cannot multiply {} by {}: the inner sizes {} and {} differ", name,
                 to_string(a.shape()), to_string(b.shape()), a.size(-1), inner);
  const bool fuses_bias = bias.defined() && is_gemm_dtype(a.dtype()) && b.dim() == 2 &&
                          bias.shape() == Shape{b.size(1)};
  Tensor out = multiply_batches(name, a.dim() == 1 ? a.unsqueeze(0) : a,
                                b.dim() == 1 ? b.unsqueeze(1) : b, fuses_bias ? bias : Tensor());
  if (a.dim() == 1) out = out.squeeze(-2);
  if (b.dim() == 1) out = out.squeeze(-1);
  if (bias.defined() && !fuses_bias) {
    broadcast_to(name, region_of(bias), out.shape());
    out = out + bias;
  }
  return call.result(out);
}

}  // namespace heddle::tensors
