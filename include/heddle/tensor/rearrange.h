// Copies of tensors with their elements in other places, as PyTorch makes them.
#pragma once

#include <optional>
#include <vector>

#include <heddle/tensor/tensor.h>

namespace heddle {

/// Joins tensors along an axis, in the dtype that they promote to. One of shape [0] goes with any.
Tensor cat(const std::vector<Tensor>& tensors, int dim = 0);
/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& tensors, int dim = 0);

/// What `pad` puts before `a b c`.
enum class PadMode : std::uint8_t {
  constant,   ///< The value.
  reflect,    ///< `c b`, at most.
  replicate,  ///< `a a ...`
  circular,   ///< `a b c`, at most.
};

/// `widths` has a pair for each padded axis, from the last backwards: what to add before and after.
/// A negative width removes. Only `PadMode::constant` takes a value.
Tensor pad(const Tensor& x, const Shape& widths, PadMode mode = PadMode::constant,
           Scalar value = 0);

Tensor flip(const Tensor& x, const Dims& dims);
/// Moves elements towards the end of each axis, and those that fall off to its start. With no
/// `dims`, one shift moves them in row-major order.
Tensor roll(const Tensor& x, const Shape& shifts, const Dims& dims = {});

/// Copies of `x` end to end, with a count for each axis and for any new leading ones.
Tensor repeat(const Tensor& x, const Shape& repeats);
/// `repeat`, where leading axes without a count get 1.
Tensor tile(const Tensor& x, const Shape& repeats);
/// Each slice along `dim`, or each element of the flattened tensor, several times in a row.
Tensor repeat_interleave(const Tensor& x, std::int64_t repeats, std::optional<int> dim = {});

// Diagonal 0 is the main one of the last two axes, and positive ones lie above it.

/// Zeros above the diagonal.
Tensor tril(const Tensor& x, std::int64_t diagonal = 0);
const Tensor& tril_(const Tensor& x, std::int64_t diagonal = 0);
/// Zeros below it.
Tensor triu(const Tensor& x, std::int64_t diagonal = 0);
const Tensor& triu_(const Tensor& x, std::int64_t diagonal = 0);
/// A square matrix with a vector on that diagonal, or a copy of that diagonal of a matrix.
Tensor diag(const Tensor& x, std::int64_t diagonal = 0);

}  // namespace heddle
