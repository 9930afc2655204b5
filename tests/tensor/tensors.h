// What the tensor tests share. Values are compared with PyTorch's in tests/python.
#pragma once

#include <gmock/gmock.h>

#include <heddle/tensor.h>

#include "support/devices.h"
#include "support/errors.h"

namespace heddle::test {

class TensorTest : public OnEachDevice {
 public:
  static TensorOptions on(std::optional<DType> dtype = {}) { return {dtype, device()}; }

  /// 0, 1, 2 and so on, already in memory.
  static Tensor counting(const Shape& shape, DType dtype = DType::f32) {
    Tensor result = arange(element_count(shape), on(dtype)).view(shape);
    device().synchronize();
    return result;
  }

  /// What the calls of `work` add to the device's counters.
  template <class Work>
  static KernelStats cost(Work work) {
    device().synchronize();
    const KernelStats before = device().kernel_stats();
    work();
    device().synchronize();
    const KernelStats after = device().kernel_stats();
    return {.compiled = after.compiled + after.from_disk - before.compiled - before.from_disk,
            .launches = after.launches - before.launches};
  }
};

inline std::vector<float> floats(const Tensor& tensor) { return tensor.to_vector<float>(); }

}  // namespace heddle::test
