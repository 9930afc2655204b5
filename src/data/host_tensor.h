// Tensors on "cpu" as plain memory. Going past the device's stream spares a call for each sample,
// and lets workers go on while another thread's kernels run there.
#pragma once

#include <cstddef>

#include <heddle/tensor/tensor.h>

namespace heddle::data {

/// A new row-major tensor, whose elements are to be written before it is used.
struct HostTensor {
  HostTensor(DType dtype, const Shape& shape);

  Tensor tensor;
  std::byte* bytes;
};

/// Whether copying its bytes copies all there is to it: it is on "cpu" and needs no gradient.
bool is_plain_memory(const Tensor& tensor);

/// The first element of such a tensor, once the queued calls on it have run.
const std::byte* host_bytes(const Tensor& tensor);

}  // namespace heddle::data
