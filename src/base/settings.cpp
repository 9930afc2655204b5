#include "base/settings.h"

#include <charconv>
#include <cstdlib>

#include "base/fail.h"
#include "base/text.h"

namespace heddle {

std::optional<std::string> setting(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

bool flag_setting(const char* name, bool fallback) {
  const auto value = setting(name);
  if (!value) return fallback;
  const std::string text = lowered(*value);
  if (text == "1" || text == "true" || text == "yes" || text == "on") return true;
  if (text == "0" || text == "false" || text == "no" || text == "off") return false;
  fail("{}: '{}' is neither 1 nor 0", name, *value);
}

int integer_setting(const char* name, int fallback, int low, int high) {
  const auto text = setting(name);
  if (!text) return fallback;
  int value = 0;
  const char* end = text->data() + text->size();
  const auto [stop, error] = std::from_chars(text->data(), end, value);
  HEDDLE_REQUIRE(error == std::errc() && stop == end && value >= low && value <= high,
                 "{}: '{}' is not a whole number from {} to {}", name, *text, low, high);
  return value;
}

std::optional<std::string> user_cache_directory() {
  if (auto directory = setting("XDG_CACHE_HOME")) return directory;
  if (auto home = setting("HOME")) return *home + "/.cache";
  return std::nullopt;
}

}  // namespace heddle
