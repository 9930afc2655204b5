#include <heddle/prim.h>
#include <heddle/tensor.h>

#include "base/fail.h"
#include "runtime/program.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/library.h"
#include "tensor/operators/parts.h"
#include "tensor/promotion.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

namespace {

using Ordering = void (*)(const Stream&, const View&, const View&, const View&, int, bool);

ValuesAndIndices put_in_order(const char* name, Ordering ordering, const Tensor& x,
                              const Shape& shape, int axis, bool descending) {
  Primitive call(name, {x}, /*only_moves=*/true);
  const Tensor values = result_beside(x, x.dtype(), shape);
  const Tensor indices = result_beside(x, DType::i64, shape);
  run_library(name, {with_an_axis(values), with_an_axis(indices)}, {with_an_axis(x)},
              [=](const Stream& stream, Views writes, Views reads) {
                ordering(stream, writes[0], writes[1], reads[0], axis, descending);
              });
  call.save(indices);
  return {call.result(values,
                      [axis](const Backward& back) -> Gradients {
                        return {scatter_add(back.zeros_like_input(0), axis, back.saved(0),
                                            back.grad())};
                      }),
          indices};
}

using Finder = void (*)(const Stream&, const prim::Unique&, const View&);

/// Off the tape.
UniqueValues unique_elements(const char* name, Finder find, const Tensor& x) {
  HEDDLE_REQUIRE(!runtime::is_capturing(queue_of(x).stream()),
                 "{}: a capture cannot wait to count the distinct values", name);
  const Shape flat{x.numel()};
  const UniqueValues all{result_beside(x, x.dtype(), flat), result_beside(x, DType::i64, x.shape()),
                         result_beside(x, DType::i64, flat)};
  const Tensor total = result_beside(x, DType::i64, {});
  run_library(name, {all.values, all.counts, all.inverse.view(flat), total}, {x.reshape(flat)},
              [find](const Stream& stream, Views writes, Views reads) {
                find(stream, {writes[0], writes[1], writes[2], writes[3]}, reads[0]);
              });
  const auto count = total.item<std::int64_t>();
  return {all.values.narrow(0, 0, count).clone(), all.inverse,
          all.counts.narrow(0, 0, count).clone()};
}

/// A number for each row that orders as the rows do. Neighbouring columns merge until one is left.
Tensor row_ranks(const char* name, const Tensor& rows) {
  if (rows.size(1) == 0) return zeros({rows.size(0)}, {DType::i64, rows.device()});
  UniqueValues ranks = unique_elements(name, prim::unique, rows);
  while (ranks.inverse.size(1) > 1) {
    const Tensor even = pad(ranks.inverse, {0, ranks.inverse.size(1) % 2});
    ranks =
        unique_elements(name, prim::unique,
                        even.slice(1, 0, {}, 2) * ranks.values.size(0) + even.slice(1, 1, {}, 2));
  }
  return ranks.inverse.squeeze(1);
}

UniqueValues unique_values(const char* name, Finder find, const Tensor& x, std::optional<int> dim) {
  Primitive call(name, {x}, /*only_moves=*/true);
  UniqueValues found;
  if (dim) {
    const int axis = existing_axis(name, x, *dim);
    found = unique_elements(name, find,
                            row_ranks(name, x.movedim({axis}, {0}).unsqueeze(-1).flatten(1)));
    const Tensor places = arange(x.size(axis), {.device = x.device()});
    found.values = index_select(x, axis, scatter(found.values, 0, found.inverse, places));
  } else {
    found = unique_elements(name, find, x);
  }
  found.values = call.result(found.values, not_differentiable);
  return found;
}

}  // namespace

ValuesAndIndices sort(const Tensor& x, int dim, bool descending) {
  return put_in_order("sort", prim::sort, x, x.shape(), checked_axis("sort", dim, x.dim()),
                      descending);
}

Tensor argsort(const Tensor& x, int dim, bool descending) {
  const int axis = checked_axis("argsort", dim, x.dim());
  Tensor indices = result_beside(x, DType::i64, x.shape());
  run_library("argsort", {with_an_axis(indices)}, {with_an_axis(x.detach())},
              [=](const Stream& stream, Views writes, Views reads) {
                prim::sort(stream, {}, writes[0], reads[0], axis, descending);
              });
  return indices;
}

ValuesAndIndices topk(const Tensor& x, std::int64_t count, int dim, bool largest) {
  const int axis = checked_axis("topk", dim, x.dim());
  Shape shape = x.shape();
  const std::int64_t length = shape.empty() ? 1 : std::exchange(shape[axis], count);
  HEDDLE_REQUIRE(count >= 0 && count <= length, "topk: an axis of {} has no first {}", length,
                 count);
  return put_in_order("topk", prim::topk, x, shape, axis, largest);
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right, DType dtype) {
  const char* name = "searchsorted";
  const Shape batch = leading_shape(name, "the sorted tensor", sorted, 1);
  HEDDLE_REQUIRE(batch.empty() || batch == leading_shape(name, "the tensor of values", values, 1),
                 "{}: the shapes {} and {} differ before their last axes", name,
                 to_string(sorted.shape()), to_string(values.shape()));
  const DType common = common_dtype(name, std::array<TensorOrScalar, 2>{sorted, values});
  const Shape lines = batch.empty() ? Shape{values.numel()} : values.shape();
  Tensor out = result_beside(sorted, dtype, values.shape());
  run_library(name, {out.view(lines)},
              {sorted.detach().to(common), values.detach().to(common).reshape(lines)},
              [right](const Stream& stream, Views writes, Views reads) {
                prim::searchsorted(stream, writes[0], reads[0], reads[1], right);
              });
  return out;
}

UniqueValues unique(const Tensor& x, std::optional<int> dim) {
  return unique_values("unique", prim::unique, x, dim);
}

UniqueValues unique_consecutive(const Tensor& x, std::optional<int> dim) {
  return unique_values("unique_consecutive", prim::unique_consecutive, x, dim);
}

}  // namespace heddle
