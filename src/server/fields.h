// Reading the members of a request, with errors that name them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/ordered_json.h"
#include "server/error.h"

namespace heddle::server {

using Json = io::OrderedJson;

/// Of the arrays and objects in a request.
constexpr int kMaxRequestDepth = 64;

/// Bytes that are not UTF-8 become U+FFFD.
std::string dump(const Json& value);

/// A view of one JSON object. A member that is null is absent. Every fault throws an `ApiError`.
class Fields {
 public:
  /// `path` names the object, such as "messages[0]", and is empty for the request itself.
  Fields(const Json& object, std::string path);

  const Json* find(const char* key);
  std::optional<bool> flag(const char* key);
  std::optional<std::int64_t> integer(const char* key, std::int64_t low, std::int64_t high);
  std::optional<float> number(const char* key, double low, double high);
  std::optional<std::string> text(const char* key);
  std::optional<Fields> object(const char* key);
  /// Each object of an array of at most `most`.
  std::vector<Fields> objects(const char* key, std::size_t most = SIZE_MAX);

  const std::string& required_text(const char* key);
  Fields required_object(const char* key);

  /// Accepts members that change nothing.
  void ignore(std::initializer_list<const char*> keys);
  /// Accepts only the values of a member with which it changes nothing.
  void allow_only(const char* key, const std::vector<Json>& values);
  /// Refuses any member that nobody has asked for.
  void finish() const;

  const Json& json() const { return *object_; }
  std::string path_of(std::string_view key) const;
  /// `problem` follows the member's name, as in "must be a string".
  [[noreturn]] void reject(std::string_view key, std::string_view problem,
                           const char* code = "invalid_value") const;

 private:
  const Json* find(const char* key, bool (Json::*is_type)() const noexcept, const char* type);

  const Json* object_;
  std::string path_;
  std::vector<std::string_view> known_;
};

}  // namespace heddle::server
