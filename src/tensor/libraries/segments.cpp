#include <heddle/prim.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/library.h"
#include "tensor/operators/reduce.h"

namespace heddle {

using namespace tensors;

namespace {

/// For each element, the product of those before it that have its id. It has no case for zeros, so
/// its own derivatives are right there.
Tensor product_of_earlier(const Tensor& x, const Tensor& ids) {
  using Tensors = std::vector<Tensor>;
  const auto previous = [](const Tensor& all, int filler) {
    return cat({full_like(all.narrow(0, 0, 1), filler), all.slice(0, 0, -1)}, 0);
  };
  const Associative chain = [](const Tensors& a, const Tensors& b) {
    return Tensors{where(a[1] == b[1], a[0], 1) * b[0], b[1]};
  };
  return associative_scan(chain, {where(previous(ids, -1) == ids, previous(x, 1), 1), ids}, 0)[0];
}

/// Segments along the first axis.
struct Segments {
  Tensor offsets;

  /// For each of `length` elements, how many segments have begun by it.
  Tensor ids(std::int64_t length) const {
    return searchsorted(offsets, arange(length, {offsets.dtype(), offsets.device()}), true);
  }

  /// For each of `length` elements, its segment's place of `values`, or 0 where it has none.
  Tensor spread(const Tensor& values, std::int64_t length) const {
    Shape widths(2 * values.shape().size());
    widths.end()[-1] = widths.end()[-2] = 1;
    return index_select(pad(values, widths), 0, ids(length));
  }

  Tensor gradient(Reduce how, const Tensor& x, const Tensor& result, const Tensor& grad) const {
    const auto each = [&](const Tensor& values) { return spread(values, x.size(0)); };
    if (how != Reduce::prod) {
      const Tensor has_won = (x == each(result)) | isnan(x);
      return where(has_won,
                   each(grad / clamp_min(reduce(Reduce::sum, has_won.to(grad.dtype())), 1)), 0);
    }
    // What lies in no segment may be anything.
    const Tensor own = ids(x.size(0)).view(joined({x.size(0)}, Shape(x.dim() - 1, 1)));
    const Tensor factors = where((own > 0) & (own < offsets.size(0)), widened(x), 1);
    if (would_record({x}) && x.size(0) > 0) {
      const Tensor later = product_of_earlier(flip(factors, {0}), flip(own, {0}));
      return each(grad) * product_of_earlier(factors, own) * flip(later, {0});
    }
    // The product of the others, which a zero among them makes zero.
    const Tensor is_zero = (factors == 0).to(grad.dtype());
    const Tensor rest = factors + is_zero;
    return where(each(reduce(Reduce::sum, is_zero)) == is_zero,
                 each(grad * reduce(Reduce::prod, rest)) / rest, 0);
  }

  Tensor reduce(Reduce how, const Tensor& x) const {
    using enum kernel::Combine;
    Primitive call("segment_reduce", {x});
    call.save(offsets);
    call.save(how == Reduce::sum ? Tensor() : x);
    if (how != Reduce::sum) call.save_result();
    Shape shape = x.shape();
    shape[0] = offsets.size(0) - 1;
    const Tensor out = result_beside(x, x.dtype(), shape);
    run_library("segment_reduce", {out}, {x, offsets},
                [how](const Stream& stream, Views writes, Views reads) {
                  prim::segment_reduce(
                      stream, writes[0], reads[0], reads[1], 0,
                      std::array{add, multiply, min, max}.at(static_cast<int>(how)));
                });
    return call.result(out, [how, length = x.size(0)](const Backward& back) -> Gradients {
      const Segments segments{back.saved(0)};
      if (how == Reduce::sum) return {segments.spread(back.grad(), length)};
      return {segments.gradient(how, back.saved(1), back.result(), widened(back.grad()))};
    });
  }
};

}  // namespace

Tensor segment_reduce(const Tensor& x, Reduce how, const Tensor& offsets, int dim) {
  const char* name = "segment_reduce";
  require_floating(name, x);
  const int axis = existing_axis(name, x, dim);
  HEDDLE_REQUIRE(offsets.dim() == 1 && offsets.size(0) > 0,
                 "{}: the offsets have the shape {}, and must be a vector that is not empty", name,
                 to_string(offsets.shape()));
  HEDDLE_REQUIRE(how <= Reduce::mean, "{}: there is no reduction number {}", name,
                 static_cast<int>(how));
  const Segments segments{offsets.to(x.device())};
  const Tensor lines = x.transpose(0, axis);
  if (how != Reduce::mean) return segments.reduce(how, lines).transpose(0, axis).contiguous();
  const Tensor lengths = segments.offsets.slice(0, 1) - segments.offsets.slice(0, 0, -1);
  const Tensor means = segments.reduce(Reduce::sum, widened(lines)).transpose(0, -1) / lengths;
  return means.transpose(0, -1).transpose(0, axis).to(x.dtype()).contiguous();
}

}  // namespace heddle
