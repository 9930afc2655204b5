#include "server/fields.h"

#include <algorithm>
#include <cmath>

#include "io/quote.h"

namespace heddle::server {

std::string dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Fields::Fields(const Json& object, std::string path) : object_(&object), path_(std::move(path)) {
  if (object.is_object()) return;
  const std::string name = path_.empty() ? "the request" : io::quote(path_);
  throw ApiError(400, name + " must be an object", path_, "invalid_type");
}

const Json* Fields::find(const char* key) {
  known_.emplace_back(key);
  return io::find_member(*object_, key);
}

const Json* Fields::find(const char* key, bool (Json::*is_type)() const noexcept,
                         const char* type) {
  const Json* value = find(key);
  if (value != nullptr && !(value->*is_type)())
    reject(key, fmt::format("must be {}, not {}", type, value->type_name()), "invalid_type");
  return value;
}

std::optional<bool> Fields::flag(const char* key) {
  const Json* value = find(key, &Json::is_boolean, "true or false");
  return value != nullptr ? std::optional(value->get<bool>()) : std::nullopt;
}

std::optional<std::int64_t> Fields::integer(const char* key, std::int64_t low, std::int64_t high) {
  const Json* value = find(key, &Json::is_number, "a whole number");
  if (value == nullptr) return std::nullopt;
  const auto real = value->get<double>();
  if (real != std::floor(real) || real < static_cast<double>(low) ||
      real > static_cast<double>(high))
    reject(key, fmt::format("must be a whole number from {} to {}, not {}", low, high, real));
  return value->get<std::int64_t>();
}

std::optional<float> Fields::number(const char* key, double low, double high) {
  const Json* value = find(key, &Json::is_number, "a number");
  if (value == nullptr) return std::nullopt;
  const auto real = value->get<double>();
  if (real < low || real > high)
    reject(key, fmt::format("must be from {} to {}, not {}", low, high, real));
  return static_cast<float>(real);
}

std::optional<std::string> Fields::text(const char* key) {
  const Json* value = find(key, &Json::is_string, "a string");
  return value != nullptr ? std::optional(value->get<std::string>()) : std::nullopt;
}

std::optional<Fields> Fields::object(const char* key) {
  const Json* value = find(key);
  return value != nullptr ? std::optional(Fields(*value, path_of(key))) : std::nullopt;
}

std::vector<Fields> Fields::objects(const char* key, std::size_t most) {
  const Json* list = find(key, &Json::is_array, "an array");
  if (list == nullptr) return {};
  if (list->size() > most) reject(key, fmt::format("has more than {} items", most));
  std::vector<Fields> items;
  for (const Json& item : *list)
    items.emplace_back(item, fmt::format("{}[{}]", path_of(key), items.size()));
  return items;
}

const std::string& Fields::required_text(const char* key) {
  const Json* value = find(key, &Json::is_string, "a string");
  if (value == nullptr) reject(key, "is missing", "missing_required_parameter");
  return value->get_ref<const std::string&>();
}

Fields Fields::required_object(const char* key) {
  std::optional<Fields> value = object(key);
  if (!value) reject(key, "is missing", "missing_required_parameter");
  return std::move(*value);
}

void Fields::ignore(std::initializer_list<const char*> keys) {
  known_.insert(known_.end(), keys.begin(), keys.end());
}

void Fields::allow_only(const char* key, const std::vector<Json>& values) {
  const Json* value = find(key);
  if (value == nullptr || std::ranges::find(values, *value) != values.end()) return;
  std::string allowed;
  for (const Json& one : values) allowed += (allowed.empty() ? "" : " or ") + dump(one);
  reject(key, "is supported only as " + allowed, "unsupported_value");
}

void Fields::finish() const {
  for (const auto& [key, value] : object_->get_ref<const Json::object_t&>()) {
    if (!value.is_null() && std::ranges::find(known_, key) == known_.end())
      reject(std::string_view(key).substr(0, 100), "is not supported", "unsupported_parameter");
  }
}

std::string Fields::path_of(std::string_view key) const {
  return fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key);
}

void Fields::reject(std::string_view key, std::string_view problem, const char* code) const {
  throw ApiError(400, fmt::format("{} {}", io::quote(path_of(key)), problem), path_of(key), code);
}

}  // namespace heddle::server
