#include "llm/config.h"

#include <limits>

#include "io/json.h"
#include "io/quote.h"

namespace heddle::llm {

using io::Json;

namespace {

Json as_list(const Json* value) {
  if (value == nullptr) return Json::array();
  return value->is_array() ? *value : Json::array({*value});
}

bool is_whole(const Json& value, double low, double high) {
  return value.is_number_integer() && value.get<double>() >= low && value.get<double>() <= high;
}

}  // namespace

Config::Config(std::string path, Json object)
    : path_(std::move(path)), object_(std::make_shared<const Json>(std::move(object))) {}

Config Config::read(const std::string& path) { return {path, io::read_json_object(path)}; }

Config Config::empty(const std::string& path) { return {path, Json::object()}; }

bool Config::is_null(const char* key) const { return object_->contains(key) && !has(key); }

bool Config::is_neutral(const char* key, double neutral) const {
  const Json* value = io::find_member(*object_, key);
  return value == nullptr || *value == neutral || *value == false || value->empty();
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& item : object_->items()) {
    if (!item.value().is_null()) names.push_back(item.key());
  }
  return names;
}

bool Config::has(const char* key) const { return io::find_member(*object_, key) != nullptr; }

void Config::require(bool holds, const char* key, const std::string& expected) const {
  HEDDLE_REQUIRE(has(key), "{}: {} is missing", path_, key);
  HEDDLE_REQUIRE(holds, "{}: {} must be {}, not {}", path_, key, expected,
                 io::quote(object_->at(key).dump()));
}

bool Config::holds_object(const char* key) const {
  return has(key) && object_->at(key).is_object();
}

Config Config::child(const char* key) const {
  if (!has(key)) return {path_, Json::object()};
  require(object_->at(key).is_object(), key, "an object");
  return {path_, object_->at(key)};
}

std::int64_t Config::size(const char* key, std::optional<std::int64_t> fallback,
                          std::int64_t limit) const {
  if (!has(key) && fallback) return *fallback;
  const Json value = object_->value(key, Json());
  require(is_whole(value, 1, static_cast<double>(limit)), key,
          fmt::format("a whole number from 1 to {}", limit));
  return value.get<std::int64_t>();
}

std::int64_t Config::count(const char* key, std::int64_t fallback) const {
  if (!has(key)) return fallback;
  require(is_whole(object_->at(key), 0, 1 << 30), key, "a whole number from 0 to 2^30");
  return object_->at(key).get<std::int64_t>();
}

double Config::real(const char* key, std::optional<double> fallback) const {
  if (!has(key) && fallback) return *fallback;
  const Json value = object_->value(key, Json());
  require(value.is_number() && value >= 0 && value <= std::numeric_limits<float>::max(), key,
          "a number that is not negative");
  return value.get<double>();
}

bool Config::flag(const char* key, bool fallback) const {
  if (!has(key)) return fallback;
  require(object_->at(key).is_boolean(), key, "true or false");
  return object_->at(key).get<bool>();
}

std::string Config::text(const char* key, const std::string& fallback) const {
  if (!has(key)) return fallback;
  require(object_->at(key).is_string(), key, "a string");
  return object_->at(key).get<std::string>();
}

std::vector<std::string> Config::texts(const char* key) const {
  std::vector<std::string> values;
  for (const Json& item : as_list(io::find_member(*object_, key))) {
    if (!item.is_string()) require(false, key, "a list of strings");
    values.push_back(item.get<std::string>());
  }
  return values;
}

std::vector<std::int32_t> Config::ids(const char* key) const {
  using Limits = std::numeric_limits<std::int32_t>;
  std::vector<std::int32_t> values;
  for (const Json& item : as_list(io::find_member(*object_, key))) {
    if (!is_whole(item, Limits::min(), Limits::max()))
      require(false, key, "a token id or a list of them");
    values.push_back(item.get<std::int32_t>());
  }
  return values;
}

std::vector<double> Config::reals(const char* key) const {
  std::vector<double> values;
  for (const Json& item : as_list(io::find_member(*object_, key))) {
    if (!item.is_number()) require(false, key, "a number or a list of them");
    values.push_back(item.get<double>());
  }
  return values;
}

void Config::refuse(const std::string& what, const std::string& value,
                    const std::string& known) const {
  fail<UnsupportedError>("{}: the {} {} is not supported; Heddle has {}", path_, what,
                         io::quote(value), known);
}

}  // namespace heddle::llm
