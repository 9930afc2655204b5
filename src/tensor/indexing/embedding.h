#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle::tensors {

/// `embedding` for a model's own tokens, which are on the table's device. Its kernel has no
/// assertion, which would keep it from overlapping its neighbours and make replays wait for a log.
/// So an id outside the table gives a row of NaN.
Tensor embed_tokens(const Tensor& ids, const Tensor& table);

}  // namespace heddle::tensors
