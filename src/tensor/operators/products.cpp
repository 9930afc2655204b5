// PyTorch's names for matrix products.
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/matmul.h"
#include "tensor/operators/parts.h"

namespace heddle {

using namespace tensors;

namespace {

void require_ranks(const char* name, const Tensor& a, int a_rank, const Tensor& b, int b_rank) {
  HEDDLE_REQUIRE(a.dim() == a_rank && b.dim() == b_rank,
                 "{}: the shapes are {} and {}, and must have {} and {} axes", name,
                 to_string(a.shape()), to_string(b.shape()), a_rank, b_rank);
}

Tensor multiply_cast(const char* name, const Tensor& a, const Tensor& b) {
  const std::vector<Tensor> cast = autocast(name, {a, b});
  return multiply(name, cast[0], cast[1]);
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) { return multiply_cast("matmul", a, b); }

Tensor mm(const Tensor& a, const Tensor& b) {
  require_ranks("mm", a, 2, b, 2);
  return multiply_cast("mm", a, b);
}

Tensor bmm(const Tensor& a, const Tensor& b) {
  require_ranks("bmm", a, 3, b, 3);
  HEDDLE_REQUIRE(a.size(0) == b.size(0),
                 "bmm: the batches have {} and {} matrices; matmul broadcasts", a.size(0),
                 b.size(0));
  return multiply_cast("bmm", a, b);
}

Tensor mv(const Tensor& matrix, const Tensor& vector) {
  require_ranks("mv", matrix, 2, vector, 1);
  return multiply_cast("mv", matrix, vector);
}

Tensor dot(const Tensor& a, const Tensor& b) {
  require_ranks("dot", a, 1, b, 1);
  return multiply_cast("dot", a, b);
}

Tensor outer(const Tensor& a, const Tensor& b) {
  const Composition call("outer", {a, b});
  require_ranks("outer", a, 1, b, 1);
  require_same_device("outer", a, b);
  return call.result(a.unsqueeze(1) * b);
}

Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta, Scalar alpha) {
  const char* name = "addmm";
  require_ranks(name, a, 2, b, 2);
  const std::vector<Tensor> cast = autocast(name, {x, a, b});
  const Composition call(name, {cast[0], cast[1], cast[2]});
  if (is_exactly(beta, 1) && is_exactly(alpha, 1))
    return call.result(multiply(name, cast[1], cast[2], cast[0]));
  for (const Tensor& other : {cast[0], cast[2]}) require_factors(name, other, cast[1]);
  broadcast_to(name, region_of(x), {a.size(0), b.size(1)});
  const auto wide = [&](int i) { return before_scaling(cast[i], beta, alpha); };
  const Tensor added = is_exactly(beta, 0)
                           ? masked_fill(cast[0], full({}, true, {.device = x.device()}), 0)
                           : scaled_by(wide(0), beta);
  const Tensor product = multiply(name, wide(1), wide(2));
  return call.result((scaled_by(product, alpha) + added).to(cast[1].dtype()));
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const char* name = "linear";
  if (weight.dim() != 1) linear_shape(name, x, weight);
  return multiply(name, autocast(name, x), autocast(name, weight).t(),
                  bias.defined() ? autocast(name, bias) : bias);
}

}  // namespace heddle
