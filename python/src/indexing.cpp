// Indexing.
#include "operators.h"

namespace heddle::python {
namespace {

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

}  // namespace

void bind_indexing(Operators& bind) {
  bind.function("cat", cat, "tensors"_a, "dim"_a = 0);
  bind.layer("embedding", embedding, "input"_a, "weight"_a);
  bind.tensor.def("__getitem__", view_at, "key"_a.none())
      .def("__setitem__", assign, "key"_a.none(), "value"_a)
      .def(
          "__setitem__",
          [](Self self, nb::handle key, Scalar value) {
            const Tensor part = view_at(self, key);
            without_gil([&] { part.fill_(value); });
          },
          "key"_a.none(), "value"_a);
}

}  // namespace heddle::python
