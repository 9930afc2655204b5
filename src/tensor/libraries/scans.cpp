#include <heddle/prim.h>
#include <heddle/tensor.h>

#include <limits>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/library.h"
#include "tensor/operators/parts.h"
#include "tensor/operators/reduce.h"
#include "tensor/promotion.h"

namespace heddle {

using namespace tensors;
using kernel::Combine;

namespace {

using Tensors = std::vector<Tensor>;

/// Off the tape. `axis` is counted from the front.
Tensor scanned(const char* name, const Tensor& x, int axis, Combine how, DType dtype,
               bool exclusive = false) {
  require_arithmetic(name, x.dtype());
  if (dtype == DType::boolean) return scanned(name, x, axis, how, DType::u8, exclusive).to(dtype);
  Tensor out = result_beside(x, dtype, x.shape());
  run_library(name, {real_parts(with_an_axis(out))}, {real_parts(with_an_axis(x))},
              [=](const Stream& stream, Views writes, Views reads) {
                (exclusive ? prim::exclusive_scan : prim::inclusive_scan)(stream, writes[0],
                                                                          reads[0], axis, how);
              });
  return out;
}

DType running_dtype(const Tensor& x) { return is_continuous(x.dtype()) ? x.dtype() : DType::i64; }

/// Moves the elements one place on, or back, and fills the place that is left.
Tensor shifted(const Tensor& x, int axis, const Scalar& filler, bool back = false) {
  if (x.numel() == 0) return x.clone();
  const Tensor edge = full_like(x.narrow(axis, 0, 1), filler);
  const Tensor rest = x.narrow(axis, back ? 1 : 0, x.size(axis) - 1);
  return back ? cat({rest, edge}, axis) : cat({edge, rest}, axis);
}

Tensor running_sum(const char* name, const Tensor& x, int axis, bool exclusive) {
  Primitive call(name, {x});
  return call.result(
      scanned(name, x, axis, Combine::add, running_dtype(x), exclusive),
      [=](const Backward& back) -> Gradients {
        return {flip(running_sum(name, flip(back.grad(), {axis}), axis, exclusive), {axis})};
      });
}

/// Before a line's first zero, a place's gradient is the later terms over its own value. That
/// zero's takes the products without it, and those after it have none.
Tensor cumprod_gradient(const Tensor& x, const Tensor& grad, int axis) {
  const Tensor zeros_so_far = cumsum(x == 0, axis);
  const Tensor rest = where((x == 0) & (zeros_so_far == 1), 1, x);
  const Tensor terms = grad * cumprod(rest, axis);
  const Tensor before =
      flip(cumsum(flip(where(zeros_so_far == 0, terms, 0), {axis}), axis), {axis});
  const Tensor at_zero = sum(where(zeros_so_far == 1, terms, 0), {axis}, /*keepdim=*/true);
  return where(zeros_so_far == 0, before / rest, where((x == 0) & (zeros_so_far == 1), at_zero, 0));
}

/// The same with no cases, so that its own derivatives are right at zeros: what the later gradients
/// make of a place is `r[i] = grad[i] + x[i + 1] * r[i + 1]`.
Tensor smooth_cumprod_gradient(const Tensor& x, const Tensor& grad, int axis) {
  const Associative chain = [](const Tensors& a, const Tensors& b) {
    return Tensors{a[0] * b[0], a[1] * b[0] + b[1]};
  };
  return associative_scan(chain, {shifted(x, axis, 0, true), grad}, axis, true)[1] *
         shifted(cumprod(x, axis), axis, 1);
}

ValuesAndIndices running_extreme(const char* name, const Tensor& x, int dim, Combine how) {
  const int axis = checked_axis(name, dim, x.dim());
  HEDDLE_REQUIRE(!is_complex(x.dtype()), "{}: complex numbers have no order", name);
  Primitive call(name, {x});
  const Tensor values = scanned(name, x, axis, how, x.dtype());
  Shape along(x.dim(), 1);
  if (x.dim() > 0) along[axis] = x.size(axis);
  const Tensor places = arange(element_count(along), {.device = x.device()}).view(along);
  const Tensor indices =
      scanned(name, where((x == values) | isnan(x), places, 0), axis, Combine::max, DType::i64);
  call.save(indices);
  return {call.result(values,
                      [axis](const Backward& back) -> Gradients {
                        const Tensor grad = widened(back.grad());
                        return {scatter_add(zeros_like(grad), axis, back.saved(0), grad)};
                      }),
          indices};
}

Scalar far_value(DType dtype, bool highest) {
  if (is_floating(dtype)) return (highest ? 1 : -1) * std::numeric_limits<double>::infinity();
  if (dtype == DType::boolean) return highest;
  const auto top = static_cast<std::int64_t>(
      ~std::uint64_t{0} >> (64 - 8 * size_of(dtype) + (is_signed_integer(dtype) ? 1 : 0)));
  return highest ? top : is_signed_integer(dtype) ? ~top : 0;
}

Tensors slices_of(const Tensors& all, int axis, std::int64_t start, std::optional<std::int64_t> end,
                  int step) {
  Tensors parts;
  for (const Tensor& x : all) parts.push_back(x.slice(axis, start, end, step));
  return parts;
}

Tensors combined(const char* name, const Associative& combine, const Tensors& earlier,
                 const Tensors& later) {
  Tensors results = combine(earlier, later);
  HEDDLE_REQUIRE(
      std::ranges::equal(results, later, {}, &Tensor::shape, &Tensor::shape),
      "{}: the function must give a tensor for each input, in the shape that it was given", name);
  return results;
}

/// The odd places are the scan of neighbours' pairs, and each even one is a step further.
Tensors scan_by_halves(const Associative& combine, const Tensors& inputs, int axis) {
  const char* name = "associative_scan";
  const std::int64_t length = inputs[0].size(axis);
  if (length < 2) return inputs;
  const Tensors odd = scan_by_halves(
      combine,
      combined(name, combine, slices_of(inputs, axis, 0, -1, 2), slices_of(inputs, axis, 1, {}, 2)),
      axis);
  const Tensors even = combined(name, combine, slices_of(odd, axis, 0, (length - 1) / 2, 1),
                                slices_of(inputs, axis, 2, {}, 2));
  Tensors results;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& out =
        results.emplace_back(empty(inputs[i].shape(), {odd[i].dtype(), odd[i].device()}));
    out.narrow(axis, 0, 1).copy_(inputs[i].narrow(axis, 0, 1));
    out.slice(axis, 1, {}, 2).copy_(odd[i]);
    out.slice(axis, 2, {}, 2).copy_(even[i]);
  }
  return results;
}

int shared_axis(const char* name, const Associative& combine, const Tensors& inputs, int dim) {
  HEDDLE_REQUIRE(combine != nullptr && !inputs.empty(),
                 "{}: it needs a function, and a tensor or more", name);
  const int axis = existing_axis(name, inputs[0], dim);
  for (const Tensor& x : inputs) {
    HEDDLE_REQUIRE(x.dim() > axis && x.size(axis) == inputs[0].size(axis),
                   "{}: the shapes {} and {} differ along axis {}", name,
                   to_string(inputs[0].shape()), to_string(x.shape()), axis);
  }
  return axis;
}

}  // namespace

Tensor cumsum(const Tensor& x, int dim) {
  return running_sum("cumsum", autocast("cumsum", x), checked_axis("cumsum", dim, x.dim()), false);
}

Tensor cumprod(const Tensor& input, int dim) {
  const char* name = "cumprod";
  const int axis = checked_axis(name, dim, input.dim());
  const Tensor x = autocast(name, input);
  if (x.dim() == 0) return x.to(running_dtype(x)).clone();
  if (is_complex(x.dtype())) {
    const Composition call(name, {x});
    return call.result(associative_scan(
        [](const Tensors& a, const Tensors& b) { return Tensors{a[0] * b[0]}; }, {x}, axis)[0]);
  }
  Primitive call(name, {x});
  call.save(x);
  return call.result(scanned(name, x, axis, Combine::multiply, running_dtype(x)),
                     [axis](const Backward& back) -> Gradients {
                       const Tensor wide = widened(back.saved(0));
                       return {(would_record({wide}) ? smooth_cumprod_gradient : cumprod_gradient)(
                           wide, widened(back.grad()), axis)};
                     });
}

ValuesAndIndices cummax(const Tensor& x, int dim) {
  return running_extreme("cummax", x, dim, Combine::max);
}
ValuesAndIndices cummin(const Tensor& x, int dim) {
  return running_extreme("cummin", x, dim, Combine::min);
}

Tensor exclusive_scan(const Tensor& x, int dim, Reduce how) {
  const char* name = "exclusive_scan";
  const int axis = existing_axis(name, x, dim);
  HEDDLE_REQUIRE(how < Reduce::mean, "{}: it takes sum, prod, min and max", name);
  if (how == Reduce::sum) return running_sum(name, autocast("cumsum", x), axis, true);
  if (how == Reduce::prod) return shifted(cumprod(x, axis), axis, 1);
  return shifted((how == Reduce::min ? cummin : cummax)(x, axis).values, axis,
                 far_value(x.dtype(), how == Reduce::min));
}

Tensors associative_scan(const Associative& combine, const Tensors& inputs, int dim, bool reverse) {
  const int axis = shared_axis("associative_scan", combine, inputs, dim);
  const auto turned = [&](Tensors all) {
    for (Tensor& x : all) x = reverse ? flip(x, {axis}) : x.size(axis) < 2 ? x.clone() : x;
    return all;
  };
  return turned(scan_by_halves(combine, turned(inputs), axis));
}

Tensors associative_reduce(const Associative& combine, const Tensors& inputs, int dim) {
  const char* name = "associative_reduce";
  const int axis = shared_axis(name, combine, inputs, dim);
  if (inputs[0].size(axis) == 0)
    fail<IndexError>("{}: the axis is empty, so there is nothing to give", name);
  Tensors rest = inputs;
  for (std::int64_t length = rest[0].size(axis); length > 1; length = (length + 1) / 2) {
    Tensors pairs =
        combined(name, combine, slices_of(rest, axis, 0, -1, 2), slices_of(rest, axis, 1, {}, 2));
    for (std::size_t i = 0; i < pairs.size() && length % 2 == 1; ++i)
      pairs[i] = cat({pairs[i], rest[i].narrow(axis, length - 1, 1)}, axis);
    rest = std::move(pairs);
  }
  for (Tensor& x : rest) x = x.select(axis, 0).clone();
  return rest;
}

}  // namespace heddle
