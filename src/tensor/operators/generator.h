// The state behind random tensors. It lives on each device, so each replay of a graph draws anew.
#pragma once

#include <functional>

#include <heddle/tensor/tensor.h>

namespace heddle::tensors {

/// Calls `draw` with the seed and the number of earlier draws, which are i64 without axes. When a
/// `checkpoint` runs again, they are those of its first run.
void with_random_state(const Device& device,
                       const std::function<void(const Tensor& seed, const Tensor& call)>& draw);

}  // namespace heddle::tensors
