// Sums of products over labelled axes: what `einsum` and `tensordot` share.
#pragma once

#include <vector>

#include <heddle/tensor/tensor.h>

namespace heddle::tensors {

using Labels = std::vector<int>;

/// A tensor with a label for each axis, and none twice.
struct Term {
  Tensor tensor;
  Labels labels;
};

/// The product of the terms, summed over the labels that `output` lacks. The axes of one label have
/// one size, or else size 1.
Tensor contract(const char* name, std::vector<Term> terms, const Labels& output);

}  // namespace heddle::tensors
