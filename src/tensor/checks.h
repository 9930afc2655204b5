// Checks of arguments that several operators share.
#pragma once

#include "tensor/storage.h"

namespace heddle::tensors {

/// `dim` among `rank` axes, counted from the front. As in PyTorch, a tensor without axes takes 0
/// and -1.
int checked_axis(const char* operation, int dim, int rank);

/// The same, for an axis that must really be there.
int existing_axis(const char* operation, const Tensor& tensor, int dim);

Shape broadcast_shapes(const char* operation, const Shape& a, const Shape& b);

/// The region with stride 0 along the axes that it gains or stretches.
Region broadcast_to(const char* operation, const Region& region, const Shape& shape);

/// The same bytes as another dtype. Where the widths differ, the last size changes.
Region reinterpreted(const char* operation, Region region, DType dtype);

/// The order that undoes this one, whose axes are counted from the front.
Dims inverse_permutation(const Dims& order);

void require_same_device(const char* operation, const Tensor& a, const Tensor& b);

/// Throws unless each position of the tensor is an element of its own.
void require_writable(const char* operation, const Tensor& tensor);

/// Whether the host can use the device's addresses.
bool is_host(const Device& device);

}  // namespace heddle::tensors
