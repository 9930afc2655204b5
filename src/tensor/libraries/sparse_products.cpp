// The products of sparse tensors. The one with a dense matrix and the sampled one are each other's
// derivatives. A complex product is four real ones.
#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/libraries/sparse.h"
#include "tensor/operators/library.h"
#include "tensor/operators/matmul.h"
#include "tensor/operators/parts.h"
#include "tensor/operators/reduce.h"

namespace heddle::sparse {

using namespace tensors;

namespace {

Tensor by_parts(const Tensor& a, const Tensor& b,
                const std::function<Tensor(const Tensor&, const Tensor&)>& product) {
  if (!is_complex(a.dtype())) return product(a, b);
  return complex(product(real(a), real(b)) - product(imag(a), imag(b)),
                 product(real(a), imag(b)) + product(imag(a), real(b)));
}

void require_sparse_factors(const char* name, const Tensor& a, const Tensor& b) {
  require_factors(name, a, b);
  require_floating(name, a, /*or_complex=*/true);
}

Tensor sampled_product(const Pattern& pattern, const Tensor& a, const Tensor& b);

Tensor dense_product(const Pattern& pattern, bool transposed, const Tensor& values,
                     const Tensor& x) {
  Primitive call("sparse mm", {values, x});
  call.save(call.wants(1) ? values : Tensor());
  call.save(call.wants(0) ? x : Tensor());
  const Tensor y = result_beside(x, x.dtype(), {pattern.shape()[transposed ? 1 : 0], x.size(1)});
  run_library("sparse mm", {y}, {values, x}, [=](const Stream& stream, Views writes, Views reads) {
    spmm(stream, writes[0], {pattern, reads[0]}, reads[1], {}, transposed);
  });
  return call.result(y, [=](const Backward& back) {
    Gradients gradients(2);
    if (back.wants(0))
      gradients[0] = transposed ? sampled_product(pattern, back.saved(1), back.grad().t())
                                : sampled_product(pattern, back.grad(), back.saved(1).t());
    if (back.wants(1))
      gradients[1] = dense_product(pattern, !transposed, back.saved(0), back.grad());
    return gradients;
  });
}

Tensor sampled_product(const Pattern& pattern, const Tensor& a, const Tensor& b) {
  Primitive call("sampled_addmm", {a, b});
  call.save(call.wants(1) ? a : Tensor());
  call.save(call.wants(0) ? b : Tensor());
  const Tensor values = result_beside(a, a.dtype(), pattern.values_shape());
  run_library("sampled_addmm", {values}, {a, b},
              [=](const Stream& stream, Views writes, Views reads) {
                sddmm(stream, {pattern, writes[0]}, reads[0], reads[1]);
              });
  return call.result(values, [=](const Backward& back) {
    Gradients gradients(2);
    if (back.wants(0)) gradients[0] = dense_product(pattern, false, back.grad(), back.saved(1).t());
    if (back.wants(1)) gradients[1] = dense_product(pattern, true, back.grad(), back.saved(0)).t();
    return gradients;
  });
}

/// Without autocast.
Tensor multiply_dense(const SparseTensor& a, const Tensor& x, bool transposed) {
  require_sparse_factors("sparse mm", a.values(), x);
  HEDDLE_REQUIRE((x.dim() == 1 || x.dim() == 2) && x.size(0) == a.shape()[transposed ? 0 : 1],
                 "sparse mm: cannot multiply {}{} by {}", transposed ? "the transpose of " : "",
                 heddle::to_string(a.shape()), heddle::to_string(x.shape()));
  if (x.dim() == 1) return multiply_dense(a, x.unsqueeze(1), transposed).squeeze(1);
  return by_parts(a.values(), x, [&](const Tensor& values, const Tensor& part) {
    return dense_product(a.pattern(), transposed, values, part);
  });
}

Tensor scaled_sum(const Tensor& old, const Scalar& beta, const Tensor& product,
                  const Scalar& alpha) {
  const Tensor fitting = old.expand(product.shape());
  return is_exactly(beta, 0) ? scaled_by(product, alpha)
                             : heddle::add(scaled_by(product, alpha), fitting, beta);
}

}  // namespace

Tensor mm(const SparseTensor& a, const Tensor& x, bool transposed) {
  return multiply_dense(a.with_values(autocast("matmul", a.values())), autocast("matmul", x),
                        transposed);
}

Tensor mm(const Tensor& x, const SparseTensor& a) {
  HEDDLE_REQUIRE((x.dim() == 1 || x.dim() == 2) && x.size(-1) == a.shape()[0],
                 "sparse mm: cannot multiply {} by {}", heddle::to_string(x.shape()),
                 heddle::to_string(a.shape()));
  return mm(a, x.t(), true).t();
}

SparseTensor mm(const SparseTensor& a, const SparseTensor& b) {
  require_sparse_factors("sparse mm", a.values(), b.values());
  const Products products = list_products(a.device().stream(), a.pattern(), b.pattern());
  const auto factors = [](const SparseTensor& matrix, const View& slots) {
    return widened(index_select(matrix.values().flatten(), 0, wrap(slots)));
  };
  const SparseTensor terms(products.pattern,
                           factors(a, products.left_slots) * factors(b, products.right_slots));
  const bool are_lists = a.layout().format == Format::coo && b.layout().format == Format::coo;
  return terms.to({are_lists ? Format::coo : Format::csr, a.layout().base}).to(a.dtype());
}

Tensor addmm(const Tensor& y, const SparseTensor& a, const Tensor& x, Scalar beta, Scalar alpha,
             bool transposed) {
  const std::vector<Tensor> cast = autocast("matmul", {y, a.values(), x});
  for (const Tensor& other : {cast[0], cast[2]}) require_factors("sparse addmm", cast[1], other);
  const Tensor product = multiply_dense(a.with_values(before_scaling(cast[1], beta, alpha)),
                                        before_scaling(cast[2], beta, alpha), transposed);
  return scaled_sum(cast[0], beta, product, alpha).to(cast[0].dtype());
}

SparseTensor sampled_addmm(const SparseTensor& c, const Tensor& a, const Tensor& b, Scalar beta,
                           Scalar alpha) {
  require_sparse_factors("sampled_addmm", a, b);
  require_factors("sampled_addmm", a, c.values());
  if (Structure::has_repeats(c.device().stream(), c.pattern()))
    return sampled_addmm(c.to(c.layout()), a, b, beta, alpha);
  const Tensor product = by_parts(a, b, [&](const Tensor& left, const Tensor& right) {
    return sampled_product(c.pattern(), before_scaling(left, beta, alpha),
                           before_scaling(right, beta, alpha));
  });
  return c.with_values(scaled_sum(c.values(), beta, product, alpha).to(c.dtype()));
}

}  // namespace heddle::sparse
