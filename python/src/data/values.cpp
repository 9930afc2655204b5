#include "values.h"

#include <nanobind/ndarray.h>

#include <algorithm>

#include "base/fail.h"
#include "calls.h"
#include "data/access.h"
#include "data/host_tensor.h"

namespace heddle::python {
namespace {

using data::Value;

constexpr int kMostNesting = 128;

int deeper(int depth) {
  HEDDLE_REQUIRE(depth < kMostNesting, "sample: it holds itself, or is nested more than {} deep",
                 kMostNesting);
  return depth + 1;
}

/// Looked up once, and never released.
struct KnownTypes {
  static const KnownTypes& get() {
    // A lock around an import could deadlock with the GIL, which is what guards this.
    static const KnownTypes* known = nullptr;
    if (known == nullptr) known = new KnownTypes;
    return *known;
  }

  nb::object numpy = nb::module_::import_("numpy");
  nb::object array = numpy.attr("ndarray");
  nb::object numpy_scalar = numpy.attr("generic");
  nb::object mapping = nb::module_::import_("collections.abc").attr("Mapping");
  nb::object collections = nb::module_::import_("collections");
  nb::object ordered_dict = collections.attr("OrderedDict");
  nb::object default_dict = collections.attr("defaultdict");
  nb::object user_dict = collections.attr("UserDict");
  nb::object mutable_mapping = nb::module_::import_("collections.abc").attr("MutableMapping");
};

bool is_sequence(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

bool is_mapping(nb::handle object) {
  const nb::handle mapping = KnownTypes::get().mapping;
  return PyDict_Check(object.ptr()) ||
         or_stop_thread([&] { return nb::isinstance(object, mapping); });
}

bool is_array(nb::handle object) {
  return nb::isinstance<Tensor>(object) || nb::hasattr(object, "__dlpack__");
}

/// A record that remembers the container, unless that is what any record becomes.
template <class Convert>
Value record_of(nb::handle container, const Convert& convert) {
  Value::Fields fields;
  bool is_plain = PyDict_CheckExact(container.ptr());
  if (is_sequence(container)) {
    for (const nb::handle item : container)
      fields.emplace_back(std::to_string(fields.size()), convert(item));
  } else {
    for (const nb::handle key : container) {
      is_plain = is_plain && PyUnicode_CheckExact(key.ptr());
      fields.emplace_back(nb::cast<std::string>(nb::str(key)), convert(nb::object(container[key])));
    }
  }
  return data::Access::bound(std::move(fields),
                             is_plain ? nullptr : share_object(nb::borrow(container)));
}

/// Of a Python number, or a NumPy scalar that is one.
std::optional<Value> number_value(nb::handle object) {
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyFloat_Check(object.ptr())) return PyFloat_AsDouble(object.ptr());
  if (PyLong_Check(object.ptr())) {
    int overflow = 0;
    const std::int64_t number = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
    HEDDLE_REQUIRE(overflow == 0, "collate: an integer does not fit int64; make it a str with map");
    return number;
  }
  if (is_sequence(object) || !nb::isinstance(object, KnownTypes::get().numpy_scalar)) return {};
  const nb::object item = object.attr("item")();
  return item.type().is(object.type()) ? std::nullopt : number_value(item);
}

/// Of a number, or of nested sequences with nothing else in them.
std::optional<Value> numbers_value(nb::handle object, int depth) {
  if (!is_sequence(object)) return number_value(object);
  Value::List items;
  items.reserve(nb::len(object));
  for (const nb::handle item : object) {
    std::optional<Value> numbers = numbers_value(item, deeper(depth));
    if (!numbers) return {};
    items.push_back(std::move(*numbers));
  }
  return items;
}

/// Of a NumPy array or scalar. It makes no tensor call, which a capture on "cpu" would hold up.
Value numpy_value(nb::handle object) {
  const nb::object type = object.attr("dtype");
  const char kind = nb::cast<std::string>(type.attr("kind"))[0];
  if (std::string_view("biufc").find(kind) == std::string_view::npos) return opaque_value(object);
  const int bits = 8 * nb::cast<int>(type.attr("itemsize"));
  const DType dtype = kind == 'b'   ? DType::boolean
                      : kind == 'c' ? parse_dtype(fmt::format("complex{}", bits))
                                    : parse_dtype(fmt::format("{}{}", kind, bits));
  using Dense = nb::ndarray<nb::ro, nb::c_contig>;
  Dense dense;
  if (!nb::cast<bool>(type.attr("isnative")) || !nb::try_cast(object, dense, /*convert=*/false)) {
    dense = nb::cast<Dense>(call_function(KnownTypes::get().numpy.attr("require"), object,
                                          type.attr("newbyteorder")("="), "CAE"));
  }
  const Shape shape(dense.shape_ptr(), dense.shape_ptr() + dense.ndim());
  return without_gil([&] {
    const data::HostTensor copy(dtype, shape);
    std::copy_n(static_cast<const std::byte*>(dense.data()), dense.nbytes(), copy.bytes);
    return copy.tensor;
  });
}

Value collatable(nb::handle object, int depth) {
  const KnownTypes& known = KnownTypes::get();
  const auto inner = [&](nb::handle item) { return collatable(item, deeper(depth)); };
  if (object.is_none()) return {};
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  if (std::string text; PyUnicode_CheckExact(object.ptr()) && nb::try_cast(object, text))
    return text;
  if (PyList_Check(object.ptr())) {
    if (std::optional<Value> numbers = numbers_value(object, depth)) return std::move(*numbers);
    for (const nb::handle item : object) {
      if (is_array(item)) return record_of(object, inner);
    }
    return opaque_value(object);
  }
  if (PyTuple_Check(object.ptr()) || PyDict_Check(object.ptr())) return record_of(object, inner);
  if (nb::isinstance(object, known.array)) return numpy_value(object);
  if (nb::isinstance(object, known.numpy_scalar)) {
    // Those that collate as Python's numbers do may be mixed with them.
    const nb::object type = object.attr("dtype");
    const auto is = [&](const char* name) { return type.equal(nb::str(name)); };
    return is("int64") || is("float64") || is("bool") ? *number_value(object) : numpy_value(object);
  }
  if (std::optional<Value> number = number_value(object)) return std::move(*number);
  if (is_mapping(object)) return record_of(object, inner);
  if (!is_array(object)) return opaque_value(object);
  return nb::cast<Tensor>(call_function(nb::module_::import_("heddle").attr("tensor"), object));
}

/// Nothing where it holds no tensor.
std::optional<Value> shown_tensors(nb::handle object, int depth) {
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  if (!is_sequence(object) && !is_mapping(object)) return {};
  const auto inner = [&](nb::handle item) { return shown_tensors(item, deeper(depth)); };
  std::vector<std::optional<Value>> items;
  for (const nb::handle item : is_sequence(object) ? nb::borrow(object) : object.attr("values")())
    items.push_back(inner(item));
  if (std::ranges::none_of(items, [](const auto& item) { return item.has_value(); })) return {};
  std::size_t next = 0;
  return record_of(object, [&](nb::handle item) {
    std::optional<Value>& shown = items.at(next++);
    return shown ? std::move(*shown) : opaque_value(item);
  });
}

/// A container like `model`, with other items.
nb::object refilled(nb::handle model, const nb::list& items, Tuples tuples) {
  if (PyTuple_Check(model.ptr()) && nb::hasattr(model, "_fields"))
    return call_function(model.attr("_make"), items);
  if (PyTuple_Check(model.ptr()) && tuples == Tuples::kept) return nb::tuple(items);
  if (is_sequence(model)) return items;
  const nb::object copy = nb::isinstance(model, KnownTypes::get().mutable_mapping)
                              ? call_function(nb::module_::import_("copy").attr("copy"), model)
                              : nb::dict();
  std::size_t next = 0;
  for (const nb::handle key : nb::list(model)) copy[key] = items[next++];
  return copy;
}

nb::object copied_containers(nb::handle object, int depth) {
  PyObject* const plain = object.ptr();
  if (PyLong_Check(plain) || PyFloat_Check(plain) || PyUnicode_Check(plain))
    return nb::borrow(object);
  if (PyDict_CheckExact(plain)) {
    nb::dict copy;
    for (const auto [key, item] : nb::borrow<nb::dict>(object))
      copy[key] = copied_containers(item, deeper(depth));
    return copy;
  }
  const bool has_items = PyList_CheckExact(plain) || PyTuple_CheckExact(plain) ||
                         (PyTuple_Check(plain) && nb::hasattr(object, "_fields"));
  // A mapping of another kind may be a view of a file, or lose its attributes in a copy.
  const KnownTypes& known = KnownTypes::get();
  if (!has_items && !object.type().is(known.ordered_dict) &&
      !object.type().is(known.default_dict) && !nb::isinstance(object, known.user_dict))
    return nb::borrow(object);
  nb::list items;
  for (const nb::handle item : has_items ? nb::borrow(object) : object.attr("values")())
    items.append(copied_containers(item, deeper(depth)));
  return refilled(object, items, Tuples::kept);
}

}  // namespace

Value opaque_value(nb::handle object) {
  return data::Access::bound({}, share_object(nb::borrow(object)));
}

Value collatable_value(nb::handle object) { return collatable(object, 0); }

Value value_of_tensors(nb::handle object) {
  std::optional<Value> shown = shown_tensors(object, 0);
  return shown ? std::move(*shown) : opaque_value(object);
}

nb::object copy_containers(nb::handle object) { return copied_containers(object, 0); }

nb::object value_to_python(const Value& value, Tuples tuples) {
  const auto* bound = static_cast<const nb::object*>(data::Access::binding(value).get());
  nb::list items;
  switch (value.kind()) {
    case Value::Kind::null:
      return bound != nullptr ? *bound : nb::none();
    case Value::Kind::boolean:
      return nb::bool_(value.boolean());
    case Value::Kind::integer:
      return nb::int_(value.integer());
    case Value::Kind::real:
      return nb::float_(value.real());
    case Value::Kind::text:
      return nb::str(value.text().data(), value.text().size());
    case Value::Kind::tensor:
      return nb::cast(value.tensor());
    case Value::Kind::list:
      for (const Value& item : value.list()) items.append(value_to_python(item, tuples));
      return items;
    case Value::Kind::record:
      break;
  }
  if (bound != nullptr) {
    for (const auto& [name, field] : value.fields()) items.append(value_to_python(field, tuples));
    return refilled(*bound, items, tuples);
  }
  nb::dict record;
  for (const auto& [name, field] : value.fields())
    record[nb::str(name.data(), name.size())] = value_to_python(field, tuples);
  return record;
}

}  // namespace heddle::python
