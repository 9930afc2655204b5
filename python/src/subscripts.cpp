// Python's brackets on a tensor.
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

bool is_sequence(nb::handle item) {
  return PySequence_Check(item.ptr()) != 0 && !nb::isinstance<nb::str>(item) &&
         !nb::isinstance<nb::bytes>(item);
}

/// `heddle.tensor(data)`, on the host.
Tensor copy_of_data(nb::handle data, std::optional<DType> dtype = {}) {
  return nb::cast<Tensor>(nb::module_::import_("heddle").attr("tensor")(data, "dtype"_a = dtype));
}

Index to_index(nb::handle item) {
  if (item.is_none()) return NewAxis{};
  if (item.ptr() == Py_Ellipsis) return Ellipsis{};
  if (nb::isinstance<Tensor>(item)) return nb::cast<Tensor>(item);
  if (nb::isinstance<nb::slice>(item)) {
    return Slice{slice_bound(item.attr("start")), slice_bound(item.attr("stop")),
                 slice_bound(item.attr("step")).value_or(1)};
  }
  if (is_sequence(item)) {
    const Tensor data = copy_of_data(item);
    // As in PyTorch, only a tensor or an array of u8 is a mask, and an empty list holds integers.
    const bool widens = is_integer(data.dtype())
                            ? data.dtype() != DType::u8
                            : data.numel() == 0 && data.dtype() != DType::boolean;
    return widens ? without_gil([&] { return data.to(DType::i64); }) : data;
  }
  if (const auto number = to_scalar(item); number && number->dtype() == DType::boolean)
    return number->to<bool>();
  if (PyIndex_Check(item.ptr()) != 0) return *slice_bound(item);
  throw IndexError(std::string("index: give integers, slices, None, ..., tensors or lists, not ") +
                   nb::inst_name(item).c_str());
}

/// PyTorch reads a short list as a tuple, unless it holds only numbers.
bool stands_for_tuple(nb::handle key) {
  constexpr std::size_t kLongest = 31;
  if (!nb::isinstance<nb::list>(key) || nb::len(key) > kLongest) return false;
  for (const nb::handle item : key) {
    if (item.is_none() || item.ptr() == Py_Ellipsis || nb::isinstance<nb::slice>(item) ||
        nb::isinstance<Tensor>(item) || is_sequence(item)) {
      return true;
    }
  }
  return false;
}

std::vector<Index> to_indices(nb::handle key) {
  if (!nb::isinstance<nb::tuple>(key) && !stands_for_tuple(key)) return {to_index(key)};
  std::vector<Index> indices;
  for (const nb::handle item : key) indices.push_back(to_index(item));
  return indices;
}

TensorOrScalar to_values(nb::handle value, DType dtype) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  if (const auto number = to_scalar(value)) return *number;
  if (is_sequence(value) || PyLong_Check(value.ptr())) return copy_of_data(value, dtype);
  throw nb::type_error(
      (std::string("index_put: cannot assign a ") + nb::inst_name(value).c_str()).c_str());
}

}  // namespace

void bind_subscripts(Operators& bind) {
  bind.tensor.def(
      "__getitem__",
      [](Self self, nb::handle key) {
        const std::vector<Index> indices = to_indices(key);
        return without_gil([&] { return index(self, indices); });
      },
      "key"_a.none());
  bind.tensor.def(
      "__setitem__",
      [](Self self, nb::handle key, nb::handle value) {
        const std::vector<Index> indices = to_indices(key);
        const TensorOrScalar values = to_values(value, self.dtype());
        without_gil([&] { index_put_(self, indices, values); });
      },
      "key"_a.none(), "value"_a);
}

}  // namespace heddle::python
