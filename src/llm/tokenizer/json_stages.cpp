// The normalizers, pre-tokenizers and decoders of a `tokenizer.json`.
#include "llm/tokenizer/json_fields.h"

namespace heddle::llm::tokenizer_json {
namespace {

constexpr std::string_view kPunctuationPattern = R"([!-/:-@\[-`\x{7b}-~\p{P}])";
/// Rust's \w, which is Unicode's.
constexpr std::string_view kWordClass = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D})";

std::string read_character(const Json& json, const char* key) {
  std::string text = short_text(json, key);
  HEDDLE_REQUIRE(to_characters(text).size() == 1, "'{}' must be one character, not {}", key,
                 io::quote(text));
  return text;
}

std::string read_pattern(const Json& json) {
  const Json& pattern = member(json, "pattern");
  const Json* literal = find_member(pattern, "String");
  return literal != nullptr ? escape_regex(text_of(*literal)) : text_of(member(pattern, "Regex"));
}

SplitBehavior read_behavior(const Json& json) {
  const std::string name = short_text(json, "behavior", "Isolated");
  if (name == "Removed") return SplitBehavior::removed;
  if (name == "Isolated") return SplitBehavior::isolated;
  if (name == "MergedWithPrevious") return SplitBehavior::merged_with_previous;
  if (name == "MergedWithNext") return SplitBehavior::merged_with_next;
  if (name == "Contiguous") return SplitBehavior::contiguous;
  refuse("split behavior", name);
}

void read_bert_normalizer(const Json& json, std::vector<Normalizer>& chain) {
  const bool lowercase = flag(json, "lowercase", true);
  if (flag(json, "clean_text", true)) chain.push_back(control_normalizer());
  if (flag(json, "handle_chinese_chars", true)) chain.push_back(ideograph_normalizer());
  if (flag(json, "strip_accents", lowercase)) {
    chain.push_back(unicode_normalizer(NormalForm::nfd));
    chain.push_back(accent_normalizer(true));
  }
  if (lowercase) chain.push_back(lowercase_normalizer());
}

/// One that takes whole tokens.
SharedDecoder read_token_decoder(const Json& json) {
  const std::string& type = type_of(json);
  if (type == "ByteLevel") return byte_level_decoder();
  if (type == "ByteFallback") return byte_fallback_decoder();
  if (type == "Replace")
    return replace_decoder(Regex(read_pattern(json)), short_text(json, "content"));
  if (type == "Metaspace") {
    return metaspace_decoder(read_character(json, "replacement"), prepend_scheme(json));
  }
  if (type == "WordPiece") {
    return word_piece_decoder(short_text(json, "prefix", "##"), flag(json, "cleanup", true));
  }
  if (type == "BPEDecoder") return word_suffix_decoder(short_text(json, "suffix", "</w>"));
  if (type == "CTC") {
    return ctc_decoder(short_text(json, "pad_token", "<pad>"),
                       short_text(json, "word_delimiter_token", "|"), flag(json, "cleanup", true));
  }
  refuse("decoder", type);
}

/// Whether cutting a token into pieces leaves the decoder's result the same.
bool replaces_one_character(const Json& json) {
  const Json* literal =
      type_of(json) == "Replace" ? find_member(member(json, "pattern"), "String") : nullptr;
  return literal != nullptr && to_characters(text_of(*literal)).size() == 1;
}

}  // namespace

PrependScheme prepend_scheme(const Json& metaspace) {
  if (!flag(metaspace, "add_prefix_space", true)) return PrependScheme::never;
  const std::string name = short_text(metaspace, "prepend_scheme", "always");
  if (name == "always") return PrependScheme::always;
  if (name == "first") return PrependScheme::first;
  if (name == "never") return PrependScheme::never;
  refuse("prepend_scheme", name);
}

void read_normalizer(const Json& json, std::vector<Normalizer>& chain) {
  static const std::map<std::string, Normalizer> kPlain{
      {"NFC", unicode_normalizer(NormalForm::nfc)},
      {"NFD", unicode_normalizer(NormalForm::nfd)},
      {"NFKC", unicode_normalizer(NormalForm::nfkc)},
      {"NFKD", unicode_normalizer(NormalForm::nfkd)},
      {"Lowercase", lowercase_normalizer()},
      {"StripAccents", accent_normalizer(false)},
      {"ByteLevel", byte_level_normalizer()},
      {"Nmt", nmt_normalizer()}};
  const std::string& type = type_of(json);
  if (kPlain.contains(type)) {
    chain.push_back(kPlain.at(type));
  } else if (type == "BertNormalizer") {
    read_bert_normalizer(json, chain);
  } else if (type == "Strip") {
    chain.push_back(
        strip_normalizer(flag(json, "strip_left", true), flag(json, "strip_right", true)));
  } else if (type == "Prepend") {
    chain.push_back(prepend_normalizer(short_text(json, "prepend")));
  } else if (type == "Replace") {
    chain.push_back(replace_normalizer(Regex(read_pattern(json)), short_text(json, "content")));
  } else if (type == "Precompiled") {
    chain.push_back(precompiled_normalizer(text_of(member(json, "precompiled_charsmap"))));
  } else {
    refuse("normalizer", type);
  }
}

void read_pre_tokenizer(const Json& json, std::vector<PreTokenizer>& chain) {
  const auto split = [&](std::string_view pattern, SplitBehavior behavior, bool invert = false) {
    chain.push_back(split_pre_tokenizer(pattern, behavior, invert));
  };
  const std::string& type = type_of(json);
  if (type == "ByteLevel") {
    chain.push_back(byte_level_pre_tokenizer(flag(json, "add_prefix_space", true),
                                             flag(json, "use_regex", true)));
  } else if (type == "Metaspace") {
    chain.push_back(metaspace_pre_tokenizer(read_character(json, "replacement"),
                                            prepend_scheme(json), flag(json, "split", true)));
  } else if (type == "Split") {
    split(read_pattern(json), read_behavior(json), flag(json, "invert", false));
  } else if (type == "Digits") {
    split(flag(json, "individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)",
          SplitBehavior::isolated);
  } else if (type == "Punctuation") {
    split(kPunctuationPattern, read_behavior(json));
  } else if (type == "Whitespace") {
    split(fmt::format(R"([{0}]+|[^{0}\s]+)", kWordClass), SplitBehavior::removed, true);
  } else if (type == "WhitespaceSplit" || type == "BertPreTokenizer") {
    split(R"(\s+)", SplitBehavior::removed);
    if (type == "BertPreTokenizer") split(kPunctuationPattern, SplitBehavior::isolated);
  } else if (type == "CharDelimiterSplit") {
    split(escape_regex(read_character(json, "delimiter")), SplitBehavior::removed);
  } else if (type == "FixedLength") {
    split(fmt::format("(?s).{{1,{}}}", natural(member(json, "length"))), SplitBehavior::isolated);
  } else {
    refuse("pre-tokenizer", type);
  }
}

std::vector<SharedDecoder> read_decoders(const Json& file) {
  if (find_member(file, "decoder") == nullptr) return {spacing_decoder()};
  std::vector<SharedDecoder> chain;
  bool is_joined = false;
  std::size_t growth = 1;
  for (const Json* json : stages_in(file, "decoder", "decoders")) {
    const std::string& type = type_of(*json);
    if (type == "Strip") {
      const auto make = is_joined ? strip_text_decoder : strip_tokens_decoder;
      chain.push_back(make(read_character(*json, "content"), natural(member(*json, "start")),
                           natural(member(*json, "stop"))));
    } else if (type != "Fuse") {
      const SharedDecoder decoder = read_token_decoder(*json);
      const bool takes_pieces = !is_joined || replaces_one_character(*json);
      chain.push_back(takes_pieces ? decoder : whole_text_decoder(decoder));
    }
    is_joined = is_joined || type == "Fuse" || type == "ByteLevel";
    if (type == "Replace") growth *= 1 + short_text(*json, "content").size();
    HEDDLE_REQUIRE(growth <= kMaxTokenBytes, "the decoders could make a text {} times as long",
                   growth);
  }
  return chain;
}

}  // namespace heddle::llm::tokenizer_json
