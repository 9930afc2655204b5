#include "llm/tokenizer/gguf.h"

#include "llm/tokenizer/json_fields.h"

namespace heddle::llm {
namespace {

const GgufPipeline* find_pipeline(std::string_view name) {
  for (const GgufPipeline& known : gguf_pipelines()) {
    if (std::ranges::count(known.names, name) > 0) return &known;
  }
  return nullptr;
}

class GgufTokenizerReader {
 public:
  GgufTokenizerReader(const std::map<std::string, std::string>& metadata, TokenizerStages& stages)
      : metadata_(metadata), stages_(stages) {}

  void read() {
    const std::string* model = find("model");
    if (model == nullptr || *model == "none" || *model == "no_vocab") {
      fail<UnsupportedError>("the file has no tokenizer");
    }
    if (*model != "gpt2" && *model != "llama")
      tokenizer_json::refuse("tokenizer.ggml.model", *model);
    read_tokens();
    if (*model == "gpt2") {
      read_byte_level();
    } else {
      read_sentence_piece();
    }
    // SentencePiece's own ids are the defaults.
    const bool has_defaults = *model == "llama";
    if (gguf_adds_bos(metadata_)) stages_.prefix = {id("bos_token_id", has_defaults ? 1 : -1)};
    if (flag("add_eos_token", false)) stages_.suffix = {id("eos_token_id", has_defaults ? 2 : -1)};
  }

 private:
  static std::string key(std::string_view name) {
    return fmt::format("{}{}", kGgufTokenizerPrefix, name);
  }

  const std::string* find(std::string_view name) const {
    const auto found = metadata_.find(key(name));
    return found == metadata_.end() ? nullptr : &found->second;
  }

  const std::string& text(std::string_view name) const {
    HEDDLE_REQUIRE(find(name) != nullptr, "{} is missing", key(name));
    return *find(name);
  }

  io::Json value(std::string_view name) const { return io::parse_json(text(name), key(name)); }

  bool flag(std::string_view name, bool fallback) const {
    return find(name) != nullptr ? value(name).get<bool>() : fallback;
  }

  TokenId id(std::string_view name, TokenId fallback) const {
    const TokenId id =
        find(name) != nullptr || fallback < 0 ? tokenizer_json::natural(value(name)) : fallback;
    HEDDLE_REQUIRE(id < count_, "{} is {}, and there are {} tokens", key(name), id, count_);
    return id;
  }

  template <class T>
  std::vector<T> for_each_token(std::string_view name) const {
    auto values = value(name).get<std::vector<T>>();
    HEDDLE_REQUIRE(std::ssize(values) == count_, "{} has {} entries for {} tokens", key(name),
                   values.size(), count_);
    return values;
  }

  void read_tokens() {
    const auto tokens = value("tokens").get<std::vector<std::string>>();
    count_ = static_cast<TokenId>(tokens.size());
    const auto types = find("token_type") != nullptr ? for_each_token<double>("token_type")
                                                     : std::vector<double>(count_, 1);
    stages_.vocabulary->reserve(count_);
    for (TokenId id = 0; id < count_; ++id) {
      HEDDLE_REQUIRE(types[id] >= 0 && types[id] <= 6, "the token type {} is unknown", types[id]);
      const auto type = static_cast<GgufTokenType>(static_cast<int>(types[id]));
      // Those only fill the rows that a model has to spare.
      if (type == GgufTokenType::unused) continue;
      stages_.vocabulary->add(tokens[id], id);
      if (type == GgufTokenType::unknown && !unknown_) unknown_ = tokens[id];
      const bool is_special = type == GgufTokenType::unknown || type == GgufTokenType::control ||
                              is_gguf_stop_text(tokens[id], false);
      if (is_special) stages_.special_ids.insert(id);
      if (is_special || type == GgufTokenType::user_defined)
        stages_.raw_tokens.add(tokens[id], {id});
    }
  }

  void read_byte_level() {
    const std::string& name = text("pre");
    const GgufPipeline* pipeline = find_pipeline(name);
    if (pipeline == nullptr) tokenizer_json::refuse("tokenizer.ggml.pre", name);
    if (pipeline->uses_nfc) stages_.normalizers.push_back(unicode_normalizer(NormalForm::nfc));
    for (const std::string& pattern : pipeline->patterns) {
      stages_.pre_tokenizers.push_back(
          split_pre_tokenizer(pattern, SplitBehavior::isolated, false));
    }
    stages_.pre_tokenizers.push_back(byte_level_pre_tokenizer(false, false));
    // The gguf package leaves out an empty list.
    const io::Json merges =
        find("merges") != nullptr || count_ > 2 * 256 ? value("merges") : io::Json::array();
    stages_.model = bpe_model(stages_.vocabulary, tokenizer_json::read_merges(merges),
                              {.ignore_merges = pipeline->ignore_merges});
    stages_.decoders = {byte_level_decoder()};
  }

  void read_sentence_piece() {
    const std::string mark(kSpaceMark);
    stages_.normalizers = {replace_normalizer(Regex(" "), mark)};
    stages_.decoders = {replace_decoder(Regex(mark), " "), byte_fallback_decoder()};
    if (flag("add_space_prefix", true)) {
      stages_.normalizers.push_back(prepend_normalizer(mark));
      stages_.decoders.push_back(strip_text_decoder(" ", 1, 0));
    }
    stages_.model = scored_bpe_model(stages_.vocabulary, for_each_token<float>("scores"), unknown_);
  }

  const std::map<std::string, std::string>& metadata_;
  TokenizerStages& stages_;
  TokenId count_ = 0;
  std::optional<std::string> unknown_;
};

}  // namespace

const std::vector<GgufPipeline>& gguf_pipelines() {
  const auto gpt4_pattern = [](std::string_view letters, std::string_view digits) {
    const std::string word =
        letters == R"(\p{L})" ? std::string(letters) : fmt::format("[{}]", letters);
    return R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?)" +
           fmt::format(R"({}+|{}| ?[^\s{})", word, digits, letters) +
           R"(\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  };
  static const std::vector<GgufPipeline> kPipelines{
      {.names = {"gpt-2", "phi-2"}, .patterns = {std::string(kGpt2Pattern)}},
      {.names = {"smollm"}, .patterns = {R"(\p{N})", std::string(kGpt2Pattern)}},
      {.names = {"llama-bpe", "llama3", "llama-v3"},
       .patterns = {gpt4_pattern(R"(\p{L})", R"(\p{N}{1,3})")},
       .ignore_merges = true,
       .adds_bos = true},
      {.names = {"qwen2", "deepseek-r1-qwen"},
       .patterns = {gpt4_pattern(R"(\p{L})", R"(\p{N})")},
       .uses_nfc = true},
      {.names = {"qwen35"},
       .patterns = {gpt4_pattern(R"(\p{L}\p{M})", R"(\p{N})")},
       .uses_nfc = true},
      {.names = {"tekken"},
       .patterns =
           {R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
            R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
            R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
       .ignore_merges = true,
       .adds_bos = true}};
  return kPipelines;
}

bool is_gguf_stop_text(std::string_view token, bool is_control) {
  constexpr std::array kTexts{"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|endoftext|>",
                              "<|end_of_text|>"};
  // In Qwen's vocabulary this one is plain text.
  if (token == "</s>") return is_control;
  return std::ranges::count(kTexts, token) > 0;
}

bool gguf_adds_bos(const std::map<std::string, std::string>& metadata) {
  const auto text = [&](std::string_view name) {
    const auto found = metadata.find(fmt::format("{}{}", kGgufTokenizerPrefix, name));
    return found == metadata.end() ? std::string() : found->second;
  };
  if (const std::string given = text("add_bos_token"); !given.empty())
    return io::parse_json(given, "tokenizer.ggml.add_bos_token").get<bool>();
  const GgufPipeline* pipeline = find_pipeline(text("pre"));
  return text("model") == "llama" || (pipeline != nullptr && pipeline->adds_bos);
}

TokenModel scored_bpe_model(const SharedVocabulary& vocabulary, const std::vector<float>& scores,
                            std::optional<std::string> unknown) {
  std::vector<float> ranked = scores;
  std::ranges::sort(ranked, std::greater());
  std::vector<BpeMerge> merges;
  for (TokenId id = 0; id < std::ssize(scores); ++id) {
    if (vocabulary->token_of(id) == nullptr) continue;
    const std::string_view token = *vocabulary->token_of(id);
    const auto rank = std::ranges::lower_bound(ranked, scores[id], std::greater()) - ranked.begin();
    for (std::size_t cut = 1; cut < token.size(); ++cut) {
      const BpeMerge merge{token.substr(0, cut), token.substr(cut), static_cast<int>(rank)};
      if (vocabulary->id_of(merge.left) && vocabulary->id_of(merge.right)) merges.push_back(merge);
    }
  }
  return bpe_model(vocabulary, merges,
                   {.fallback = {std::move(unknown), true}, .fuse_unknown = true});
}

void read_gguf_tokenizer(const std::map<std::string, std::string>& metadata,
                         TokenizerStages& stages) {
  GgufTokenizerReader(metadata, stages).read();
}

}  // namespace heddle::llm
