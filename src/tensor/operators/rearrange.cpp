// Reversing, repeating, and the triangles and diagonals of matrices.
#include <heddle/tensor.h>

#include <algorithm>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/indexing/selection.h"
#include "tensor/operators/parts.h"

namespace heddle {

using namespace tensors;

namespace {

/// Copies of each axis: end to end, or else of each of its positions in a row.
Tensor repeat_axes(const char* name, const Tensor& x, const Shape& counts, bool end_to_end) {
  const Composition call(name, {x});
  Shape sizes(counts.size() - x.dim(), 1);
  sizes.insert(sizes.end(), x.shape().begin(), x.shape().end());
  // The copies are a broadcast axis beside each of the tensor's. Axes of size 1 are left out.
  Shape single;
  Shape broadcast;
  const auto add_axis = [&](std::int64_t size, bool of_copies) {
    if (size == 1) return;
    single.push_back(of_copies ? 1 : size);
    broadcast.push_back(size);
  };
  for (std::size_t axis = 0; axis < counts.size(); ++axis) {
    HEDDLE_REQUIRE(counts[axis] >= 0, "{}: the count {} is negative", name, counts[axis]);
    if (end_to_end) add_axis(counts[axis], true);
    add_axis(sizes[axis], false);
    if (!end_to_end) add_axis(counts[axis], true);
    sizes[axis] = element_count({sizes[axis], counts[axis]});
  }
  return call.result(dense_copy(x.view(single).expand(broadcast)).view(sizes));
}

/// True where `tril`, or else `triu`, puts a zero. It has the shape of `x`, so that it fuses.
Tensor outside_triangle(const char* name, const Tensor& x, std::int64_t diagonal, bool lower) {
  HEDDLE_REQUIRE(x.dim() >= 2, "{}: the shape {} needs two or more axes", name,
                 to_string(x.shape()));
  const std::int64_t rows = x.size(-2);
  const std::int64_t columns = x.size(-1);
  const std::int64_t first = std::clamp(diagonal, -rows, columns);
  const TensorOptions options{rows + columns < INT32_MAX ? DType::i32 : DType::i64, x.device()};
  const Tensor column = arange(columns, options).expand(x.shape());
  const Tensor on_diagonal = arange(first, first + rows, 1, options).unsqueeze(1);
  return lower ? column > on_diagonal : column < on_diagonal;
}

Tensor triangle(const char* name, const Tensor& x, std::int64_t diagonal, bool lower) {
  const Composition call(name, {x});
  return call.result(masked_fill(x, outside_triangle(name, x, diagonal, lower), 0));
}

const Tensor& keep_triangle(const char* name, const Tensor& x, std::int64_t diagonal, bool lower) {
  const Composition call(name, {x});
  require_writable(name, x);
  call.result(x.masked_fill_(outside_triangle(name, x, diagonal, lower), 0));
  return x;
}

}  // namespace

Tensor flip(const Tensor& x, const Dims& dims) {
  Primitive call("flip", {x});
  Selection selection = Selection::whole("flip", x.shape());
  for (const int dim : dims) {
    const int axis = checked_axis("flip", dim, x.dim());
    HEDDLE_REQUIRE(std::ranges::count(selection.reversed, axis) == 0,
                   "flip: axis {} is given twice", axis);
    if (x.dim() > 0) selection.reversed.push_back(axis);
  }
  return call.result(take(x, std::move(selection)), [dims](const Backward& back) -> Gradients {
    return {flip(back.grad(), dims)};
  });
}

Tensor repeat(const Tensor& x, const Shape& repeats) {
  HEDDLE_REQUIRE(std::ssize(repeats) >= x.dim(),
                 "repeat: the counts {} are too few for the shape {}; give one for each axis, or "
                 "use tile",
                 to_string(repeats), to_string(x.shape()));
  return repeat_axes("repeat", x, repeats, true);
}

Tensor tile(const Tensor& x, const Shape& repeats) {
  Shape counts = repeats;
  while (std::ssize(counts) < x.dim()) counts.insert(counts.begin(), 1);
  return repeat_axes("tile", x, counts, true);
}

Tensor repeat_interleave(const Tensor& x, std::int64_t repeats, std::optional<int> dim) {
  const char* name = "repeat_interleave";
  if (!dim) return repeat_axes(name, x.flatten(), {repeats}, false);
  Shape counts(x.dim(), 1);
  counts[existing_axis(name, x, *dim)] = repeats;
  return repeat_axes(name, x, counts, false);
}

Tensor tril(const Tensor& x, std::int64_t diagonal) { return triangle("tril", x, diagonal, true); }
Tensor triu(const Tensor& x, std::int64_t diagonal) { return triangle("triu", x, diagonal, false); }

const Tensor& tril_(const Tensor& x, std::int64_t diagonal) {
  return keep_triangle("tril", x, diagonal, true);
}

const Tensor& triu_(const Tensor& x, std::int64_t diagonal) {
  return keep_triangle("triu", x, diagonal, false);
}

Tensor diag(const Tensor& x, std::int64_t diagonal) {
  const Composition call("diag", {x});
  if (x.dim() == 2) return call.result(dense_copy(x.diagonal(diagonal)));
  HEDDLE_REQUIRE(x.dim() == 1, "diag: the shape {} is neither a vector's nor a matrix's",
                 to_string(x.shape()));
  HEDDLE_REQUIRE(diagonal > -INT32_MAX && diagonal < INT32_MAX,
                 "diag: no matrix that fits in memory has a diagonal {}", diagonal);
  const std::int64_t side = x.size(0) + std::abs(diagonal);
  const Tensor out = zeros({side, side}, {x.dtype(), x.device()});
  out.diagonal(diagonal).copy_(x);
  return call.result(out);
}

}  // namespace heddle
