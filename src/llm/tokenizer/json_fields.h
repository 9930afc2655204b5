// What the readers of the parts of a `tokenizer.json` share.
#pragma once

#include "io/quote.h"
#include "llm/tokenizer/pipeline.h"

namespace heddle::llm::tokenizer_json {

using io::find_member;
using io::Json;
using io::member;

inline const std::string& text_of(const Json& json) { return json.get_ref<const std::string&>(); }
inline const std::string& type_of(const Json& json) { return text_of(member(json, "type")); }
inline const Json::array_t& list_of(const Json& json) {
  return json.get_ref<const Json::array_t&>();
}

/// An id or a count.
inline TokenId natural(const Json& json) {
  HEDDLE_REQUIRE(json.is_number_unsigned() && json <= INT32_MAX, "{} is not an id or a count",
                 io::quote(json.dump()));
  return json.get<TokenId>();
}

inline bool flag(const Json& object, const char* key, bool fallback) {
  const Json* value = find_member(object, key);
  return value != nullptr ? value->get<bool>() : fallback;
}

/// A text that a stage puts in or takes out, which must be there unless it has a fallback.
inline std::string short_text(const Json& object, const char* key, const char* fallback = nullptr) {
  if (fallback != nullptr && find_member(object, key) == nullptr) return fallback;
  const std::string& text = text_of(member(object, key));
  require_short(text, key);
  return text;
}

[[noreturn]] inline void refuse(const char* stage, const std::string& type) {
  fail<UnsupportedError>("the {} {} is not supported", stage, io::quote(type));
}

/// The stages under `key` in order, out of any `Sequence`s, which list them under `list_key`.
std::vector<const Json*> stages_in(const Json& file, const char* key, const char* list_key);

PrependScheme prepend_scheme(const Json& metaspace);
/// "BPE" and so on. Older files leave it out.
std::string model_type(const Json& model);
/// From a list of "left right" or ["left", "right"], into which they point.
std::vector<BpeMerge> read_merges(const Json& merges);

void read_model(const Json& model, TokenizerStages& stages);
void read_normalizer(const Json& json, std::vector<Normalizer>& chain);
void read_pre_tokenizer(const Json& json, std::vector<PreTokenizer>& chain);
std::vector<SharedDecoder> read_decoders(const Json& file);

}  // namespace heddle::llm::tokenizer_json
