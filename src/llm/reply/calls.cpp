#include "llm/reply/calls.h"

#include <algorithm>

#include "llm/reply/parameters.h"

namespace heddle::llm::reply {
namespace {

using Calls = std::vector<ToolCall>;

/// A valid array's items, or a valid object's keys and values in turn, as they were written. The
/// arguments thus keep every digit of their numbers.
std::vector<std::string_view> split_json(std::string_view json) {
  std::vector<std::string_view> parts;
  JsonNesting nesting;
  std::size_t start = 1;
  for (std::size_t i = 0; i < json.size(); ++i) {
    nesting.push(json[i]);
    const bool separates = nesting.depth == 1 && (json[i] == ',' || json[i] == ':');
    if (nesting.in_string || (nesting.depth > 0 && !separates) || i < start) continue;
    parts.push_back(trim(json.substr(start, i - start)));
    start = i + 1;
  }
  return parts;
}

bool is_tool_name(std::string_view name) {
  const auto is_markup = [](char c) { return is_blank(c) || c == '<' || c == '[' || c == '"'; };
  return !name.empty() && std::ranges::none_of(name, is_markup);
}

// Each reader throws `ValueError` for malformed text.

void expect(bool condition) { HEDDLE_REQUIRE(condition, "a tool call is malformed"); }

std::string object_text(std::string_view json) {
  expect(io::parse_ordered_json(json).is_object());
  return std::string(trim(json));
}

ToolCall read_json_call(std::string_view json) {
  const std::string object = object_text(json);
  const std::vector<std::string_view> parts = split_json(object);
  ToolCall call;
  for (std::size_t i = 0; i + 1 < parts.size(); i += 2) {
    const std::string_view key = parts[i];
    const io::OrderedJson value = io::parse_ordered_json(parts[i + 1]);
    if (key == "\"name\"") {
      expect(value.is_string() && call.name.empty());
      call.name = value.get<std::string>();
    } else if (key == "\"arguments\"" || key == "\"parameters\"") {
      expect(call.arguments.empty());
      // Some models write the object inside a string, as OpenAI's API does.
      call.arguments =
          object_text(value.is_string() ? value.get_ref<const std::string&>() : parts[i + 1]);
    } else {
      expect(key == "\"id\"" || key == "\"type\"");
    }
  }
  expect(is_tool_name(call.name));
  if (call.arguments.empty()) call.arguments = "{}";
  return call;
}

Calls read_mistral_calls(std::string_view text) {
  if (text.starts_with('[')) {
    expect(io::parse_ordered_json(text).is_array());
    Calls calls;
    for (const std::string_view item : split_json(text)) calls.push_back(read_json_call(item));
    return calls;
  }
  const std::size_t marker = text.find(kMistralArguments);
  expect(marker != text.npos);
  const std::string_view name = trim(text.substr(0, std::min(marker, text.find(kMistralId))));
  expect(is_tool_name(name));
  return {{.name = std::string(name),
           .arguments = object_text(text.substr(marker + kMistralArguments.size()))}};
}

/// What lies between `open`, with which the text starts, and the first `close`. Moves past them.
std::string_view take_between(std::string_view& text, std::string_view open,
                              std::string_view close) {
  const std::size_t end = text.find(close, open.size());
  expect(text.starts_with(open) && end != text.npos);
  const std::string_view inside = text.substr(open.size(), end - open.size());
  text.remove_prefix(end + close.size());
  return inside;
}

ToolCall read_xml_call(std::string_view text, const ToolSchemas& tools) {
  static const io::OrderedJson unknown;
  ToolCall call{.name = std::string(take_between(text, kFunctionOpen, ">"))};
  expect(is_tool_name(call.name));
  const auto tool = tools.find(call.name);
  const io::OrderedJson& root = tool != tools.end() ? tool->second : unknown;
  const io::OrderedJson* properties = io::find_member(root, "properties");
  std::set<std::string> seen;
  for (text = trim(text); text != kFunctionClose; text = trim(text)) {
    const std::string key(take_between(text, kParameterOpen, ">"));
    std::string_view value = take_between(text, "", kParameterClose);
    // A parameter that was never closed would swallow the next.
    expect(seen.insert(key).second && value.find("\n<parameter=") == value.npos);
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (value.ends_with('\n')) value.remove_suffix(1);
    const io::OrderedJson* schema =
        properties ? io::find_member(*properties, key.c_str()) : nullptr;
    call.arguments += call.arguments.empty() ? "" : ", ";
    call.arguments += json_string(key) + ": " +
                      parameter_json(value, ParameterType(schema ? *schema : unknown, root));
  }
  call.arguments = "{" + call.arguments + "}";
  return call;
}

}  // namespace

void JsonNesting::push(char c) {
  if (in_string) {
    // No string holds a line's end, so a lost quote does not hide all that follows.
    in_string = c != '\n' && (escaped || c != '"');
    escaped = in_string && !escaped && c == '\\';
  } else if (c == '"') {
    in_string = true;
  } else if (c == '{' || c == '[') {
    ++depth;
  } else if (c == '}' || c == ']') {
    --depth;
  }
}

bool CallText::ends_json(char c) {
  const bool is_first = !has_words_ && !is_blank(c);
  has_words_ |= is_first;
  if (format_ == CallFormat::llama && is_first && c != '{') return true;
  in_value_ |= c == '{' || (is_first && c == '[');
  if (in_value_) nesting_.push(c);
  return in_value_ && nesting_.depth == 0;
}

bool CallText::push(char c) {
  text_ += c;
  switch (format_) {
    case CallFormat::hermes:
      nesting_.push(c);
      return !nesting_.in_string && text_.ends_with(kCallClose);
    case CallFormat::xml:
      if (text_.ends_with(in_value_ ? kParameterClose : kParameterOpen)) in_value_ = !in_value_;
      return !in_value_ && text_.ends_with(kCallClose);
    default:
      return ends_json(c);
  }
}

std::vector<ToolCall> CallText::read(const ToolSchemas& tools) const {
  const auto inside_tags = [&] {
    return trim(std::string_view(text_).substr(0, text_.size() - kCallClose.size()));
  };
  try {
    switch (format_) {
      case CallFormat::hermes:
        return {read_json_call(inside_tags())};
      case CallFormat::xml:
        return {read_xml_call(inside_tags(), tools)};
      case CallFormat::llama: {
        // It needs no marker, so only the name tells a call from an answer in JSON.
        const ToolCall call = read_json_call(text_);
        return tools.contains(call.name) ? Calls{call} : Calls{};
      }
      default:
        return read_mistral_calls(trim(text_));
    }
  } catch (const ValueError&) {
    return {};
  }
}

}  // namespace heddle::llm::reply
