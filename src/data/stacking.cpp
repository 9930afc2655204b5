#include "data/stacking.h"

#include <heddle/tensor/rearrange.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "base/math.h"
#include "data/host_tensor.h"
#include "data/values.h"
#include "io/quote.h"
#include "tensor/host_values.h"

namespace heddle::data {
namespace {

constexpr std::int64_t kMostPadding = std::int64_t{1} << 31;

std::string subject_of(const Column& column) {
  return column.name.empty() ? "the value" : "field " + io::quote(column.name);
}

/// `dtype` is that of one of the types. Gives the address after the element.
template <class T, class... Others>
std::byte* store_one_of(std::byte* address, DType dtype, const Scalar& number) {
  if constexpr (sizeof...(Others) > 0) {
    if (dtype != detail::number_dtype<T>()) return store_one_of<Others...>(address, dtype, number);
  }
  const T element = number.to<T>();
  std::memcpy(address, &element, sizeof(T));
  return address + sizeof(T);
}

std::byte* store_element(std::byte* address, DType dtype, const Scalar& number) {
  return store_one_of<std::int64_t, double, bool, float, std::int8_t, std::int16_t, std::int32_t,
                      std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, Float8E4M3,
                      Float8E5M2, Half, BFloat16, std::complex<float>, std::complex<double>>(
      address, dtype, number);
}

/// By its first items, of what holds only numbers.
Shape nested_shape(const Value& value) {
  Shape shape;
  for (const Value* item = &value; item->kind() == Kind::list; item = item->list().data()) {
    shape.push_back(std::ssize(item->list()));
    if (item->list().empty()) break;
  }
  return shape;
}

/// Whether it has that shape throughout. Raises `widest` to the kinds of its numbers.
bool survey_numbers(const Value& value, std::span<const std::int64_t> shape, Kind& widest) {
  if (value.kind() != Kind::list) {
    widest = std::max(widest, value.kind());
    return shape.empty();
  }
  if (shape.empty() || std::ssize(value.list()) != shape[0]) return false;
  return std::ranges::all_of(value.list(), [&](const Value& item) {
    return survey_numbers(item, shape.subspan(1), widest);
  });
}

std::byte* store_numbers(std::byte* address, DType dtype, const Value& value) {
  if (value.kind() == Kind::boolean) return store_element(address, dtype, value.boolean());
  if (value.kind() == Kind::integer) return store_element(address, dtype, value.integer());
  if (value.kind() == Kind::real) return store_element(address, dtype, value.real());
  for (const Value& item : value.list()) address = store_numbers(address, dtype, item);
  return address;
}

/// The values of a column, seen as arrays.
struct Arrays {
  DType dtype = DType::i64;
  std::vector<Shape> shapes;
  bool on_host = true;
};

Arrays survey_tensors(const Column& column) {
  const Tensor& first = column.values[0]->tensor();
  const auto type_of = [](const Tensor& tensor) {
    return fmt::format("is {} on {}", tensor.dtype(), tensor.device().name());
  };
  Arrays arrays{first.dtype()};
  for (std::size_t i = 0; i < column.values.size(); ++i) {
    const Tensor& tensor = column.values[i]->tensor();
    if (tensor.dtype() != first.dtype() || tensor.device() != first.device())
      column.refuse(i, type_of(tensor), 0, type_of(first), "convert it with map");
    arrays.shapes.push_back(tensor.shape());
    arrays.on_host = arrays.on_host && is_plain_memory(tensor);
  }
  return arrays;
}

Arrays survey_lists(const Column& column) {
  Arrays arrays;
  Kind widest = Kind::null;
  for (std::size_t i = 0; i < column.values.size(); ++i) {
    const Shape& shape = arrays.shapes.emplace_back(nested_shape(*column.values[i]));
    if (survey_numbers(*column.values[i], shape, widest)) continue;
    throw Misfit(fmt::format("collate: {} of the batch's sample {} holds lists of several lengths, "
                             "which make no tensor; even them with map, or give a collate_fn",
                             subject_of(column), i),
                 i);
  }
  if (widest == Kind::boolean) arrays.dtype = DType::boolean;
  if (widest == Kind::real) arrays.dtype = DType::f64;
  // An empty list does not say what shape its items would have.
  const Shape deepest = *std::ranges::max_element(arrays.shapes, {}, &Shape::size);
  for (Shape& shape : arrays.shapes) {
    if (shape == Shape{0}) shape.insert(shape.end(), deepest.begin() + 1, deepest.end());
  }
  return arrays;
}

/// Nothing where the column is not padded.
std::optional<Scalar> filling_of(const Column& column, const Arrays& arrays,
                                 const Padding& padding) {
  const auto named = padding.fields.find(column.name);
  const bool is_named = named != padding.fields.end();
  if (arrays.shapes[0].empty()) {
    HEDDLE_REQUIRE(!is_named, "collate: {} has no axis to pad", subject_of(column));
    return {};
  }
  const std::optional<Scalar> filling = is_named ? named->second : padding.value;
  if (!filling || is_floating(arrays.dtype) || is_complex(arrays.dtype)) return filling;
  const auto wanted = filling->to<double>();
  std::array<std::byte, sizeof(std::int64_t)> element{};
  if (std::abs(wanted) < 0x1p63 || filling->dtype() == DType::i64)
    store_element(element.data(), arrays.dtype, filling->to<std::int64_t>());
  HEDDLE_REQUIRE(tensors::scalar_at(element.data(), arrays.dtype).to<double>() == wanted,
                 "collate: {} holds {}, and cannot be padded with {}", subject_of(column),
                 arrays.dtype, wanted);
  return filling;
}

/// The shape that every sample has, or is padded to.
Shape common_shape(const Column& column, const Arrays& arrays, bool is_padded,
                   const Padding& padding) {
  const Shape& first = arrays.shapes[0];
  Shape common = first;
  for (std::size_t i = 0; i < arrays.shapes.size(); ++i) {
    const Shape& shape = arrays.shapes[i];
    if (shape == first) continue;
    const bool can_pad = shape.size() == first.size() &&
                         std::equal(shape.begin() + 1, shape.end(), first.begin() + 1);
    if (!can_pad || !is_padded) {
      column.refuse(i, "has the shape " + to_string(shape), 0, to_string(first),
                    can_pad ? "give it padding" : "give them one shape with map");
    }
    common[0] = std::max(common[0], shape[0]);
  }
  if (is_padded) common[0] = round_up(common[0], padding.multiple_of);
  return common;
}

/// With operators, which work on any device and keep gradients.
Tensor stack_by_calls(const Column& column, const Shape& shape,
                      const std::optional<Scalar>& filling, bool left) {
  std::vector<Tensor> parts;
  for (const Value* value : column.values) {
    Tensor& part = parts.emplace_back(value->tensor());
    if (part.shape() == shape) continue;
    Shape widths(2 * shape.size());
    widths[widths.size() - (left ? 2 : 1)] = shape[0] - part.size(0);
    part = pad(part, widths, PadMode::constant, *filling);
  }
  return stack(parts);
}

}  // namespace

void Column::refuse(std::size_t place, std::string_view is, std::size_t other_place,
                    std::string_view other, std::string_view remedy) const {
  throw Misfit(fmt::format("collate: {} {} in the batch's sample {}, but {} in its sample {}; {}",
                           subject_of(*this), is, place, other, other_place, remedy),
               place);
}

bool holds_only_numbers(const Value& value) {
  if (value.kind() == Kind::list) return std::ranges::all_of(value.list(), holds_only_numbers);
  return value.kind() >= Kind::boolean && value.kind() <= Kind::real;
}

void require_sound(const Padding& padding) {
  HEDDLE_REQUIRE(padding.multiple_of >= 1 && padding.multiple_of <= kMostPadding,
                 "padding: multiple_of is {}, and must be from 1 to {}", padding.multiple_of,
                 kMostPadding);
  HEDDLE_REQUIRE(pads(padding) || (padding.multiple_of == 1 && !padding.left),
                 "padding: nothing would be padded; give a value, or one for each field");
}

Tensor stack_column(const Column& column, const Padding& padding) {
  const bool has_tensors = column.values[0]->kind() == Kind::tensor;
  const Arrays arrays = has_tensors ? survey_tensors(column) : survey_lists(column);
  const std::optional<Scalar> filling = filling_of(column, arrays, padding);
  Shape shape = common_shape(column, arrays, filling.has_value(), padding);
  if (!arrays.on_host) return stack_by_calls(column, shape, filling, padding.left);

  const std::int64_t room = element_count(shape);
  shape.insert(shape.begin(), std::ssize(column.values));
  const HostTensor stacked(arrays.dtype, shape);
  std::byte* next = stacked.bytes;
  const auto fill = [&](std::int64_t count) {
    for (; count > 0; --count) next = store_element(next, arrays.dtype, *filling);
  };
  for (std::size_t i = 0; i < column.values.size(); ++i) {
    const std::int64_t count = element_count(arrays.shapes[i]);
    if (padding.left) fill(room - count);
    if (!has_tensors) {
      next = store_numbers(next, arrays.dtype, *column.values[i]);
    } else if (count > 0) {
      const Tensor dense = column.values[i]->tensor().contiguous();
      next = std::copy_n(host_bytes(dense), count * size_of(arrays.dtype), next);
    }
    if (!padding.left) fill(room - count);
  }
  return stacked.tensor;
}

}  // namespace heddle::data
