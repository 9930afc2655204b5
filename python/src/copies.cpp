// Copies and conversions.
#include <nanobind/stl/pair.h>

#include "base/fail.h"
#include "operators.h"
#include "tensor/promotion.h"

namespace heddle::python {
namespace {

Tensor convert(Self self, const std::optional<DeviceName>& device, std::optional<DType> dtype,
               bool /*non_blocking*/, bool copy) {
  const Tensor result =
      self.to(device ? Device(*device) : self.device(), dtype.value_or(self.dtype()));
  return copy && result.is_same(self) ? self.clone() : result;
}

/// A leaf with the same values, and a copy of the gradient. Handles to the same elements stay so.
Tensor deep_copy(Self self, const nb::dict& memo) {
  if (!self.is_leaf()) throw Error("deepcopy: only a leaf can be copied; call .detach() first");
  const tensors::Region& region = tensors::region_of(self);
  const std::string key =
      fmt::format("heddle {} {} {} {} {}", fmt::ptr(region.storage.get()), region.offset,
                  self.dtype(), to_string(region.shape), to_string(region.strides));
  // The original is kept too, so that no other storage takes its address.
  std::pair<Tensor, Tensor> known;
  with_gil([&] { nb::try_cast(memo.attr("get")(key), known); });
  if (!known.first.defined()) known = {self, self.detach().clone()};
  with_gil([&] { memo[key.c_str()] = known; });
  const Tensor copy = known.second.detach().requires_grad_(self.requires_grad());
  tensors::Access::state(copy)->is_parameter = tensors::Access::state(self)->is_parameter;
  if (const Tensor grad = self.grad(); grad.defined()) copy.set_grad(grad.detach().clone());
  return copy;
}

Tensor filled_by(Self self, Self value) {
  if (value.dim() != 0) throw ValueError("fill_: the value has axes; use copy_");
  return self.copy_(value);
}

}  // namespace

void bind_copies(Operators& bind) {
  const auto non_blocking = "non_blocking"_a = false;
  const auto copy = "copy"_a = false;
  bind.both("clone", &Tensor::clone);
  bind.method("__deepcopy__", deep_copy, "memo"_a);
  bind.method(
      "__copy__", +[](Self self) { return self.detach().requires_grad_(self.requires_grad()); });
  bind.method("contiguous", nb::overload_cast<MemoryFormat>(&Tensor::contiguous, nb::const_),
              "memory_format"_a = MemoryFormat::contiguous);
  bind.method(
      "to",
      [](Self self, DType dtype, bool wait, bool always) {
        return convert(self, {}, dtype, wait, always);
      },
      "dtype"_a.noconvert(), non_blocking, copy);
  bind.method(
      "to", +[](Self self, Self other) { return self.to(other.device(), other.dtype()); },
      "other"_a);
  bind.method("to", convert, "device"_a = nb::none(), "dtype"_a = nb::none(), non_blocking, copy);
  bind.method(
      "to",
      [](Self self, const std::optional<DeviceName>& device, std::optional<DType> dtype, bool wait,
         bool always, MemoryFormat format) {
        return convert(self, device, dtype, wait, always).contiguous(format);
      },
      "device"_a = nb::none(), "dtype"_a = nb::none(), non_blocking, copy, nb::kw_only(),
      "memory_format"_a);
  bind.method(
      "to",
      [](Self self, DType dtype, MemoryFormat format) { return self.to(dtype).contiguous(format); },
      "dtype"_a.noconvert(), nb::kw_only(), "memory_format"_a);
  bind.method(
      "type_as", +[](Self self, Self other) { return self.to(other.device(), other.dtype()); },
      "other"_a);
  for (const char* name : {"cpu", "cuda"})
    bind.method(name, [name](Self self) { return self.to(Device(name)); });
  using enum DType;
  for (const auto& [name, dtype] : {std::pair{"bool", boolean},
                                    {"byte", u8},
                                    {"char", i8},
                                    {"short", i16},
                                    {"int", i32},
                                    {"long", i64},
                                    {"half", f16},
                                    {"bfloat16", bf16},
                                    {"float", f32},
                                    {"double", f64},
                                    {"cfloat", complex64},
                                    {"cdouble", complex128}})
    bind.method(name, [dtype = dtype](Self self) { return self.to(dtype); });

  bind.method(
      "copy_", [](Self self, Self source, bool /*non_blocking*/) { return self.copy_(source); },
      "src"_a, non_blocking);
  bind.method("fill_", filled_by, "value"_a);
  bind.method("fill_", &Tensor::fill_, "value"_a);
  bind.method("zero_", &Tensor::zero_);

  bind.function(
      "promote_types",
      [](DType a, DType b) {
        for (const DType dtype : {a, b}) {
          if (a != b) tensors::require_arithmetic("promote_types", dtype);
        }
        return tensors::promote(a, b);
      },
      "type1"_a, "type2"_a);
  bind.function(
      "result_type",
      [](Other a, Other b) { return tensors::common_dtype("result_type", std::array{a, b}); },
      "tensor1"_a, "tensor2"_a);
}

}  // namespace heddle::python
