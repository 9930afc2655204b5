// Reductions.
#include <nanobind/stl/variant.h>

#include "base/fail.h"
#include "operators.h"

namespace heddle::python {
namespace {

using Reducer = Tensor (*)(Self, const Dims&, bool);
using ResultType = std::optional<DType>;

void bind_plain(Operators& bind, const char* name, Reducer reduce) {
  bind.both(
      name,
      [reduce](Self x, const Axes& axes, bool keepdim) { return reduce(x, axes.dims, keepdim); },
      "dim"_a = nb::none(), "keepdim"_a = false);
}

void bind_with_dtype(Operators& bind, const char* name, Reducer reduce) {
  bind.both(
      name,
      [reduce](Self x, const Axes& axes, bool keepdim, ResultType dtype) {
        return in_dtype(x, dtype, [&](Self y) { return reduce(y, axes.dims, keepdim); });
      },
      "dim"_a = nb::none(), "keepdim"_a = false, nb::kw_only(), "dtype"_a = nb::none());
}

/// For these alone, an empty sequence of axes reduces none.
void bind_truth(Operators& bind, const char* name, Reducer reduce) {
  bind.both(
      name,
      [reduce](Self x, const Axes& axes, bool keepdim) {
        if (!axes.is_none && axes.dims.empty()) return reduce(x.unsqueeze(0), {0}, false);
        return reduce(x, axes.dims, keepdim);
      },
      "dim"_a = nb::none(), "keepdim"_a = false);
}

void bind_spread(Operators& bind, const char* name,
                 Tensor (*spread)(Self, const Dims&, bool, double)) {
  bind.both(
      name,
      [spread](Self x, const Axes& axes, bool unbiased, bool keepdim,
               std::optional<double> correction) {
        return spread(x, axes.dims, keepdim, correction.value_or(unbiased ? 1 : 0));
      },
      "dim"_a = nb::none(), "unbiased"_a = true, "keepdim"_a = false, nb::kw_only(),
      "correction"_a = nb::none());
  bind.both(
      name, [spread](Self x, bool unbiased) { return spread(x, {}, false, unbiased ? 1 : 0); },
      "unbiased"_a);
}

Tensor vector_norm(Self x, const std::optional<std::variant<double, std::string>>& p,
                   const Axes& axes, bool keepdim, ResultType dtype) {
  const auto* name = p ? std::get_if<std::string>(&*p) : nullptr;
  if (name != nullptr && *name != "fro")
    fail<UnsupportedError>("norm: the order is '{}', and must be a number or 'fro'", *name);
  const double order = p && name == nullptr ? std::get<double>(*p) : 2;
  return in_dtype(x, dtype, [&](Self y) { return norm(y, order, axes.dims, keepdim); });
}

/// PyTorch's `max` and `min` are three operators each.
void bind_extreme(Operators& bind, const std::string& name, Reducer of_all,
                  Tensor (*of_two)(Other, Other), ValuesAndIndices (*along)(Self, int, bool)) {
  bind.both(name.c_str(), [of_all](Self x) { return of_all(x, {}, false); });
  bind.both(name.c_str(), [of_two](Self a, Self b) { return of_two(a, b); }, "other"_a);
  bind.both(name.c_str(), along, "dim"_a, "keepdim"_a = false);
}

void bind_softmax(Operators& bind, const char* name, Tensor (*function)(Self, int)) {
  const auto bound = [function](Self x, int dim, ResultType dtype) {
    return in_dtype(x, dtype, [&](Self y) { return function(y, dim); });
  };
  bind.both(name, bound, "dim"_a, "dtype"_a = nb::none());
  bind.layer(name, bound, "input"_a, "dim"_a, "dtype"_a = nb::none());
}

}  // namespace

void bind_reductions(Operators& bind) {
  bind_with_dtype(bind, "sum", sum);
  bind_with_dtype(bind, "prod", prod);
  bind_with_dtype(bind, "mean", mean);
  bind_plain(bind, "amax", amax);
  bind_plain(bind, "amin", amin);
  bind_plain(bind, "logsumexp", logsumexp);
  bind_plain(bind, "count_nonzero", count_nonzero);
  bind_truth(bind, "any", any);
  bind_truth(bind, "all", all);
  bind_spread(bind, "var", var);
  bind_spread(bind, "std", heddle::std);
  bind.both("norm", vector_norm, "p"_a.none() = "fro", "dim"_a = nb::none(), "keepdim"_a = false,
            "dtype"_a = nb::none());
  bind_extreme(bind, "max", amax, maximum, max);
  bind_extreme(bind, "min", amin, minimum, min);
  bind.both("argmax", argmax, "dim"_a = nb::none(), "keepdim"_a = false);
  bind.both("argmin", argmin, "dim"_a = nb::none(), "keepdim"_a = false);
  bind_softmax(bind, "softmax", softmax);
  bind_softmax(bind, "log_softmax", log_softmax);
  bind.both("equal", equal, "other"_a);
  bind.both("allclose", allclose, "other"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8,
            "equal_nan"_a = false);
}

}  // namespace heddle::python
