// Tensors on their way to the host.
#include "base/fail.h"
#include "bindings.h"
#include "runtime/interruptible.h"

namespace heddle::python {
namespace {

struct TensorReadback {
  struct Layout {
    DType dtype;
    Shape shape;
  };

  Readback readback;
  std::vector<Layout> layouts;
};

TensorReadback start_reading(const std::vector<Tensor>& tensors) {
  TensorReadback result{read_async(tensors)};
  for (const Tensor& tensor : tensors) result.layouts.push_back({tensor.dtype(), tensor.shape()});
  return result;
}

void wait_for_readback(const TensorReadback& self) {
  runtime::poll_until([&] { return self.readback.done(); });
  self.readback.wait();
}

Tensor arrived(const TensorReadback& self, std::int64_t index) {
  const std::int64_t count = std::ssize(self.layouts);
  if (index < -count || index >= count)
    fail<IndexError>("readback: there is no tensor {} among {}", index, count);
  if (index < 0) index += count;
  wait_for_readback(self);
  const std::span<const std::byte> bytes = self.readback.bytes(index);
  return from_host(bytes.data(), self.layouts[index].dtype, self.layouts[index].shape);
}

}  // namespace

void bind_readback(nb::module_& module) {
  nb::class_<TensorReadback>(module, "Readback")
      .def("done", [](const TensorReadback& self) { return self.readback.done(); })
      .def("wait", wait_for_readback, ReleaseGil())
      .def("__len__", [](const TensorReadback& self) { return self.layouts.size(); })
      .def("__getitem__", arrived, "index"_a, ReleaseGil());
  module.def("read_async", start_reading, "tensors"_a, ReleaseGil());
}

}  // namespace heddle::python
