// What a tensor says about itself, and its values as Python's own.
#include <nanobind/stl/complex.h>

#include "operators.h"
#include "tensor/printing.h"

namespace heddle::python {
namespace {

using Sizes = nb::typed<nb::tuple, int, nb::ellipsis>;

Sizes to_tuple(const Shape& sizes) { return nb::tuple(nb::cast(sizes)); }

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
  if (is_complex(self.dtype())) return nested_list<std::complex<double>>(self);
  if (is_floating(self.dtype())) return nested_list<double>(self);
  if (self.dtype() == DType::boolean) return nested_list<bool>(self);
  if (self.dtype() == DType::u64) return nested_list<std::uint64_t>(self);
  return nested_list<std::int64_t>(self);
}

nb::object item(Self self) {
  const Scalar value = without_gil([&] { return self.item(); });
  return self.dtype() == DType::u64 ? nb::int_(value.to<std::uint64_t>()) : from_scalar(value);
}

nb::int_ to_index(Self self) {
  if (self.numel() != 1 || is_floating(self.dtype()) || is_complex(self.dtype()))
    throw nb::type_error("index: only a tensor of one integer can stand for one");
  return nb::steal<nb::int_>(PyNumber_Long(item(self).ptr()));
}

std::string represent(Self self) {
  const DType dtype = self.dtype();
  // As in PyTorch, those that `heddle.tensor` would give the printed values.
  const bool is_plain =
      dtype == DType::f32 || (self.numel() > 0 && (dtype == DType::i64 || dtype == DType::boolean ||
                                                   dtype == DType::complex64));
  const std::string name = is_plain ? "" : nb::repr(nb::cast(dtype)).c_str();
  return without_gil([&] { return tensors::describe(self, {name, "True", "False"}); });
}

void bind_values(Operators& bind) {
  bind.tensor.def("item", item, nb::sig("def item(self) -> typing.Any"))
      .def("tolist", to_list, nb::sig("def tolist(self) -> typing.Any"))
      .def("__bool__", [](Self self) { return nb::bool_(item(self)); })
      .def("__int__", [](Self self) { return nb::int_(item(self)); })
      .def("__float__", [](Self self) { return nb::float_(item(self)); })
      .def("__index__", to_index)
      .def("__format__", [](nb::pointer_and_handle<Tensor> self, const nb::str& format) {
        const nb::object shown = self.p->dim() == 0 ? item(*self.p) : nb::str(self.h);
        return nb::str(shown.attr("__format__")(format));
      });
  bind.method("__complex__", &Tensor::item<std::complex<double>>);
  bind.tensor.def("__repr__", represent);
  bind.method("__contains__",
              [](Self self, Other value) { return any(eq(self, value)).item<bool>(); });
}

}  // namespace

void bind_attributes(Operators& bind) {
  bind.both("numel", &Tensor::numel);
  bind.both("is_floating_point", [](Self self) { return is_floating(self.dtype()); });
  bind.both("is_complex", [](Self self) { return is_complex(self.dtype()); });
  bind.tensor.def_prop_ro("shape", [](Self self) { return to_tuple(self.shape()); })
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro("ndim", &Tensor::dim)
      .def_prop_ro("_version", &Tensor::version)
      .def_prop_ro("is_cuda", [](Self self) { return self.device().target().backend == "cuda"; })
      .def_prop_ro("nbytes", [](Self self) { return self.numel() * size_of(self.dtype()); })
      .def("dim", &Tensor::dim)
      .def("element_size", [](Self self) { return size_of(self.dtype()); })
      .def("size", [](Self self) { return to_tuple(self.shape()); })
      .def("size", &Tensor::size, "dim"_a)
      .def("stride", [](Self self) { return to_tuple(self.strides()); })
      .def("stride", &Tensor::stride, "dim"_a)
      .def("storage_offset", &Tensor::storage_offset)
      .def("is_contiguous", nb::overload_cast<>(&Tensor::is_contiguous, nb::const_))
      .def("is_contiguous", nb::overload_cast<MemoryFormat>(&Tensor::is_contiguous, nb::const_),
           "memory_format"_a, ReleaseGil())
      .def("__hash__", [](nb::handle self) { return reinterpret_cast<std::uintptr_t>(self.ptr()); })
      .def("__len__", [](Self self) {
        if (self.dim() == 0) throw nb::type_error("len: the tensor has no axes");
        return self.size(0);
      });
  bind_values(bind);
}

}  // namespace heddle::python
