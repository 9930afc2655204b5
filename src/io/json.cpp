#include "io/json.h"

#include "base/files.h"

namespace heddle::io {
namespace {

// A pass of its own, because the library's parser callback takes quadratic time on long arrays.
void check_depth(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      HEDDLE_REQUIRE(++depth <= kMaxJsonDepth, "the JSON is nested more than {} deep at byte {}",
                     kMaxJsonDepth, i);
    } else if (c == ']' || c == '}') {
      if (--depth < 0) return;
    }
  }
}

}  // namespace

Json parse_json(std::string_view text, const std::string& source) {
  return reading(source, [&] {
    HEDDLE_REQUIRE(!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF"),
                   "the text is UTF-16; save it as UTF-8");
    check_depth(text);
    return Json::parse(text.data(), text.data() + text.size());
  });
}

Json read_json_object(const std::string& path) {
  Json json = parse_json(read_file(path), path);
  HEDDLE_REQUIRE(json.is_object(), "{}: expected a JSON object, not {}", path, json.type_name());
  return json;
}

const Json* find_member(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

const Json& member(const Json& object, const char* key) {
  const Json* found = find_member(object, key);
  HEDDLE_REQUIRE(found != nullptr, "'{}' is missing", key);
  return *found;
}

std::string describe(const Json::exception& error) {
  std::string_view text = error.what();
  if (const auto end = text.find("] "); end != text.npos) text.remove_prefix(end + 2);
  return std::string(text.substr(0, text.find("; last read")).substr(0, 300));
}

}  // namespace heddle::io
