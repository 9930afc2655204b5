// What the binding files share.
//
// Release the GIL around every call that can use a stream or a tensor's queue. Such a call may wait
// for another thread that is freeing NumPy's or PyTorch's memory, which takes the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <heddle/tensor.h>

#include "gil.h"
#include "tensor/storage.h"

namespace heddle::python {

namespace nb = nanobind;
using nb::literals::operator""_a;

using ReleaseGil = nb::call_guard<ReleasedGil>;

/// An argument that is a `Device` or its name. It is opened inside the call, so that an absent
/// device is reported as that and not as an argument of the wrong type.
struct DeviceName {
  std::string name;
  operator Device() const { return Device(name); }
};

inline TensorOptions to_options(std::optional<DType> dtype, const std::optional<DeviceName>& device,
                                bool requires_grad = false) {
  return {dtype, device ? std::optional<Device>(*device) : std::nullopt, requires_grad};
}

/// An argument that is one axis, a sequence of them, or `None` for all.
struct Axes {
  Dims dims;
  bool is_none = true;
};

void bind_runtime(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_readback(nb::module_& module);
void bind_profiler(nb::module_& module);
void bind_kernel_cache(nb::module_& module);
void bind_autotune(nb::module_& module);
void bind_modes(nb::module_& module);
void bind_io(nb::module_& module);
void bind_distributed(nb::module_& module);
void bind_nn(nb::module_& module);
void bind_data(nb::module_& module);
void bind_finetune(nb::module_& module);
void bind_text(nb::module_& module);
void bind_llm(nb::module_& module);
void bind_lora(nb::module_& module);
void bind_hybrid_models(nb::module_& module);
void bind_adapters(nb::module_& module);
void bind_chat(nb::module_& module);

/// Nothing unless the object is a bool, an integer of 64 bits, or a real or complex number.
std::optional<Scalar> to_scalar(nb::handle object) noexcept;
/// The value of a tensor that has no axes and requires no gradient.
std::optional<Scalar> lone_value(const Tensor& tensor) noexcept;
/// A copy on "cpu", if the object is a NumPy array of numbers.
std::optional<Tensor> array_as_tensor(nb::handle object) noexcept;
nb::object from_scalar(const Scalar& scalar);

/// Integers that were given one by one, or as one sequence.
Shape to_shape(const nb::args& sizes);

/// A reference that any thread may drop, with or without the GIL.
std::shared_ptr<nb::object> share_object(nb::object object);

/// For every class of `nn::Module`, so that Python can collect its cycles.
const PyType_Slot* module_slots();

/// A `heddle.OutOfMemoryError`.
nb::object to_exception(const OutOfMemoryError& error);

/// A `str`, or an `os.PathLike`.
std::string to_path(nb::handle path);

}  // namespace heddle::python

namespace nanobind::detail {

template <class T>
struct type_caster<heddle::SmallVector<T>> : list_caster<heddle::SmallVector<T>, T> {};

/// A tensor has one Python object for as long as that lives, so `is` and dictionaries work.
template <>
struct type_caster<heddle::Tensor> : type_caster_base<heddle::Tensor> {
  using Base = type_caster_base<heddle::Tensor>;

  template <class T>
  static handle from_cpp(T&& tensor, rv_policy /*policy*/, cleanup_list* cleanup) noexcept {
    if (!tensor.defined()) return none().release();
    const void*& place = heddle::tensors::Access::state(tensor)->binding;
    if (place != nullptr) {
      // The address is only looked up: its object may be gone, or be another's by now.
      object known = steal(
          Base::from_cpp(static_cast<const heddle::Tensor*>(place), rv_policy::none, nullptr));
      if (known.is_valid() && inst_ptr<heddle::Tensor>(known)->is_same(tensor))
        return known.release();
    }
    const handle made = Base::from_cpp(heddle::Tensor(tensor), rv_policy::move, cleanup);
    if (made.is_valid()) place = inst_ptr<heddle::Tensor>(made);
    return made;
  }
};

/// A pair of tensors becomes the named tuple of that name in `heddle._types`.
template <class Pair>
handle to_named_pair(const char* name, const Pair& pair) noexcept {
  try {
    const auto& [first, second] = pair;
    return module_::import_("heddle._types").attr(name)(first, second).release();
  } catch (python_error& error) {
    error.restore();
    return {};
  }
}

#define HEDDLE_NAMED_PAIR(Pair)                                                           \
  template <>                                                                             \
  struct type_caster<heddle::Pair> {                                                      \
    NB_TYPE_CASTER(heddle::Pair, const_name("heddle._types." #Pair))                      \
    static handle from_cpp(const heddle::Pair& pair, rv_policy, cleanup_list*) noexcept { \
      return to_named_pair(#Pair, pair);                                                  \
    }                                                                                     \
  };
HEDDLE_NAMED_PAIR(ExpertChoices)
HEDDLE_NAMED_PAIR(Histogram)
HEDDLE_NAMED_PAIR(ValuesAndIndices)
#undef HEDDLE_NAMED_PAIR

template <>
struct type_caster<heddle::python::Axes> {
  NB_TYPE_CASTER(heddle::python::Axes, const_name("int | collections.abc.Sequence[int]"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.is_none = source.is_none();
    if (value.is_none) return true;
    if (PyBool_Check(source.ptr()) || isinstance<heddle::Tensor>(source)) return false;
    int dim = 0;
    if (!try_cast(source, dim)) return try_cast(source, value.dims);
    value.dims = {dim};
    return true;
  }
};

/// For `Scalar` and `TensorOrScalar`, which have no default value.
template <class T>
struct NumberCaster {
  using Value = T;
  template <class U>
  using Cast = movable_cast_t<U>;
  template <class U>
  static constexpr bool can_cast() {
    return true;
  }
  explicit operator T&() { return value; }
  explicit operator T&&() { return std::move(value); }

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const bool is_tensor = isinstance<heddle::Tensor>(source) && inst_ready(source);
    if constexpr (std::is_same_v<T, heddle::TensorOrScalar>) {
      if (is_tensor) value = *inst_ptr<heddle::Tensor>(source);
      if (is_tensor) return true;
    }
    const auto scalar = is_tensor ? heddle::python::lone_value(*inst_ptr<heddle::Tensor>(source))
                                  : heddle::python::to_scalar(source);
    if (scalar) value = *scalar;
    if constexpr (std::is_same_v<T, heddle::TensorOrScalar>) {
      const auto array = scalar ? std::nullopt : heddle::python::array_as_tensor(source);
      if (array) value = *array;
      if (array) return true;
    }
    return scalar.has_value();
  }

  T value = 0;
};

template <>
struct type_caster<heddle::Scalar> : NumberCaster<heddle::Scalar> {
  static constexpr auto Name =
      const_name("complex | numpy.generic | ") + const_name<heddle::Tensor>();
};

template <>
struct type_caster<heddle::TensorOrScalar> : NumberCaster<heddle::TensorOrScalar> {
  static constexpr auto Name =
      const_name<heddle::Tensor>() + const_name(" | complex | numpy.generic | numpy.ndarray");
};

template <>
struct type_caster<heddle::python::DeviceName> {
  NB_TYPE_CASTER(heddle::python::DeviceName, const_name<heddle::Device>() + const_name(" | str"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (!isinstance<heddle::Device>(source) || !inst_ready(source))
      return try_cast(source, value.name);
    value.name = inst_ptr<heddle::Device>(source)->name();
    return true;
  }
};

}  // namespace nanobind::detail
