// Sums and products over axes.
#include "tensor/call.h"
#include "tensor/operators/declare.h"
#include "tensor/operators/reduce.h"
#include "tensor/promotion.h"
#include "tensor/reduction.h"

namespace heddle {

using namespace tensors;

namespace {

constexpr Reduction kSum{"sum", [](DType dtype) { return kernel::constant(dtype, 0); },
                         [](X a, X b) { return a + b; }};
constexpr Reduction kProd{"prod", [](DType dtype) { return kernel::constant(dtype, 1); },
                          [](X a, X b) { return a * b; }};

DType total_dtype(const Tensor& x) { return is_continuous(x.dtype()) ? x.dtype() : DType::i64; }

Tensor add_up(const Tensor& x, const ReducedAxes& axes, DType dtype) {
  if (!is_complex(dtype)) return reduce(kSum, x, axes, dtype);
  const DType part = real_dtype(dtype);
  return complex(reduce(kSum, real(x), axes, part), reduce(kSum, imag(x), axes, part));
}

/// The two halves of each row, with a 1 to make an odd length even.
std::vector<Tensor> halves(const Tensor& rows) {
  const Tensor filler = ones({rows.size(0), 1}, {rows.dtype(), rows.device()});
  return (rows.size(1) % 2 == 0 ? rows : cat({rows, filler}, 1)).chunk(2, 1);
}

Tensor complex_product(Tensor rows) {
  if (rows.size(1) == 0) return ones({rows.size(0)}, {rows.dtype(), rows.device()});
  do {
    const std::vector<Tensor> parts = halves(rows);
    rows = parts[0] * parts[1];
  } while (rows.size(1) > 1);
  return rows;
}

/// For each element, the product of the others in its row. With no division, zeros are no special
/// case, for any order of derivative.
Tensor product_of_others(const Tensor& rows) {
  if (rows.size(1) <= 1) return ones_like(rows);
  const std::vector<Tensor> parts = halves(rows);
  const Tensor of_other_pairs = product_of_others(parts[0] * parts[1]);
  return cat({of_other_pairs * parts[1], of_other_pairs * parts[0]}, 1).narrow(1, 0, rows.size(1));
}

}  // namespace

Tensor sum(const Tensor& input, const Dims& dims, bool keepdim) {
  const Tensor x = autocast("sum", input);
  const ReducedAxes axes("sum", x, dims, keepdim);
  Primitive call("sum", {x});
  return call.result(add_up(x, axes, total_dtype(x)), [axes](const Backward& back) -> Gradients {
    return {axes.spread(back.grad())};
  });
}

Tensor mean(const Tensor& x, const Dims& dims, bool keepdim) {
  require_floating("mean", x, /*or_complex=*/true);
  const ReducedAxes axes("mean", x, dims, keepdim);
  Primitive call("mean", {x});
  const Tensor total = add_up(x, axes, accumulator_for(x.dtype()));
  return call.result((total / axes.count()).to(x.dtype()),
                     [axes](const Backward& back) -> Gradients {
                       return {axes.spread(back.grad() / axes.count())};
                     });
}

Tensor prod(const Tensor& input, const Dims& dims, bool keepdim) {
  const Tensor x = autocast("prod", input);
  const ReducedAxes axes("prod", x, dims, keepdim);
  Primitive call("prod", {x});
  call.save(x);
  const Tensor out = is_complex(x.dtype())
                         ? complex_product(axes.as_rows(x)).view(axes.result_shape())
                         : reduce(kProd, x, axes, total_dtype(x));
  return call.result(out, [axes](const Backward& back) -> Gradients {
    const Tensor factors = back.saved(0);
    const Tensor rows = axes.as_rows(factors.to(accumulator_for(factors.dtype())));
    return {axes.aligned(back.grad()) * conj(axes.from_rows(product_of_others(rows)))};
  });
}

Tensor count_nonzero(const Tensor& x, const Dims& dims, bool keepdim) {
  return reduce(kSum, x != 0, {"count_nonzero", x, dims, keepdim}, DType::i64);
}

}  // namespace heddle
