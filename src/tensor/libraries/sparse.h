// What the operators on sparse tensors share.
#pragma once

#include <heddle/tensor.h>

#include "libs/sparse/structure.h"

namespace heddle::sparse {

/// The values that `a` has at the pattern's places.
Tensor sampled(const Pattern& pattern, const SparseTensor& a);

/// `gather`, where each of the entries at one place gets the whole element.
SparseTensor at_entries(const Tensor& dense, const Pattern& pattern);

}  // namespace heddle::sparse
