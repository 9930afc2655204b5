#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace heddle::llm {

/// An object in one of a model's JSON files. A key that holds null counts as absent. A value of the
/// wrong type, or an absent one without a fallback, throws `ValueError` naming the file and the
/// key.
class Config {
 public:
  /// `path` names it in errors.
  Config(std::string path, nlohmann::json object);
  static Config read(const std::string& path);
  static Config empty(const std::string& path);

  const std::string& path() const { return path_; }
  bool has(const char* key) const;
  /// Whether the key is there and holds null.
  bool is_null(const char* key) const;
  /// Whether the key is absent, or holds that number, false or an empty list or object.
  bool is_neutral(const char* key, double neutral) const;
  std::vector<std::string> keys() const;
  bool holds_object(const char* key) const;
  /// An empty object where the key is absent.
  Config child(const char* key) const;

  /// A whole number from 1 to `limit`.
  std::int64_t size(const char* key, std::optional<std::int64_t> fallback = {},
                    std::int64_t limit = 1 << 24) const;
  /// A whole number from 0 to 2^30.
  std::int64_t count(const char* key, std::int64_t fallback) const;
  /// A number that is not negative and fits f32.
  double real(const char* key, std::optional<double> fallback = {}) const;
  bool flag(const char* key, bool fallback) const;
  std::string text(const char* key, const std::string& fallback) const;
  /// One value or a list of them; none where the key is absent.
  std::vector<std::string> texts(const char* key) const;
  std::vector<std::int32_t> ids(const char* key) const;
  std::vector<double> reals(const char* key) const;

  /// Throws `UnsupportedError`: Heddle lacks this `value` of `what`, and has `known`.
  [[noreturn]] void refuse(const std::string& what, const std::string& value,
                           const std::string& known) const;

 private:
  void require(bool holds, const char* key, const std::string& expected) const;

  std::string path_;
  std::shared_ptr<const nlohmann::json> object_;
};

}  // namespace heddle::llm
