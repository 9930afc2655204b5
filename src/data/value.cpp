#include <algorithm>
#include <array>

#include "base/fail.h"
#include "data/access.h"
#include "data/values.h"
#include "io/quote.h"

namespace heddle::data {
namespace {

const Value* find_field(const Value::Fields& fields, std::string_view name) {
  const auto found = std::ranges::find(fields, name, &Value::Fields::value_type::first);
  return found == fields.end() ? nullptr : &found->second;
}

constexpr std::array<std::string_view, 8> kKindNames{
    "null", "a boolean", "an integer", "a real number", "text", "a tensor", "a list", "a record"};

}  // namespace

Value::Value(Tensor tensor) {
  HEDDLE_REQUIRE(tensor.defined(), "sample: a tensor is undefined; use Value() for a missing one");
  held_ = std::move(tensor);
}

Value::Value(std::initializer_list<std::pair<std::string, Value>> fields) : held_(Fields(fields)) {
  const auto repeated = repeated_name(names_of(this->fields()));
  HEDDLE_REQUIRE(!repeated, "sample: two fields are named {}", io::quote(*repeated));
}

std::int64_t Value::narrow(std::uint64_t number) {
  HEDDLE_REQUIRE(std::in_range<std::int64_t>(number), "sample: {} does not fit i64", number);
  return static_cast<std::int64_t>(number);
}

template <Kind Wanted>
const auto& Value::as() const {
  constexpr auto kIndex = static_cast<std::size_t>(Wanted);
  HEDDLE_REQUIRE(kind() == Wanted, "sample: the value is {}, not {}", describe(*this),
                 kKindNames[kIndex]);
  return std::get<kIndex>(held_);
}

bool Value::boolean() const { return as<Kind::boolean>(); }
std::int64_t Value::integer() const { return as<Kind::integer>(); }
double Value::real() const {
  return kind() == Kind::integer ? static_cast<double>(integer()) : as<Kind::real>();
}
const std::string& Value::text() const { return as<Kind::text>(); }
const Tensor& Value::tensor() const { return as<Kind::tensor>(); }
const Value::List& Value::list() const { return as<Kind::list>(); }
const Value::Fields& Value::fields() const { return as<Kind::record>(); }

const Value& Value::operator[](std::string_view name) const {
  const Value* found = find_field(fields(), name);
  HEDDLE_REQUIRE(found != nullptr, "sample: there is no field {}; the fields are {}",
                 io::quote(name), list_names(names_of(fields())));
  return *found;
}

const Value& Value::operator[](std::int64_t index) const {
  if (index < 0 || index >= std::ssize(list()))
    fail<IndexError>("sample: there is no item {} in a list of {}", index, list().size());
  return list()[index];
}

bool Value::contains(std::string_view name) const { return find_field(fields(), name) != nullptr; }

void Value::set(std::string_view name, Value value) {
  if (is_null()) held_ = Fields();
  const Value* found = find_field(fields(), name);
  if (found != nullptr) {
    *const_cast<Value*>(found) = std::move(value);
  } else {
    std::get<Fields>(held_).emplace_back(name, std::move(value));
  }
}

std::string_view describe(const Value& value) {
  if (value.is_null() && Access::binding(value)) return "an object that holds no numbers";
  return kKindNames[static_cast<std::size_t>(value.kind())];
}

std::string list_names(const std::vector<std::string_view>& names) {
  constexpr std::size_t kMostShown = 12;
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), kMostShown); ++i)
    text += (i > 0 ? ", " : "") + io::quote(names[i]);
  if (names.size() > kMostShown) text += fmt::format(" and {} more", names.size() - kMostShown);
  return names.empty() ? "none" : text;
}

std::vector<std::string_view> names_of(const Value::Fields& fields) {
  std::vector<std::string_view> names;
  names.reserve(fields.size());
  for (const auto& field : fields) names.emplace_back(field.first);
  return names;
}

std::optional<std::string_view> repeated_name(std::vector<std::string_view> names) {
  std::ranges::sort(names);
  const auto found = std::ranges::adjacent_find(names);
  return found == names.end() ? std::nullopt : std::optional(*found);
}

Value with_reals(Value value) {
  constexpr std::int64_t kMostExact = std::int64_t{1} << 53;
  if (value.kind() == Kind::integer && -kMostExact <= value.integer() &&
      value.integer() <= kMostExact)
    return value.real();
  if (value.kind() != Kind::list) return value;
  Value::List items;
  items.reserve(value.list().size());
  for (const Value& item : value.list()) items.push_back(with_reals(item));
  return items;
}

}  // namespace heddle::data
