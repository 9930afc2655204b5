// What the operators on sparse tensors share.
#pragma once

#include <heddle/tensor.h>

#include "libs/sparse/structure.h"

namespace heddle::sparse {

/// The values that `a` has at the pattern's places.
Tensor sampled(const Pattern& pattern, const SparseTensor& a);

}  // namespace heddle::sparse
