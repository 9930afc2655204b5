#include "llm/reply/format.h"

#include <random>

#include "io/quote.h"

namespace heddle::llm::reply {

Format Format::detect(std::string_view template_source, std::string_view prompt) {
  const auto has = [&](std::string_view text) { return template_source.find(text) != text.npos; };
  Format format{.knows_tools = true};
  if (has(kMistralCalls)) {
    format.calls = has(kMistralArguments) ? CallFormat::mistral_named : CallFormat::mistral_array;
    format.writes_call_ids = has(kMistralId);
  } else if (has(kCallOpen) && !has("<arg_key>")) {  // GLM has the same tag, and another inside.
    format.calls = has(kFunctionOpen) ? CallFormat::xml : CallFormat::hermes;
  } else if (has("ipython") && has("\"parameters\"")) {
    format.calls = CallFormat::llama;
  } else {
    format.knows_tools = false;
  }
  if ((has(kThinkOpen) || has(kThinkClose)) && !trim(prompt).ends_with(kThinkClose))
    format.reasoning = trim(prompt).ends_with(kThinkOpen) ? Reasoning::open : Reasoning::possible;
  return format;
}

std::string_view Format::opener() const {
  if (is_mistral()) return kMistralCalls;
  return calls == CallFormat::llama ? kPythonTag : kCallOpen;
}

bool Format::has_special_markers(const Tokenizer& tokenizer, bool with_tools) const {
  const auto is_special = [&](std::string_view marker) {
    const std::optional<std::int32_t> id = tokenizer.token_to_id(marker);
    return id && tokenizer.is_special(*id);
  };
  return (reasoning != Reasoning::none && is_special(kThinkClose)) ||
         (with_tools && is_special(opener()));
}

std::string Format::call_id(std::uint64_t seed) const {
  constexpr std::string_view kLetters =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::mt19937_64 random(seed);
  std::string id(is_mistral() ? 9 : 24, ' ');
  for (char& letter : id) letter = kLetters[random() % kLetters.size()];
  return is_mistral() ? id : "call_" + id;
}

ToolSchemas read_tools(const io::OrderedJson& tools) {
  HEDDLE_REQUIRE(tools.is_array(), "the tools must be an array, not {}", tools.type_name());
  ToolSchemas schemas;
  for (const io::OrderedJson& tool : tools) {
    const io::OrderedJson* wrapped = io::find_member(tool, "function");
    const io::OrderedJson& function = wrapped != nullptr ? *wrapped : tool;
    const io::OrderedJson* name = io::find_member(function, "name");
    HEDDLE_REQUIRE(name != nullptr && name->is_string(), "tool {} has no name", schemas.size());
    const io::OrderedJson* schema = io::find_member(function, "parameters");
    const auto [place, is_new] = schemas.try_emplace(name->get<std::string>());
    HEDDLE_REQUIRE(is_new, "two tools are named {}", io::quote(place->first));
    if (schema != nullptr) place->second = *schema;
  }
  return schemas;
}

std::string_view trim(std::string_view text) {
  const std::size_t first = text.find_first_not_of(kSpaces);
  if (first == text.npos) return {};
  return text.substr(first, text.find_last_not_of(kSpaces) + 1 - first);
}

}  // namespace heddle::llm::reply
