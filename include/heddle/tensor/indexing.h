// Reading and writing elements by their indices.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle {

/// Rows of `table` [V, K] for i32 or i64 `ids` [...], which are on its device or, outside a
/// capture, on "cpu".
///
/// An id outside the table throws `IndexError` where the ids are on "cpu" and no capture is in
/// progress. Elsewhere a check would have to wait, and the id gives a row of NaN.
Tensor embedding(const Tensor& ids, const Tensor& table);

}  // namespace heddle
