// A tensor's attributes, views, indexing and copies.
#include <algorithm>

#include "bindings.h"

namespace heddle::python {
namespace {

using Self = const Tensor&;

nb::tuple to_tuple(const Shape& sizes) { return nb::tuple(nb::cast(sizes)); }

/// Python's rule for slices: a bound too large for 64 bits is as good as the largest.
std::optional<std::int64_t> slice_bound(nb::handle bound) {
  if (bound.is_none()) return {};
  const Py_ssize_t value = PyNumber_AsSsize_t(bound.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

Tensor view_at(Tensor tensor, nb::handle key) {
  const nb::tuple items = nb::isinstance<nb::tuple>(key) ? nb::tuple(key) : nb::make_tuple(key);
  int ellipses = 0;
  int unnamed_axes = tensor.dim();
  for (const nb::handle item : items) {
    if (item.ptr() == Py_Ellipsis) {
      ++ellipses;
    } else if (!item.is_none()) {
      --unnamed_axes;
    }
  }
  if (ellipses > 1) throw IndexError("index: only one ... is allowed");
  if (unnamed_axes < 0)
    throw IndexError("index: there are too many indices for the shape " +
                     to_string(tensor.shape()));
  int axis = 0;
  for (const nb::handle item : items) {
    if (item.is_none()) {
      tensor = tensor.unsqueeze(axis++);
    } else if (item.ptr() == Py_Ellipsis) {
      axis += unnamed_axes;
    } else if (nb::isinstance<nb::slice>(item)) {
      tensor = tensor.slice(axis++, slice_bound(item.attr("start")), slice_bound(item.attr("stop")),
                            slice_bound(item.attr("step")).value_or(1));
    } else if (PyIndex_Check(item.ptr()) != 0 && !PyBool_Check(item.ptr())) {
      tensor = tensor.select(axis, *slice_bound(item));
    } else {
      throw UnsupportedError(std::string("index: give integers, slices, None or ..., not ") +
                             nb::inst_name(item).c_str());
    }
  }
  return tensor;
}

void assign(Self self, nb::handle key, Tensor value) {
  const Tensor part = view_at(self, key);
  while (value.dim() > part.dim() && value.size(0) == 1) value = value[0];
  without_gil([&] { part.copy_(value); });
}

template <class T>
nb::object nested_list(Self self) {
  const std::vector<T> values = without_gil([&] { return self.to_vector<T>(); });
  std::size_t next = 0;
  const auto build = [&](const auto& recur, int axis) -> nb::object {
    if (axis == self.dim()) return nb::cast(T{values[next++]});
    nb::list list;
    for (std::int64_t i = 0; i < self.size(axis); ++i) list.append(recur(recur, axis + 1));
    return list;
  };
  return build(build, 0);
}

nb::object to_list(Self self) {
  if (is_floating(self.dtype())) return nested_list<double>(self);
  if (self.dtype() == DType::boolean) return nested_list<bool>(self);
  if (self.dtype() == DType::u64) return nested_list<std::uint64_t>(self);
  return nested_list<std::int64_t>(self);
}

nb::object item(Self self) {
  const Scalar value = without_gil([&] { return self.item(); });
  return self.dtype() == DType::u64 ? nb::int_(value.to<std::uint64_t>()) : from_scalar(value);
}

Tensor convert(Self self, const std::optional<DeviceName>& device, std::optional<DType> dtype) {
  return self.to(device ? Device(*device) : self.device(), dtype.value_or(self.dtype()));
}

void bind_attributes(nb::class_<Tensor>& tensor) {
  tensor.def_prop_ro("shape", [](Self self) { return to_tuple(self.shape()); })
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro("ndim", &Tensor::dim)
      .def_prop_ro("_version", &Tensor::version)
      .def("dim", &Tensor::dim)
      .def("numel", &Tensor::numel)
      .def("size", [](Self self) { return to_tuple(self.shape()); })
      .def("size", &Tensor::size, "dim"_a)
      .def("stride", [](Self self) { return to_tuple(self.strides()); })
      .def("stride", &Tensor::stride, "dim"_a)
      .def("storage_offset", &Tensor::storage_offset)
      .def("is_contiguous", &Tensor::is_contiguous)
      .def("item", item)
      .def("tolist", to_list)
      .def("__bool__", [](Self self) { return nb::bool_(item(self)); })
      .def("__int__", [](Self self) { return nb::int_(item(self)); })
      .def("__float__", [](Self self) { return nb::float_(item(self)); })
      .def("__hash__", [](nb::handle self) { return reinterpret_cast<std::uintptr_t>(self.ptr()); })
      .def(
          "__repr__", [](Self self) { return to_string(self); }, ReleaseGil())
      .def("__len__", [](Self self) {
        if (self.dim() == 0) throw nb::type_error("len: the tensor has no axes");
        return self.size(0);
      });
}

void bind_views(nb::class_<Tensor>& tensor) {
  const auto with_shape = [&](const char* name, Tensor (Tensor::*method)(const Shape&) const) {
    tensor.def(name, [method](Self self, const nb::args& sizes) {
      const Shape shape = to_shape(sizes);
      return without_gil([&] { return (self.*method)(shape); });
    });
  };
  with_shape("view", &Tensor::view);
  with_shape("reshape", &Tensor::reshape);
  with_shape("expand", &Tensor::expand);
  tensor
      .def("permute",
           [](Self self, const nb::args& axes) {
             Dims dims;
             for (const std::int64_t axis : to_shape(axes))
               dims.push_back(static_cast<int>(std::clamp<std::int64_t>(axis, INT_MIN, INT_MAX)));
             return self.permute(dims);
           })
      .def("flatten", &Tensor::flatten, "start_dim"_a = 0, "end_dim"_a = -1, ReleaseGil())
      .def("transpose", &Tensor::transpose, "dim0"_a, "dim1"_a)
      .def("t", &Tensor::t)
      .def_prop_ro("T", &Tensor::t)
      .def("squeeze", &Tensor::squeeze, "dim"_a = nb::none())
      .def("unsqueeze", &Tensor::unsqueeze, "dim"_a)
      .def("narrow", &Tensor::narrow, "dim"_a, "start"_a, "length"_a)
      .def("select", &Tensor::select, "dim"_a, "index"_a)
      .def("split", &Tensor::split, "split_size"_a, "dim"_a = 0)
      .def("split", &Tensor::split_with_sizes, "split_size"_a, "dim"_a = 0)
      .def("chunk", &Tensor::chunk, "chunks"_a, "dim"_a = 0)
      .def("__getitem__", view_at, "key"_a.none())
      .def("__setitem__", assign, "key"_a.none(), "value"_a)
      .def(
          "__setitem__",
          [](Self self, nb::handle key, Scalar value) {
            const Tensor part = view_at(self, key);
            without_gil([&] { part.fill_(value); });
          },
          "key"_a.none(), "value"_a)
      .def("__iter__", [](Self self) {
        if (self.dim() == 0) throw nb::type_error("iter: the tensor has no axes");
        return nb::steal(PySeqIter_New(nb::find(self).ptr()));
      });
}

void bind_copies(nb::class_<Tensor>& tensor) {
  // An in-place method gives back the object that it was called on.
  constexpr auto kSelf = nb::rv_policy::none;
  tensor.def("clone", &Tensor::clone, ReleaseGil())
      .def("contiguous", &Tensor::contiguous, ReleaseGil())
      .def("to", nb::overload_cast<DType>(&Tensor::to, nb::const_), "dtype"_a.noconvert(),
           ReleaseGil())
      .def("to", convert, "device"_a = nb::none(), "dtype"_a = nb::none(), ReleaseGil())
      .def(
          "cpu", [](Self self) { return self.to(Device("cpu")); }, ReleaseGil())
      .def(
          "float", [](Self self) { return self.to(DType::f32); }, ReleaseGil())
      .def("copy_", &Tensor::copy_, "src"_a, kSelf, ReleaseGil())
      .def("fill_", &Tensor::fill_, "value"_a, kSelf, ReleaseGil())
      .def("zero_", &Tensor::zero_, kSelf, ReleaseGil());
}

}  // namespace

void bind_tensor(nb::class_<Tensor>& tensor) {
  bind_attributes(tensor);
  bind_views(tensor);
  bind_copies(tensor);
}

}  // namespace heddle::python
