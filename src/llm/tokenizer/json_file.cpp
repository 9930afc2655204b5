// A `tokenizer.json` as a whole, with its added tokens and post-processor.
#include "llm/tokenizer/json_fields.h"

namespace heddle::llm::tokenizer_json {
namespace {

constexpr std::size_t kMaxStages = 64;

void collect_stages(const Json& json, const char* list_key, std::vector<const Json*>& stages) {
  if (type_of(json) == "Sequence") {
    for (const Json& part : list_of(member(json, list_key))) collect_stages(part, list_key, stages);
    return;
  }
  HEDDLE_REQUIRE(stages.size() < kMaxStages, "there are more than {} {}", kMaxStages, list_key);
  stages.push_back(&json);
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
    stages.normalized_spellings[id] = stages.normalize({content}).text;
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
      HEDDLE_REQUIRE(before.size() + stages.suffix.size() < kMaxStages,
                     "TemplateProcessing adds more than {} tokens", kMaxStages);
      (texts == 0 ? before : stages.suffix).push_back(natural(id));
    }
  }
  if (texts != 1) fail<UnsupportedError>("TemplateProcessing must place the text exactly once");
  stages.prefix.insert(stages.prefix.begin(), before.begin(), before.end());
}

void read_post_processor(const Json& json, TokenizerStages& stages) {
  const std::string& type = type_of(json);
  if (type == "TemplateProcessing") {
    read_template(json, stages);
  } else if (type == "RobertaProcessing" || type == "BertProcessing") {
    stages.prefix.insert(stages.prefix.begin(), natural(member(json, "cls").at(1)));
    stages.suffix.push_back(natural(member(json, "sep").at(1)));
  } else if (type != "ByteLevel") {  // That one changes only offsets.
    refuse("post-processor", type);
  }
}

}  // namespace

std::vector<const Json*> stages_in(const Json& file, const char* key, const char* list_key) {
  std::vector<const Json*> stages;
  if (const Json* json = find_member(file, key)) collect_stages(*json, list_key, stages);
  return stages;
}

}  // namespace heddle::llm::tokenizer_json

namespace heddle::llm {

void read_tokenizer_json(const io::Json& file, TokenizerStages& stages) {
  using tokenizer_json::stages_in;
  tokenizer_json::read_model(io::member(file, "model"), stages);
  for (const io::Json* json : stages_in(file, "normalizer", "normalizers")) {
    tokenizer_json::read_normalizer(*json, stages.normalizers);
  }
  for (const io::Json* json : stages_in(file, "pre_tokenizer", "pretokenizers")) {
    tokenizer_json::read_pre_tokenizer(*json, stages.pre_tokenizers);
  }
  for (const io::Json* json : stages_in(file, "post_processor", "processors")) {
    tokenizer_json::read_post_processor(*json, stages);
  }
  if (const io::Json* tokens = io::find_member(file, "added_tokens")) {
    for (const io::Json& token : *tokens) tokenizer_json::read_added_token(token, stages);
  }
  stages.decoders = tokenizer_json::read_decoders(file);
}

}  // namespace heddle::llm
