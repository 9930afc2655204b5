// How each family marks its reasoning and its tool calls.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include <heddle/llm/tokenizer.h>

#include "io/ordered_json.h"

namespace heddle::llm::reply {

constexpr std::string_view kThinkOpen = "<think>";
constexpr std::string_view kThinkClose = "</think>";
constexpr std::string_view kCallOpen = "<tool_call>";
constexpr std::string_view kCallClose = "</tool_call>";
constexpr std::string_view kFunctionOpen = "<function=";
constexpr std::string_view kFunctionClose = "</function>";
constexpr std::string_view kParameterOpen = "<parameter=";
constexpr std::string_view kParameterClose = "</parameter>";
constexpr std::string_view kPythonTag = "<|python_tag|>";
constexpr std::string_view kMistralCalls = "[TOOL_CALLS]";
constexpr std::string_view kMistralId = "[CALL_ID]";
constexpr std::string_view kMistralArguments = "[ARGS]";

enum class CallFormat : std::uint8_t {
  /// <tool_call>{"name": N, "arguments": {...}}</tool_call>
  hermes,
  /// <tool_call><function=N><parameter=K>V</parameter></function></tool_call>
  xml,
  /// {"name": N, "parameters": {...}}, as the whole answer or after <|python_tag|>
  llama,
  /// [TOOL_CALLS][{"name": N, "arguments": {...}}, ...]
  mistral_array,
  /// [TOOL_CALLS]N[ARGS]{...}, perhaps with [CALL_ID]I after the name
  mistral_named,
};

enum class Reasoning : std::uint8_t {
  none,      ///< The model has none, or the prompt has closed it.
  possible,  ///< The answer may open it.
  open,      ///< The prompt has opened it.
};

struct Format {
  static Format detect(std::string_view template_source, std::string_view prompt = {});

  bool is_mistral() const {
    return calls == CallFormat::mistral_array || calls == CallFormat::mistral_named;
  }
  /// The marker before a call.
  std::string_view opener() const;
  /// Whether the parser needs the text of special tokens.
  bool has_special_markers(const Tokenizer& tokenizer, bool with_tools) const;
  /// An id that the template accepts, which depends only on `seed`.
  std::string call_id(std::uint64_t seed) const;

  Reasoning reasoning = Reasoning::none;
  CallFormat calls = CallFormat::hermes;
  /// Without it, the template shows no format that is known here, and `calls` is only the default.
  bool knows_tools = false;
  bool writes_call_ids = false;
};

/// Each tool's JSON schema of its parameters, by its name.
using ToolSchemas = std::map<std::string, io::OrderedJson, std::less<>>;

/// From OpenAI's array of tools, or from one of bare functions. Throws `ValueError`.
ToolSchemas read_tools(const io::OrderedJson& tools);

constexpr std::string_view kSpaces = " \t\r\n";
inline bool is_blank(char c) { return kSpaces.find(c) != kSpaces.npos; }
std::string_view trim(std::string_view text);

}  // namespace heddle::llm::reply
