// Reading and writing elements by their indices, as PyTorch does.
//
// An index tensor holds i32 or i64. It and a mask are on the indexed tensor's device or, outside a
// capture, on "cpu". An index out of range never makes a stray access. Where the indices are on
// "cpu" outside a capture, the call throws `IndexError` and writes nothing; elsewhere the next wait
// throws `KernelError`.
//
// Of several writes to one element, the last in row-major order stays. Sums on "cpu" are made in
// that order too, and on a GPU in any. An operand that overlaps the written tensor is read as it
// was. A name that ends in `_` writes `x` in place and gives it back.
#pragma once

#include <concepts>
#include <optional>
#include <variant>
#include <vector>

#include <heddle/tensor/tensor.h>

namespace heddle {

/// Python's `start:stop:step`, for a positive step.
struct Slice {
  std::optional<std::int64_t> start = {};
  std::optional<std::int64_t> stop = {};
  std::int64_t step = 1;
};
/// Python's `...`: all the axes that the other indices leave.
struct Ellipsis {};
/// Python's `None`: a new axis of size 1.
struct NewAxis {};

/// One item between Python's brackets. A tensor of bool or u8 is a mask.
struct Index {
  template <std::integral T>
  Index(T position) : item(static_cast<std::int64_t>(position)) {}
  Index(bool keep) : item(keep) {}
  Index(Slice slice) : item(slice) {}
  Index(Ellipsis ellipsis) : item(ellipsis) {}
  Index(NewAxis axis) : item(axis) {}
  Index(Tensor tensor) : item(std::move(tensor)) {}

  std::variant<std::int64_t, bool, Slice, Ellipsis, NewAxis, Tensor> item;
};

/// `x[indices]`, as in `index(x, {0, Slice{1}, Ellipsis{}, rows})`. It is a view unless a bool, a
/// mask or an index tensor with axes is among them. A mask waits for its device, and so does an
/// integer tensor without axes, except in a capture, where that gives a copy.
Tensor index(const Tensor& x, const std::vector<Index>& indices);

/// `x[indices] = values`, or `+=` once for each time that an element is named. Setting the elements
/// under a single mask to one value waits for nothing.
const Tensor& index_put_(const Tensor& x, const std::vector<Index>& indices,
                         const TensorOrScalar& values, bool accumulate = false);
Tensor index_put(const Tensor& x, const std::vector<Index>& indices, const TensorOrScalar& values,
                 bool accumulate = false);

// Here `index` has as many axes as `x`, and names a position along `dim` for each of its own.

/// `out[i][j] = x[index[i][j]][j]` for `dim` 0.
Tensor gather(const Tensor& x, int dim, const Tensor& index);
/// `gather`, with the other axes broadcast and negative indices counted from the end. Without a
/// `dim`, both are flattened.
Tensor take_along_dim(const Tensor& x, const Tensor& index, std::optional<int> dim = {});
/// `x[index[i][j]][j] = source[i][j]` for `dim` 0. The source may be larger than the index.
const Tensor& scatter_(const Tensor& x, int dim, const Tensor& index, const TensorOrScalar& source);
Tensor scatter(const Tensor& x, int dim, const Tensor& index, const TensorOrScalar& source);
const Tensor& scatter_add_(const Tensor& x, int dim, const Tensor& index, const Tensor& source);
Tensor scatter_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source);

// Here `index` is a vector that names whole slices along `dim`, and `source` has one for each.

Tensor index_select(const Tensor& x, int dim, const Tensor& index);
const Tensor& index_add_(const Tensor& x, int dim, const Tensor& index, const Tensor& source,
                         Scalar alpha = 1);
Tensor index_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source,
                 Scalar alpha = 1);
const Tensor& index_copy_(const Tensor& x, int dim, const Tensor& index, const Tensor& source);
Tensor index_copy(const Tensor& x, int dim, const Tensor& index, const Tensor& source);
/// `value` is a number or has no axes. Negative indices count from the end.
const Tensor& index_fill_(const Tensor& x, int dim, const Tensor& index,
                          const TensorOrScalar& value);
Tensor index_fill(const Tensor& x, int dim, const Tensor& index, const TensorOrScalar& value);

/// Rows of `table` [V, K] for `ids` [...]. The row `padding_index` gets no gradient.
Tensor embedding(const Tensor& ids, const Tensor& table,
                 std::optional<std::int64_t> padding_index = {});

// These wait for the device to count, so they cannot be captured. A `mask` holds bool and
// broadcasts with `x`.

/// i64 [N, x.dim()]: the coordinates of the elements that are not zero, in row-major order.
Tensor nonzero(const Tensor& x);
/// The same, as one vector for each axis: Python's `nonzero(x, as_tuple=True)` and `where(x)`.
std::vector<Tensor> nonzero_tuple(const Tensor& x);
/// A vector of the elements under the mask.
Tensor masked_select(const Tensor& x, const Tensor& mask);
/// Writes the first elements of `source`, in row-major order, to those under the mask.
const Tensor& masked_scatter_(const Tensor& x, const Tensor& mask, const Tensor& source);
Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source);

}  // namespace heddle
