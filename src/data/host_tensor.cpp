#include "data/host_tensor.h"

#include "base/fail.h"
#include "runtime/program.h"
#include "tensor/queue.h"

namespace heddle::data {
namespace {

const Device& host_device() {
  static const Device device("cpu");
  return device;
}

}  // namespace

HostTensor::HostTensor(DType dtype, const Shape& shape) {
  const Stream stream = host_device().stream();
  HEDDLE_REQUIRE(!runtime::is_capturing(stream),
                 "dataset: a graph cannot record reading a sample; read it before the capture");
  const AnyBuffer buffer = stream.allocate(dtype, element_count(shape));
  tensor = tensors::wrap({buffer, shape});
  bytes = static_cast<std::byte*>(runtime::address_of(buffer));
}

bool is_plain_memory(const Tensor& tensor) {
  return tensor.device() == host_device() && !tensor.requires_grad();
}

const std::byte* host_bytes(const Tensor& tensor) {
  const View view = tensors::queue_of(tensor).memory(tensors::region_of(tensor));
  return static_cast<const std::byte*>(runtime::address_of(view.buffer()));
}

}  // namespace heddle::data
