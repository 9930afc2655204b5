// The operators that take indices and masks.
#include "operators.h"

namespace heddle::python {
namespace {

using IndexTensors = const std::vector<Tensor>&;

nb::typed<nb::tuple, Tensor, nb::ellipsis> coordinate_vectors(Self x) {
  return nb::tuple(nb::cast(without_gil([&] { return nonzero_tuple(x); })));
}

void bind_nonzero(Operators& bind) {
  const auto either = [](Self x, bool as_tuple) -> nb::object {
    if (as_tuple) return coordinate_vectors(x);
    return nb::cast(without_gil([&] { return nonzero(x); }));
  };
  bind.both("nonzero", nonzero);
  bind.functions.def(
      "nonzero", either, "input"_a, nb::kw_only(), "as_tuple"_a,
      nb::sig("def nonzero(input: heddle._core.Tensor, *, as_tuple: bool) -> typing.Any"));
  bind.tensor.def("nonzero", either, nb::kw_only(), "as_tuple"_a,
                  nb::sig("def nonzero(self, *, as_tuple: bool) -> typing.Any"));
  bind.functions.def("where", coordinate_vectors, "condition"_a);
}

}  // namespace

void bind_indexing(Operators& bind) {
  const auto with_in_place = [&](const std::string& name, auto function, auto in_place,
                                 const auto&... arguments) {
    bind.both(name.c_str(), function, arguments...);
    bind.method((name + "_").c_str(), in_place, arguments...);
  };
  const nb::arg dim("dim");
  const nb::arg index("index");
  with_in_place(
      "index_put",
      [](Self x, IndexTensors indices, Self values, bool accumulate) {
        return index_put(x, {indices.begin(), indices.end()}, values, accumulate);
      },
      [](Self x, IndexTensors indices, Self values, bool accumulate) {
        return index_put_(x, {indices.begin(), indices.end()}, values, accumulate);
      },
      "indices"_a, "values"_a, "accumulate"_a = false);
  bind.both("gather", gather, dim, index);
  bind.both("take_along_dim", take_along_dim, "indices"_a, "dim"_a = nb::none());
  with_in_place("scatter", scatter, scatter_, dim, index, "src"_a);
  with_in_place("scatter", scatter, scatter_, dim, index, "value"_a);
  with_in_place("scatter_add", scatter_add, scatter_add_, dim, index, "src"_a);
  bind.both("index_select", index_select, dim, index);
  with_in_place("index_add", index_add, index_add_, dim, index, "source"_a, nb::kw_only(),
                "alpha"_a = 1);
  with_in_place("index_copy", index_copy, index_copy_, dim, index, "source"_a);
  with_in_place("index_fill", index_fill, index_fill_, dim, index, "value"_a);
  bind.layer(
      "embedding",
      nb::overload_cast<const Tensor&, const Tensor&, std::optional<std::int64_t>>(embedding),
      "input"_a, "weight"_a, "padding_idx"_a = nb::none());
  bind.both("masked_select", masked_select, "mask"_a);
  with_in_place("masked_scatter", masked_scatter, masked_scatter_, "mask"_a, "source"_a);
  bind_nonzero(bind);
}

}  // namespace heddle::python
