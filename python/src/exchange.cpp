// Sharing memory with other frameworks, through DLPack.
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <algorithm>

#include "base/fail.h"
#include "operators.h"
#include "runtime/interruptible.h"
#include "tensor/queue.h"

namespace heddle::python {
namespace {

using Code = nb::dlpack::dtype_code;
/// DLPack's kind of device, and its ordinal.
using DeviceId = std::pair<int, int>;

/// The `stream` of a consumer that sees to the order itself.
constexpr std::intptr_t kNoStream = -1;

nb::dlpack::dtype to_dlpack(DType dtype) {
  const Code code = dtype == DType::boolean      ? Code::Bool
                    : is_signed_integer(dtype)   ? Code::Int
                    : is_unsigned_integer(dtype) ? Code::UInt
                    : is_complex(dtype)          ? Code::Complex
                    : dtype == DType::f8_e4m3    ? Code::Float8_E4M3FN
                    : dtype == DType::f8_e5m2    ? Code::Float8_E5M2
                    : dtype == DType::bf16       ? Code::Bfloat
                                                 : Code::Float;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DType to_dtype(nb::dlpack::dtype foreign) {
  for (int i = 0; i <= static_cast<int>(DType::complex128); ++i) {
    if (to_dlpack(static_cast<DType>(i)) == foreign) return static_cast<DType>(i);
  }
  fail<UnsupportedError>("tensor: no dtype matches DLPack's code {} with {} bits", foreign.code,
                         foreign.bits);
}

DeviceId device_id(const Device& device) {
  const std::string& backend = device.target().backend;
  if (backend == "cpu") return {nb::device::cpu::value, 0};
  if (backend != "cuda")
    fail<UnsupportedError>("dlpack: the memory of {} cannot be shared", device.name());
  return {nb::device::cuda::value, std::stoi(device.name().substr(backend.size() + 1))};
}

Device to_device(DeviceId id) {
  if (id.first == nb::device::cpu::value || id.first == nb::device::cuda_host::value)
    return Device("cpu");
  if (id.first != nb::device::cuda::value)
    fail<UnsupportedError>("from_dlpack: DLPack's device {} is neither cpu nor cuda", id.first);
  return Device(fmt::format("cuda:{}", id.second));
}

std::intptr_t native_stream(const Device& device) {
  return reinterpret_cast<std::intptr_t>(device.stream().native_handle());
}

/// The array keeps the tensor's storage alive.
template <class Framework>
nb::object share(const Tensor& tensor, void* address) {
  auto held = std::make_unique<Tensor>(tensor.detach());
  const nb::capsule owner(held.get(), [](void* p) noexcept { delete static_cast<Tensor*>(p); });
  std::ignore = held.release();
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const auto [kind, ordinal] = device_id(tensor.device());
  return nb::cast(nb::ndarray<Framework>(address, shape.size(), shape.data(), owner,
                                         tensor.strides().data(), to_dlpack(tensor.dtype()), kind,
                                         ordinal));
}

/// The tensor's address, once its values are ready for work on the consumer's stream.
void* ready_address(const Tensor& tensor, std::optional<std::intptr_t> consumer) {
  void* address = tensor.data_ptr();
  const Device device = tensor.device();
  const tensors::Queue::InOrder in_order(tensors::queue_of(tensor));
  if (consumer != kNoStream && consumer != native_stream(device)) {
    runtime::poll_until_idle(device.stream());
    device.stream().synchronize();
  }
  return address;
}

nb::capsule export_capsule(const Tensor& self, std::optional<std::intptr_t> stream,
                           nb::handle max_version, std::optional<DeviceId> device,
                           std::optional<bool> copy) {
  if (self.requires_grad())
    throw nb::buffer_error("__dlpack__: the tensor requires a gradient; call .detach() first");
  Tensor tensor = self;
  void* address = without_gil([&] {
    if (device && to_device(*device) != self.device()) {
      if (copy == false) throw nb::buffer_error("__dlpack__: another device needs a copy");
      tensor = self.to(to_device(*device));
    } else if (copy == true) {
      tensor = self.clone();
    }
    return ready_address(tensor, stream);
  });
  return nb::cast<nb::capsule>(
      share<nb::array_api>(tensor, address).attr("__dlpack__")("max_version"_a = max_version));
}

nb::object to_numpy(const Tensor& self) {
  if (self.requires_grad() && is_grad_enabled())
    throw Error("numpy: the tensor requires a gradient; call .detach() first");
  if (self.device() != Device("cpu"))
    throw nb::type_error("numpy: the tensor is not on cpu; call .cpu() first");
  if (is_floating(self.dtype()) && to_dlpack(self.dtype()).code != static_cast<int>(Code::Float))
    throw nb::type_error("numpy: NumPy has neither bfloat16 nor float8; call .float() first");
  return share<nb::numpy>(self, without_gil([&] { return ready_address(self, {}); }));
}

/// Asks the producer to make its work come before that of the device's stream.
nb::object request_capsule(nb::handle source) {
  const Device device = to_device(nb::cast<DeviceId>(source.attr("__dlpack_device__")()));
  const nb::dict options;
  if (device != Device("cpu")) options["stream"] = native_stream(device);
  try {
    return source.attr("__dlpack__")("max_version"_a = nb::make_tuple(1, 0), **options);
  } catch (const nb::python_error& error) {
    // A producer from before DLPack 1.0 takes no version.
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return source.attr("__dlpack__")(**options);
}

Tensor from_dlpack(nb::handle source) {
  const bool is_capsule = nb::isinstance<nb::capsule>(source);
  if (!is_capsule && !nb::hasattr(source, "__dlpack__"))
    throw nb::type_error("from_dlpack: the object has no __dlpack__ method");
  // PyTorch would export it without its sign.
  if (nb::hasattr(source, "is_neg") && nb::cast<bool>(source.attr("is_neg")()))
    throw nb::buffer_error("from_dlpack: the tensor is lazily negated; call resolve_neg() first");
  const auto array = std::make_shared<nb::ndarray<>>();
  if (!nb::try_cast(is_capsule ? nb::borrow(source) : request_capsule(source), *array, false))
    throw nb::buffer_error("from_dlpack: the array is read-only or its capsule is used; copy it");
  const DType dtype = to_dtype(array->dtype());
  const Shape shape(array->shape_ptr(), array->shape_ptr() + array->ndim());
  Strides strides = contiguous_strides(shape);
  std::int64_t extent = element_count(shape) > 0 ? 1 : 0;
  for (std::size_t axis = 0; extent > 0 && axis < shape.size(); ++axis) {
    const std::int64_t stride = array->stride(axis);
    HEDDLE_REQUIRE(stride >= 0 || shape[axis] == 1,
                   "from_dlpack: axis {} has the negative stride {}; copy the array", axis, stride);
    strides[axis] = std::max<std::int64_t>(stride, 0);
    extent += (shape[axis] - 1) * stride;
  }
  const Device device = to_device({array->device_type(), array->device_id()});
  return without_gil([&] {
    return from_view({device.adopt(dtype, array->data(), extent, array), shape, strides});
  });
}

Tensor copy_array(const nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>& array,
                  std::optional<DType> dtype, const std::optional<DeviceName>& device) {
  const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  return from_host(array.data(), to_dtype(array.dtype()), shape, to_options(dtype, device));
}

}  // namespace

void bind_exchange(Operators& bind, nb::module_& module) {
  const auto none = nb::none();
  bind.functions.def("from_dlpack", from_dlpack, "ext_tensor"_a);
  module.def("copy_array", copy_array, "array"_a.noconvert(), "dtype"_a.none(), "device"_a.none(),
             ReleaseGil());
  bind.tensor
      .def("__dlpack__", export_capsule, nb::kw_only(), "stream"_a = none, "max_version"_a = none,
           "dl_device"_a = none, "copy"_a = none)
      .def("__dlpack_device__", [](const Tensor& self) { return device_id(self.device()); })
      .def(
          "numpy",
          [](const Tensor& self, bool force) {
            return to_numpy(force ? without_gil([&] { return self.detach().to(Device("cpu")); })
                                  : self);
          },
          nb::kw_only(), "force"_a = false,
          nb::sig("def numpy(self, *, force: bool = False) -> numpy.ndarray"))
      .def(
          "__array__",
          [](const Tensor& self, nb::handle dtype, nb::handle copy) {
            return nb::module_::import_("numpy").attr("array")(to_numpy(self), dtype,
                                                               "copy"_a = copy);
          },
          "dtype"_a = none, "copy"_a = none)
      .def(
          "data_ptr",
          [](const Tensor& self) { return reinterpret_cast<std::uintptr_t>(self.data_ptr()); },
          ReleaseGil());
  // Makes `numpy.float32(2) * tensor` a tensor.
  bind.tensor.attr("__array_priority__") = 1000;
}

}  // namespace heddle::python
