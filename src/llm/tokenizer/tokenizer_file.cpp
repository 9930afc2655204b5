#include <algorithm>

#include "io/json.h"
#include "io/quote.h"
#include "llm/tokenizer/pipeline.h"
#include "llm/tokenizer/regex.h"

namespace heddle::llm {
namespace {

using io::find_member;
using io::Json;
using io::member;
using io::quote;

constexpr std::string_view kPunctuationPattern = R"([!-/:-@\[-`\x{7b}-~\p{P}])";

const std::string& text_of(const Json& json) { return json.get_ref<const std::string&>(); }

std::int64_t id_of(const Json& json) {
  HEDDLE_REQUIRE(json.is_number_unsigned() && json <= INT32_MAX, "{} is not a token id",
                 quote(json.dump()));
  return json.get<std::int64_t>();
}

bool flag(const Json& object, const char* key, bool fallback) {
  const Json* value = find_member(object, key);
  return value != nullptr ? value->get<bool>() : fallback;
}

[[noreturn]] void refuse(const char* stage, const std::string& type) {
  fail<UnsupportedError>("the {} {} is not supported; Heddle reads byte-level BPE tokenizers",
                         stage, quote(type));
}

void read_normalizer(const Json& json, TokenizerStages& stages) {
  static const std::map<std::string, NormalForm> kForms{{"NFC", NormalForm::nfc},
                                                        {"NFD", NormalForm::nfd},
                                                        {"NFKC", NormalForm::nfkc},
                                                        {"NFKD", NormalForm::nfkd}};
  const std::string& type = text_of(member(json, "type"));
  if (type == "Sequence") {
    for (const Json& part : member(json, "normalizers")) read_normalizer(part, stages);
  } else if (kForms.contains(type)) {
    stages.normalizers.push_back(unicode_normalizer(kForms.at(type)));
  } else if (type == "Lowercase") {
    stages.normalizers.push_back(lowercase_normalizer());
  } else {
    refuse("normalizer", type);
  }
}

SplitBehavior read_behavior(const Json& json) {
  const std::string name = json.value("behavior", "Isolated");
  if (name == "Removed") return SplitBehavior::removed;
  if (name == "Isolated") return SplitBehavior::isolated;
  if (name == "MergedWithPrevious") return SplitBehavior::merged_with_previous;
  if (name == "MergedWithNext") return SplitBehavior::merged_with_next;
  if (name == "Contiguous") return SplitBehavior::contiguous;
  refuse("split behavior", name);
}

void read_pre_tokenizer(const Json& json, std::vector<PreTokenizer>& chain) {
  const std::string& type = text_of(member(json, "type"));
  if (type == "Sequence") {
    for (const Json& part : member(json, "pretokenizers")) read_pre_tokenizer(part, chain);
  } else if (type == "ByteLevel") {
    chain.push_back(byte_level_pre_tokenizer(flag(json, "add_prefix_space", true),
                                             flag(json, "use_regex", true)));
  } else if (type == "Split") {
    const Json& pattern = member(json, "pattern");
    const Json* literal = find_member(pattern, "String");
    chain.push_back(split_pre_tokenizer(
        literal != nullptr ? escape_regex(text_of(*literal)) : text_of(member(pattern, "Regex")),
        read_behavior(json), flag(json, "invert", false)));
  } else if (type == "Digits") {
    const bool individual = flag(json, "individual_digits", false);
    chain.push_back(
        split_pre_tokenizer(individual ? R"(\p{N})" : R"(\p{N}+)", SplitBehavior::isolated, false));
  } else if (type == "Punctuation") {
    chain.push_back(split_pre_tokenizer(kPunctuationPattern, read_behavior(json), false));
  } else {
    refuse("pre-tokenizer", type);
  }
}

/// A merge is spelled "left right" or ["left", "right"].
std::pair<std::string_view, std::string_view> read_merge(const Json& json) {
  if (json.is_array() && json.size() == 2) return {text_of(json[0]), text_of(json[1])};
  const std::string_view text = text_of(json);
  HEDDLE_REQUIRE(std::ranges::count(text, ' ') == 1, "the merge {} is not two tokens", quote(text));
  const std::size_t space = text.find(' ');
  return {text.substr(0, space), text.substr(space + 1)};
}

void read_bpe(const Json& json, TokenizerStages& stages) {
  for (const char* key :
       {"byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json* value = find_member(json, key);
    if (value != nullptr && *value != false && *value != 0 && *value != Json(""))
      refuse("BPE option", key);
  }
  const auto& tokens = member(json, "vocab").get_ref<const Json::object_t&>();
  stages.vocabulary->reserve(tokens.size());
  for (const auto& [token, id] : tokens) stages.vocabulary->add(token, id_of(id));

  std::vector<std::pair<std::string_view, std::string_view>> merges;
  for (const Json& merge : member(json, "merges")) merges.push_back(read_merge(merge));

  BpeOptions options{.fuse_unknown = flag(json, "fuse_unk", false),
                     .ignore_merges = flag(json, "ignore_merges", false)};
  if (const Json* unknown = find_member(json, "unk_token")) {
    options.unknown = stages.vocabulary->id_of(text_of(*unknown));
  }
  stages.model = bpe_model(stages.vocabulary, merges, options);
}

// Older files leave the type out.
std::string model_type(const Json& json) {
  if (const Json* type = find_member(json, "type")) return text_of(*type);
  if (json.contains("merges")) return "BPE";
  if (member(json, "vocab").is_array()) return "Unigram";
  return json.contains("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

void read_added_token(const Json& json, TokenizerStages& stages) {
  const std::string& content = text_of(member(json, "content"));
  if (content.empty()) return;
  // The tokenizers library numbers added tokens itself, whatever id the file gives them.
  const TokenId next = std::max(stages.vocabulary->count(), stages.added_vocabulary.id_limit());
  const TokenId id = stages.added_vocabulary.id_of(content).value_or(
      stages.vocabulary->id_of(content).value_or(next));
  stages.added_vocabulary.add(content, id);
  const bool special = flag(json, "special", false);
  if (special) stages.special_ids.insert(id);
  const AddedToken token{id, flag(json, "single_word", false), flag(json, "lstrip", false),
                         flag(json, "rstrip", false)};
  if (flag(json, "normalized", !special)) {
    stages.normalized_spellings[id] = stages.normalize(content);
    stages.normalized_tokens.add(stages.normalized_spellings[id], token);
  } else {
    stages.raw_tokens.add(content, token);
  }
}

void read_template(const Json& json, TokenizerStages& stages) {
  std::vector<TokenId> before;
  int texts = 0;
  for (const Json& piece : member(json, "single")) {
    if (piece.contains("Sequence")) {
      ++texts;
      continue;
    }
    const std::string& name = text_of(member(member(piece, "SpecialToken"), "id"));
    for (const Json& id : member(member(json, "special_tokens").at(name), "ids")) {
      (texts == 0 ? before : stages.suffix).push_back(static_cast<TokenId>(id_of(id)));
    }
  }
  if (texts != 1) fail<UnsupportedError>("TemplateProcessing must place the text exactly once");
  stages.prefix.insert(stages.prefix.begin(), before.begin(), before.end());
}

void read_post_processor(const Json& json, TokenizerStages& stages) {
  const std::string& type = text_of(member(json, "type"));
  if (type == "Sequence") {
    for (const Json& part : member(json, "processors")) read_post_processor(part, stages);
  } else if (type == "TemplateProcessing") {
    read_template(json, stages);
  } else if (type == "RobertaProcessing" || type == "BertProcessing") {
    stages.prefix.insert(stages.prefix.begin(),
                         static_cast<TokenId>(id_of(member(json, "cls").at(1))));
    stages.suffix.push_back(static_cast<TokenId>(id_of(member(json, "sep").at(1))));
  } else if (type != "ByteLevel") {  // That one changes only offsets.
    refuse("post-processor", type);
  }
}

}  // namespace

void read_tokenizer_file(const std::string& path, TokenizerStages& stages) {
  const Json file = io::read_json_object(path);
  io::reading(path, [&] {
    const Json& model = member(file, "model");
    if (model_type(model) != "BPE") refuse("model", model_type(model));
    read_bpe(model, stages);
    if (const Json* json = find_member(file, "normalizer")) read_normalizer(*json, stages);
    if (const Json* json = find_member(file, "pre_tokenizer")) {
      read_pre_tokenizer(*json, stages.pre_tokenizers);
    }
    if (const Json* json = find_member(file, "post_processor")) read_post_processor(*json, stages);
    if (const Json* json = find_member(file, "added_tokens")) {
      for (const Json& token : *json) read_added_token(token, stages);
    }
    const Json* decoder = find_member(file, "decoder");
    const std::string type = decoder != nullptr ? text_of(member(*decoder, "type")) : "null";
    if (type != "ByteLevel") refuse("decoder", type);
    stages.decoder = byte_level_decoder();
  });
}

}  // namespace heddle::llm
