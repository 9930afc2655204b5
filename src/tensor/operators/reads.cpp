// Reads on the host.
#include <array>

#include "base/fail.h"
#include "runtime/interruptible.h"
#include "tensor/checks.h"
#include "tensor/host_values.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

void Tensor::copy_to_host(void* elements) const {
  const Tensor dense = detach().contiguous();
  const auto read = [&](const Stream& stream, Views, Views reads) {
    runtime::poll_until_idle(stream);
    stream.read(elements, reads[0].buffer());
  };
  queue_of(*this).run({"read", read, {}, {region_of(dense)}});
}

Readback read_async(const std::vector<Tensor>& tensors) {
  HEDDLE_REQUIRE(!tensors.empty(), "read_async: there are no tensors to read");
  std::vector<Tensor> dense;
  std::vector<Region> regions;
  for (const Tensor& tensor : tensors) {
    require_same_device("read_async", tensors[0], tensor);
    regions.push_back(region_of(dense.emplace_back(tensor.detach().contiguous())));
  }
  std::optional<Readback> readback;
  const auto read = [&](const Stream& stream, Views, Views reads) {
    std::vector<AnyBuffer> buffers;
    for (const View& view : reads) buffers.push_back(view.buffer());
    readback = stream.read_async(buffers);
  };
  queue_of(tensors[0]).run({"read_async", read, {}, std::move(regions)});
  return readback.value();
}

Scalar Tensor::item() const {
  HEDDLE_REQUIRE(numel() == 1, "item: the shape {} has {} elements, and must have one",
                 to_string(shape()), numel());
  // Converting on the host spares a kernel.
  std::array<std::byte, sizeof(std::complex<double>)> bytes{};
  copy_to_host(bytes.data());
  return scalar_at(bytes.data(), dtype());
}

}  // namespace heddle
