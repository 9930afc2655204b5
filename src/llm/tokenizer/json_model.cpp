// The model of a `tokenizer.json`.
#include <array>
#include <charconv>
#include <cmath>

#include "llm/tokenizer/json_fields.h"

namespace heddle::llm::tokenizer_json {
namespace {

void read_vocabulary(const Json& model, Vocabulary& vocabulary) {
  const auto& tokens = member(model, "vocab").get_ref<const Json::object_t&>();
  vocabulary.reserve(tokens.size());
  for (const auto& [token, id] : tokens) vocabulary.add(token, natural(id));
}

TokenModel read_bpe(const Json& model, const SharedVocabulary& vocabulary) {
  // It would make the ids random.
  const Json* dropout = find_member(model, "dropout");
  if (dropout != nullptr && *dropout != 0) refuse("BPE option", "dropout");
  BpeOptions options{.fallback = {.bytes = flag(model, "byte_fallback", false)},
                     .fuse_unknown = flag(model, "fuse_unk", false),
                     .ignore_merges = flag(model, "ignore_merges", false),
                     .prefix = short_text(model, "continuing_subword_prefix", ""),
                     .suffix = short_text(model, "end_of_word_suffix", "")};
  if (const Json* unknown = find_member(model, "unk_token"))
    options.fallback.unknown = text_of(*unknown);
  return bpe_model(vocabulary, read_merges(member(model, "merges")), options);
}

/// The tokenizers library reads a decimal as its digits over a power of ten, rounding twice. The
/// last bit decides between splits that hold the same tokens in another order.
double read_score(const Json& json) {
  const auto exact = json.get<double>();
  std::array<char, 22> buffer{};
  const auto [end, error] = std::to_chars(buffer.data(), buffer.data() + buffer.size(),
                                          std::fabs(exact), std::chars_format::fixed);
  std::string text(buffer.data(), end);
  const std::size_t point = text.find('.');
  if (error != std::errc() || point == text.npos) return exact;
  const auto digits = static_cast<double>(std::stoull(text.erase(point, 1)));
  return std::copysign(digits / std::pow(10.0, text.size() - point), exact);
}

TokenModel read_unigram(const Json& model, const std::shared_ptr<Vocabulary>& vocabulary) {
  std::vector<double> scores;
  for (const Json& entry : list_of(member(model, "vocab"))) {
    vocabulary->add(text_of(entry.at(0)), std::ssize(scores));
    scores.push_back(read_score(entry.at(1)));
  }
  Fallback fallback{.bytes = flag(model, "byte_fallback", false)};
  if (const Json* id = find_member(model, "unk_id")) {
    const std::string* unknown = vocabulary->token_of(natural(*id));
    HEDDLE_REQUIRE(unknown != nullptr, "no token has the unk_id {}", natural(*id));
    fallback.unknown = *unknown;
  }
  return unigram_model(vocabulary, std::move(scores), std::move(fallback));
}

}  // namespace

std::string model_type(const Json& model) {
  if (const Json* type = find_member(model, "type")) return text_of(*type);
  if (model.contains("merges")) return "BPE";
  if (member(model, "vocab").is_array()) return "Unigram";
  return model.contains("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

std::vector<BpeMerge> read_merges(const Json& merges) {
  std::vector<BpeMerge> list;
  for (const Json& merge : list_of(merges)) {
    const auto rank = static_cast<int>(list.size());
    if (merge.is_array() && merge.size() == 2) {
      list.push_back({text_of(merge[0]), text_of(merge[1]), rank});
      continue;
    }
    const std::string_view text = text_of(merge);
    if (text.starts_with("#version")) continue;
    HEDDLE_REQUIRE(std::ranges::count(text, ' ') == 1, "the merge {} is not two tokens",
                   io::quote(text));
    const std::size_t space = text.find(' ');
    list.push_back({text.substr(0, space), text.substr(space + 1), rank});
  }
  return list;
}

void read_model(const Json& model, TokenizerStages& stages) {
  const std::string type = model_type(model);
  if (type == "Unigram") {
    stages.model = read_unigram(model, stages.vocabulary);
    return;
  }
  if (type != "BPE" && type != "WordPiece" && type != "WordLevel") refuse("model", type);
  read_vocabulary(model, *stages.vocabulary);
  if (type == "BPE") {
    stages.model = read_bpe(model, stages.vocabulary);
  } else if (type == "WordPiece") {
    stages.model = word_piece_model(stages.vocabulary, short_text(model, "unk_token"),
                                    short_text(model, "continuing_subword_prefix"),
                                    natural(member(model, "max_input_chars_per_word")));
  } else {
    stages.model = word_level_model(stages.vocabulary, short_text(model, "unk_token"));
  }
}

}  // namespace heddle::llm::tokenizer_json
