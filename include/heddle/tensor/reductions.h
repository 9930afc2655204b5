// Reductions over axes, where no axes means all of them. f16 and bf16 accumulate in f32. To work in
// another dtype, convert first: the conversion fuses.
#pragma once

#include <optional>

#include <heddle/tensor/tensor.h>

namespace heddle {

/// For these two, integers and bools give i64.
Tensor sum(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
Tensor prod(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
Tensor mean(const Tensor& x, const Dims& dims = {}, bool keepdim = false);

/// These divide by the count less `correction`.
Tensor var(const Tensor& x, const Dims& dims = {}, bool keepdim = false, double correction = 1);
Tensor std(const Tensor& x, const Dims& dims = {}, bool keepdim = false, double correction = 1);
/// The vector norm of order `p`, which may be an infinity. Order 0 counts what is not zero.
Tensor norm(const Tensor& x, double p = 2, const Dims& dims = {}, bool keepdim = false);
Tensor logsumexp(const Tensor& x, const Dims& dims = {}, bool keepdim = false);

/// Of what is not zero. As in PyTorch, u8 gives u8, and every other dtype bool.
Tensor any(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
Tensor all(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
Tensor count_nonzero(const Tensor& x, const Dims& dims = {}, bool keepdim = false);

// Extremes. A NaN is both the largest and the smallest value. An empty axis throws `IndexError`.

/// Equal extremes share the gradient.
Tensor amax(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
Tensor amin(const Tensor& x, const Dims& dims = {}, bool keepdim = false);
/// The i64 index of the first extreme, along `dim` or in the flattened tensor.
Tensor argmax(const Tensor& x, std::optional<int> dim = {}, bool keepdim = false);
Tensor argmin(const Tensor& x, std::optional<int> dim = {}, bool keepdim = false);

struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};
/// The first extreme along `dim`, which gets the whole gradient.
ValuesAndIndices max(const Tensor& x, int dim, bool keepdim = false);
ValuesAndIndices min(const Tensor& x, int dim, bool keepdim = false);

Tensor softmax(const Tensor& x, int dim);
Tensor log_softmax(const Tensor& x, int dim);

// These two wait for the device.

/// Whether the shapes and all the values are the same.
bool equal(const Tensor& a, const Tensor& b);
/// Whether `isclose` holds everywhere.
bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8,
              bool equal_nan = false);

}  // namespace heddle
