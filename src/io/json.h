// Reading JSON that others wrote.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/fail.h"

namespace heddle::io {

using Json = nlohmann::json;

/// Deeper nesting is refused, so code may recurse over a parsed value.
constexpr int kMaxJsonDepth = 128;

/// Skips a UTF-8 byte order mark. Throws `ValueError` naming `source`, the line and the column.
Json parse_json(std::string_view text, const std::string& source);

/// Reads a file that must hold one object. Throws `IoError` or `ValueError`.
Json read_json_object(const std::string& path);

/// The member `key`, or null where it is absent or JSON's null, or `object` is no object.
const Json* find_member(const Json& object, const char* key);

/// Throws `ValueError` where `find_member` finds nothing.
const Json& member(const Json& object, const char* key);

/// The library's message without its identifier or any quotation of the input.
std::string describe(const Json::exception& error);

/// Runs `read`, and puts `source` before the message of whatever it throws about the content. A
/// JSON value of the wrong type becomes a `ValueError`.
template <class Read>
auto reading(const std::string& source, Read&& read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    fail("{}: {}", source, describe(error));
  } catch (const ValueError& error) {
    fail("{}: {}", source, error.what());
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}: {}", source, error.what());
  }
}

}  // namespace heddle::io
