// The strides of results. They are PyTorch's, since they decide whether a later `reshape` is a
// view.
#pragma once

#include <span>

#include "tensor/storage.h"

namespace heddle::tensors {

/// Strides without gaps that keep the order in which the region's axes lie in memory.
Strides dense_strides_like(const Region& region);

/// The same for regions of one shape. Of those that tell two axes apart, the first orders them.
Strides dense_strides_like(std::span<const Region> regions);

}  // namespace heddle::tensors
