// Ordering, searching and counting.
#include <nanobind/stl/pair.h>

#include "operators.h"

namespace heddle::python {
namespace {

Tensor find_places(Self sorted, Other values, bool as_int32, bool right,
                   const std::optional<std::string>& side, Optional sorter) {
  const bool from_right = side ? parse_choice<bool>("side", *side, {"left", "right"}) : right;
  HEDDLE_REQUIRE(from_right || !right, "searchsorted: `right` contradicts the side");
  HEDDLE_REQUIRE(!sorter || sorter->shape() == sorted.shape(),
                 "searchsorted: the sorter has the shape {}, and must have {}",
                 to_string(sorter->shape()), to_string(sorted.shape()));
  const auto& number = tensors::Access::scalar_of(values);
  const Tensor wanted = number ? full({}, *number, {number->dtype(), sorted.device()})
                               : tensors::Access::tensor_of(values);
  return searchsorted(sorter ? gather(sorted, -1, *sorter) : sorted, wanted, from_right,
                      as_int32 ? DType::i32 : DType::i64);
}

nb::typed<nb::object, nb::any> chosen_parts(UniqueValues (*find)(Self, std::optional<int>), Self x,
                                            bool inverse, bool counts, std::optional<int> dim) {
  const UniqueValues found = without_gil([&] { return find(x, dim); });
  if (inverse && counts) return nb::make_tuple(found.values, found.inverse, found.counts);
  return inverse || counts ? nb::make_tuple(found.values, inverse ? found.inverse : found.counts)
                           : nb::cast(found.values);
}

template <class Function, class... Arguments>
void bind_unique(Operators& bind, const char* name, Function function,
                 const Arguments&... arguments) {
  const auto inverse = "return_inverse"_a = false;
  const auto counts = "return_counts"_a = false;
  bind.functions.def(name, function, "input"_a, arguments..., inverse, counts,
                     "dim"_a = nb::none());
  bind.tensor.def(name, function, arguments..., inverse, counts, "dim"_a = nb::none());
}

}  // namespace

void bind_sorting(Operators& bind) {
  const auto dim = "dim"_a = -1;
  const auto descending = "descending"_a = false;
  // Every sort is stable, and every top-k sorted.
  bind.both(
      "sort", [](Self x, int axis, bool down, bool) { return sort(x, axis, down); }, dim,
      descending, nb::kw_only(), "stable"_a = false);
  bind.both(
      "argsort", [](Self x, int axis, bool down, bool) { return argsort(x, axis, down); }, dim,
      descending, nb::kw_only(), "stable"_a = false);
  bind.both(
      "topk",
      [](Self x, std::int64_t count, int axis, bool largest, bool) {
        return topk(x, count, axis, largest);
      },
      "k"_a, dim, "largest"_a = true, "sorted"_a = true);

  const auto as_int32 = "out_int32"_a = false;
  const auto right = "right"_a = false;
  bind.function("searchsorted", find_places, "sorted_sequence"_a, "input"_a, nb::kw_only(),
                as_int32, right, "side"_a = nb::none(), "sorter"_a = nb::none());
  bind.function(
      "bucketize",
      [](Other values, Self edges, bool narrow, bool from_right) {
        HEDDLE_REQUIRE(edges.dim() == 1, "bucketize: the boundaries must be a vector");
        return find_places(edges, values, narrow, from_right, {}, {});
      },
      "input"_a, "boundaries"_a, nb::kw_only(), as_int32, right);

  using Dim = std::optional<int>;
  bind_unique(
      bind, "unique",
      [](Self x, bool, bool inverse, bool counts, Dim axis) {
        return chosen_parts(unique, x, inverse, counts, axis);
      },
      "sorted"_a = true);
  bind_unique(bind, "unique_consecutive", [](Self x, bool inverse, bool counts, Dim axis) {
    return chosen_parts(unique_consecutive, x, inverse, counts, axis);
  });

  bind.both(
      "bincount",
      [](Self ids, Optional weights, std::int64_t least) {
        return bincount(ids, or_undefined(weights), least);
      },
      "weights"_a = nb::none(), "minlength"_a = 0);
  bind.both("histc", histc, "bins"_a = 100, "min"_a = 0.0, "max"_a = 0.0);
  const auto weight = "weight"_a = nb::none();
  bind.both(
      "histogram",
      [](Self x, Self edges, Optional weights, bool density) {
        return histogram(x, edges, or_undefined(weights), density);
      },
      "bins"_a, nb::kw_only(), weight, "density"_a = false);
  bind.both(
      "histogram",
      [](Self x, std::int64_t bins, std::optional<std::pair<double, double>> range,
         Optional weights,
         bool density) { return histogram(x, bins, range, or_undefined(weights), density); },
      "bins"_a = 100, nb::kw_only(), "range"_a = nb::none(), weight, "density"_a = false);
}

}  // namespace heddle::python
