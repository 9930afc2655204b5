// Views.
#include <algorithm>
#include <climits>

#include "operators.h"
#include "tensor/checks.h"

namespace heddle::python {
namespace {

using Parts = nb::typed<nb::tuple, Tensor, nb::ellipsis>;

Parts to_parts(const std::vector<Tensor>& parts) { return nb::tuple(nb::cast(parts)); }

Tensor permuted(Self self, const Shape& axes) {
  Dims dims;
  for (const std::int64_t axis : axes)
    dims.push_back(static_cast<int>(std::clamp<std::int64_t>(axis, INT_MIN, INT_MAX)));
  return self.permute(dims);
}

Tensor reversed(Self self) {
  Dims dims;
  for (int axis = self.dim(); axis-- > 0;) dims.push_back(axis);
  return self.permute(dims);
}

Tensor squeezed(Self self, const Axes& axes) {
  if (axes.is_none) return self.squeeze();
  Dims dims;
  for (const int dim : axes.dims) dims.push_back(tensors::checked_axis("squeeze", dim, self.dim()));
  std::ranges::sort(dims, std::greater());
  if (std::ranges::adjacent_find(dims) != dims.end())
    throw ValueError("squeeze: an axis is given twice");
  Tensor result = self;
  for (const int dim : dims) result = result.squeeze(dim);
  return result;
}

/// `tensor.name(*sizes)` and `tensor.name(keyword=sizes)`.
void bind_with_sizes(Operators& bind, const char* name, const char* keyword,
                     Tensor (*function)(Self, const Shape&)) {
  bind.method(name, function, nb::kw_only(), nb::arg(keyword));
  bind.tensor.def(
      name,
      [function](Self self, const nb::args& sizes) {
        const Shape shape = to_shape(sizes);
        return without_gil([&] { return function(self, shape); });
      },
      "sizes"_a);
}

void bind_shapes(Operators& bind) {
  bind.method("view", nb::overload_cast<DType>(&Tensor::view, nb::const_), "dtype"_a.noconvert());
  bind_with_sizes(bind, "view", "size", [](Self x, const Shape& shape) { return x.view(shape); });
  bind_with_sizes(bind, "reshape", "shape",
                  [](Self x, const Shape& shape) { return x.reshape(shape); });
  bind_with_sizes(bind, "expand", "size",
                  [](Self x, const Shape& shape) { return x.expand(shape); });
  bind_with_sizes(bind, "permute", "dims", permuted);
  bind.function("reshape", &Tensor::reshape, "input"_a, "shape"_a);
  bind.function("permute", permuted, "input"_a, "dims"_a);
  bind.both("broadcast_to", &Tensor::expand, "size"_a);
  bind.method("view_as", +[](Self x, Self other) { return x.view(other.shape()); }, "other"_a);
  bind.method(
      "reshape_as", +[](Self x, Self other) { return x.reshape(other.shape()); }, "other"_a);
  bind.method("expand_as", +[](Self x, Self other) { return x.expand(other.shape()); }, "other"_a);
  bind.both("flatten", &Tensor::flatten, "start_dim"_a = 0, "end_dim"_a = -1);
  bind.both("unflatten", &Tensor::unflatten, "dim"_a, "sizes"_a);
  bind.both("squeeze", squeezed, "dim"_a = nb::none());
  bind.both("unsqueeze", &Tensor::unsqueeze, "dim"_a);
  bind.both("transpose", &Tensor::transpose, "dim0"_a, "dim1"_a);
  bind.both("t", &Tensor::t);
  bind.both(
      "movedim",
      [](Self x, const Axes& from, const Axes& to) { return x.movedim(from.dims, to.dims); },
      "source"_a, "destination"_a);
  bind.tensor.def_prop_ro("T", reversed).def_prop_ro("mT", [](Self x) {
    return x.transpose(-2, -1);
  });
}

/// Both forms of an operator that gives a tuple.
template <class... Parameters, class... Arguments>
void bind_parts(Operators& bind, const char* name,
                std::vector<Tensor> (Tensor::*method)(Parameters...) const,
                const Arguments&... arguments) {
  const auto function = [method](Self x, Parameters... given) {
    return to_parts((x.*method)(given...));
  };
  bind.functions.def(name, function, "input"_a, arguments...);
  bind.tensor.def(name, function, arguments...);
}

}  // namespace

void bind_views(Operators& bind) {
  bind_shapes(bind);
  bind.both("narrow", &Tensor::narrow, "dim"_a, "start"_a, "length"_a);
  bind.both("select", &Tensor::select, "dim"_a, "index"_a);
  bind.both("diagonal", &Tensor::diagonal, "offset"_a = 0, "dim1"_a = 0, "dim2"_a = 1);
  bind_parts(bind, "split", &Tensor::split, "split_size"_a, "dim"_a = 0);
  bind_parts(bind, "split", &Tensor::split_with_sizes, "split_size"_a, "dim"_a = 0);
  bind_parts(bind, "chunk", &Tensor::chunk, "chunks"_a, "dim"_a = 0);
  bind_parts(bind, "unbind", &Tensor::unbind, "dim"_a = 0);
  bind.tensor.def("__iter__", [](Self self) -> nb::typed<nb::iterator, Tensor> {
    if (self.dim() == 0) throw nb::type_error("iter: the tensor has no axes");
    return nb::iter(to_parts(self.unbind()));
  });

  bind.function("real", real, "input"_a);
  bind.function("imag", imag, "input"_a);
  bind.function("view_as_real", view_as_real, "input"_a);
  bind.function("view_as_complex", view_as_complex, "input"_a);
  bind.tensor.def_prop_ro("real", real).def_prop_ro("imag", imag);
}

}  // namespace heddle::python
