#include "llm/tokenizer/gguf_export.h"

#include <filesystem>

#include "llm/tokenizer/gguf.h"
#include "llm/tokenizer/json_fields.h"

namespace heddle::llm::tokenizer_json {
namespace {

void require_expressible(bool holds, std::string_view what) {
  if (!holds) fail<UnsupportedError>("GGUF cannot express this tokenizer's {}", what);
}

/// Whether each stage has the members that the expected one lists.
bool stages_match(const std::vector<const Json*>& stages, std::string_view expected) {
  const auto has_members = [](const Json* stage, const Json& members) {
    Json merged = *stage;
    merged.update(members);
    return merged == *stage;
  };
  return std::ranges::equal(stages, list_of(Json::parse(expected)), has_members);
}

class GgufTokenizerWriter {
 public:
  explicit GgufTokenizerWriter(const std::string& folder)
      : folder_(folder),
        file_(io::read_json_object(folder_ / "tokenizer.json")),
        config_(optional_file("config.json")) {}

  Json entries() {
    read_tokenizer_json(file_, stages_);
    const Json& model = member(file_, "model");
    require_expressible(model_type(model) == "BPE", model_type(model) + " model");
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      require_expressible(short_text(model, key, "").empty(), key);
    }
    const bool is_sentence_piece = flag(model, "byte_fallback", false) && !has_byte_level_decoder();
    add_tokens(is_sentence_piece ? short_text(model, "unk_token", "") : "", is_sentence_piece);
    if (is_sentence_piece) {
      add_space_handling();
      add_scores(model);
    } else {
      add_byte_level(model);
    }
    add_ends();
    return std::move(entries_);
  }

 private:
  Json optional_file(const char* name) const {
    return exists(folder_ / name) ? io::read_json_object(folder_ / name) : Json::object();
  }

  Json& entry(std::string_view name) {
    return entries_[fmt::format("{}{}", kGgufTokenizerPrefix, name)];
  }

  bool has_byte_level_decoder() const {
    return stages_match(stages_in(file_, "decoder", "decoders"), R"([{"type": "ByteLevel"}])");
  }

  void add_tokens(const std::string& unknown, bool has_byte_tokens) {
    for (const Json& token : file_.value("added_tokens", Json::array())) {
      for (const char* key : {"lstrip", "rstrip", "single_word"}) {
        require_expressible(!flag(token, key, false), fmt::format("added tokens with '{}'", key));
      }
    }
    const Json* text_config = find_member(config_, "text_config");
    const Json* rows = find_member(text_config != nullptr ? *text_config : config_, "vocab_size");
    const TokenId count = rows != nullptr ? natural(*rows) : stages_.id_limit();
    HEDDLE_REQUIRE(count >= stages_.id_limit() && count <= kMaxTokens,
                   "the tokenizer has {} tokens, and the model's vocab_size is {}",
                   stages_.id_limit(), count);
    Json& tokens = entry("tokens");
    Json& types = entry("token_type");
    for (TokenId id = 0; id < count; ++id) {
      const std::string* added = stages_.added_vocabulary.token_of(id);
      const std::string* token = added != nullptr ? added : stages_.vocabulary->token_of(id);
      GgufTokenType type = GgufTokenType::normal;
      if (token == nullptr) {
        type = GgufTokenType::unused;
      } else if (*token == unknown) {
        type = GgufTokenType::unknown;
        entry("unknown_token_id") = static_cast<std::uint32_t>(id);
      } else if (has_byte_tokens && byte_of_token(*token)) {
        type = GgufTokenType::byte;
      } else if (added != nullptr) {
        type =
            stages_.special_ids.contains(id) ? GgufTokenType::control : GgufTokenType::user_defined;
      }
      tokens.push_back(token != nullptr ? *token : fmt::format("[PAD{}]", id));
      types.push_back(static_cast<int>(type));
    }
  }

  std::vector<std::string> split_patterns() const {
    std::vector<const Json*> chain = stages_in(file_, "pre_tokenizer", "pretokenizers");
    const std::string_view last = R"([{"type": "ByteLevel", "add_prefix_space": false}])";
    require_expressible(!chain.empty() && stages_match({chain.back()}, last), "pre-tokenizer");
    std::vector<std::string> patterns;
    for (const Json* stage : chain) {
      if (stage == chain.back()) {
        if (flag(*stage, "use_regex", true)) patterns.emplace_back(kGpt2Pattern);
      } else if (stages_match({stage}, R"([{"type": "Digits", "individual_digits": true}])")) {
        patterns.emplace_back(R"(\p{N})");
      } else {
        require_expressible(
            stages_match({stage},
                         R"([{"type": "Split", "behavior": "Isolated", "invert": false}])"),
            type_of(*stage) + " pre-tokenizer");
        patterns.push_back(short_text(member(*stage, "pattern"), "Regex", ""));
      }
    }
    return patterns;
  }

  void add_byte_level(const Json& model) {
    require_expressible(has_byte_level_decoder(), "decoder");
    Json& merges = entry("merges") = Json::array();
    for (const BpeMerge& merge : read_merges(member(model, "merges"))) {
      merges.push_back(fmt::format("{} {}", merge.left, merge.right));
    }
    std::vector<std::string> patterns = split_patterns();
    // Without merges, no way of splitting changes the ids.
    if (patterns.empty() && merges.empty()) patterns = gguf_pipelines()[0].patterns;
    const auto pipeline = std::ranges::find(gguf_pipelines(), patterns, &GgufPipeline::patterns);
    require_expressible(pipeline != gguf_pipelines().end(), "split pattern");
    require_expressible(stages_match(stages_in(file_, "normalizer", "normalizers"),
                                     pipeline->uses_nfc ? R"([{"type": "NFC"}])" : "[]"),
                        "normalizer");
    require_expressible(flag(model, "ignore_merges", false) == pipeline->ignore_merges,
                        "ignore_merges");
    entry("model") = "gpt2";
    entry("pre") = pipeline->names[0];
  }

  /// SentencePiece's spaces were first a normalizer's job, and then `Metaspace`'s.
  void add_space_handling() {
    auto normalizers = stages_in(file_, "normalizer", "normalizers");
    const auto pre_tokenizers = stages_in(file_, "pre_tokenizer", "pretokenizers");
    bool has_prefix = false;
    if (pre_tokenizers.empty()) {
      has_prefix = !normalizers.empty() &&
                   stages_match({normalizers[0]}, R"([{"type": "Prepend", "prepend": "▁"}])");
      if (has_prefix) normalizers.erase(normalizers.begin());
      require_expressible(
          stages_match(normalizers,
                       R"([{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}])"),
          "normalizer");
    } else {
      require_expressible(normalizers.empty(), "normalizer");
      require_expressible(
          stages_match(pre_tokenizers,
                       R"([{"type": "Metaspace", "replacement": "▁", "split": false}])"),
          "pre-tokenizer");
      has_prefix = prepend_scheme(*pre_tokenizers[0]) != PrependScheme::never;
    }
    auto decoders = stages_in(file_, "decoder", "decoders");
    if (!decoders.empty() && type_of(*decoders.back()) == "Strip") decoders.pop_back();
    require_expressible(stages_match(decoders, R"([{"type": "Replace", "content": " "},
                                                   {"type": "ByteFallback"}, {"type": "Fuse"}])"),
                        "decoder");
    entry("model") = "llama";
    entry("pre") = "default";
    entry("add_space_prefix") = has_prefix;
  }

  /// A token scores by the first merge that makes it.
  void add_scores(const Json& model) {
    const Vocabulary& vocabulary = *stages_.vocabulary;
    const std::vector<BpeMerge> merges = read_merges(member(model, "merges"));
    std::vector<float> scores(entry("tokens").size(), -static_cast<float>(merges.size()));
    for (auto merge = merges.rbegin(); merge != merges.rend(); ++merge) {
      scores[*vocabulary.id_of(fmt::format("{}{}", merge->left, merge->right))] = -merge->rank;
    }
    const TokenModel scored = scored_bpe_model(stages_.vocabulary, scores, std::nullopt);
    for (TokenId id = 0; id < vocabulary.id_limit(); ++id) {
      const std::string* token = vocabulary.token_of(id);
      if (token == nullptr || byte_of_token(*token) || stages_.added_vocabulary.id_of(*token))
        continue;
      std::vector<TokenId> by_merges;
      std::vector<TokenId> by_scores;
      stages_.model(*token, by_merges);
      scored(*token, by_scores);
      require_expressible(by_merges == by_scores,
                          "merges, as scores would split " + io::quote(*token) + " otherwise");
    }
    entry("scores") = scores;
  }

  /// Those that the tokenizer's settings name, and then the model's.
  std::vector<TokenId> ids_for(const std::string& role) const {
    std::vector<TokenId> ids;
    const auto add = [&](TokenId id) {
      if (id < stages_.id_limit() && std::ranges::count(ids, id) == 0) ids.push_back(id);
    };
    const Json settings = optional_file("tokenizer_config.json");
    if (const Json* token = find_member(settings, (role + "_token").c_str())) {
      const auto id =
          stages_.id_of(text_of(token->is_object() ? member(*token, "content") : *token));
      if (id) add(*id);
    }
    for (const Json& config : {optional_file("generation_config.json"), config_}) {
      for (const Json& id : config.value(role + "_token_id", Json())) {
        if (id.is_number_unsigned()) add(natural(id));
      }
    }
    return ids;
  }

  void add_ends() {
    require_expressible(stages_.prefix.size() < 2 && stages_.suffix.size() < 2, "post-processor");
    const auto add_ids = [&](std::vector<TokenId> ids, const std::vector<TokenId>& first,
                             std::initializer_list<const char*> keys) {
      if (!first.empty()) std::erase(ids, first[0]);
      ids.insert(ids.begin(), first.begin(), first.end());
      for (std::size_t i = 0; i < std::min(ids.size(), keys.size()); ++i) {
        entry(keys.begin()[i]) = static_cast<std::uint32_t>(ids[i]);
      }
    };
    add_ids(ids_for("bos"), stages_.prefix, {"bos_token_id"});
    add_ids(ids_for("eos"), stages_.suffix, {"eos_token_id", "eot_token_id", "eom_token_id"});
    add_ids(ids_for("pad"), {}, {"padding_token_id"});
    entry("add_bos_token") = !stages_.prefix.empty();
    entry("add_eos_token") = !stages_.suffix.empty();
  }

  std::filesystem::path folder_;
  Json file_;
  Json config_;
  TokenizerStages stages_;
  Json entries_;
};

}  // namespace
}  // namespace heddle::llm::tokenizer_json

namespace heddle::llm {

io::Json gguf_tokenizer_entries(const std::string& folder) {
  tokenizer_json::GgufTokenizerWriter writer(folder);
  return io::reading(folder, [&] { return writer.entries(); });
}

}  // namespace heddle::llm
