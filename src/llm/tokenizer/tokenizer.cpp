#include <heddle/llm/tokenizer.h>

#include <algorithm>
#include <filesystem>

#include <heddle/io/hub.h>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/tokenizer/pipeline.h"
#include "llm/unicode.h"

namespace heddle::llm {

struct Tokenizer::Pipeline : TokenizerStages {
  /// Encodes normalized text that holds no added token.
  void encode_plain(std::string_view text, std::vector<TokenId>& ids) const {
    std::vector<std::string> words{std::string(text)};
    for (const PreTokenizer& pre_tokenizer : pre_tokenizers) {
      std::vector<std::string> finer;
      for (const std::string& word : words) pre_tokenizer(word, finer);
      words = std::move(finer);
    }
    for (const std::string& word : words) model(word, ids);
  }

  void encode_between_raw_tokens(std::string_view text, std::vector<TokenId>& ids) const {
    const std::string normalized = normalize(std::string(text));
    for (const auto& piece : normalized_tokens.split(normalized)) {
      if (piece.id) {
        ids.push_back(*piece.id);
      } else {
        encode_plain(piece.text, ids);
      }
    }
  }
};

Tokenizer::Tokenizer(std::shared_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

Tokenizer Tokenizer::from_file(const std::string& path) {
  auto pipeline = std::make_shared<Pipeline>();
  read_tokenizer_file(path, *pipeline);
  return Tokenizer(std::move(pipeline));
}

Tokenizer Tokenizer::from_model(const std::string& model) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (fs::is_regular_file(model, ignored)) return from_file(model);
  const fs::path folder = fs::is_directory(model, ignored) ? model : io::resolve_model(model);
  if (!fs::exists(folder / "tokenizer.json", ignored)) {
    fail<IoError>(
        "tokenizer: the model {} has no tokenizer.json; transformers writes one with "
        "AutoTokenizer.from_pretrained(model).save_pretrained(folder)",
        io::quote(model));
  }
  return from_file((folder / "tokenizer.json").string());
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  require_utf8(text, "encode");
  std::vector<TokenId> ids;
  if (add_special_tokens) ids = pipeline_->prefix;
  for (const auto& piece : pipeline_->raw_tokens.split(text)) {
    if (piece.id) {
      ids.push_back(*piece.id);
    } else {
      pipeline_->encode_between_raw_tokens(piece.text, ids);
    }
  }
  if (add_special_tokens) ids.insert(ids.end(), pipeline_->suffix.begin(), pipeline_->suffix.end());
  return ids;
}

std::string Tokenizer::decode(const std::vector<TokenId>& ids, bool skip_special_tokens) const {
  StreamDecoder stream(*this, skip_special_tokens);
  std::string text;
  for (const TokenId id : ids) text += stream.push(id);
  return text + stream.finish();
}

std::optional<TokenId> Tokenizer::token_to_id(std::string_view token) const {
  const auto added = pipeline_->added_vocabulary.id_of(token);
  return added ? added : pipeline_->vocabulary->id_of(token);
}

std::optional<std::string> Tokenizer::id_to_token(TokenId id) const {
  if (const std::string* token = pipeline_->token_of(id)) return *token;
  return std::nullopt;
}

std::string Tokenizer::token_bytes(TokenId id) const {
  std::string bytes;
  if (const std::string* token = pipeline_->token_of(id)) pipeline_->decoder(*token, bytes);
  return bytes;
}

bool Tokenizer::is_special(TokenId id) const { return pipeline_->special_ids.contains(id); }

TokenId Tokenizer::vocabulary_size() const {
  return std::max(pipeline_->vocabulary->id_limit(), pipeline_->added_vocabulary.id_limit());
}

StreamDecoder::StreamDecoder(Tokenizer tokenizer, bool skip_special_tokens,
                             const std::vector<TokenId>& context)
    : tokenizer_(std::move(tokenizer)), skip_special_tokens_(skip_special_tokens) {
  for (const TokenId id : context) push(id);
}

std::string StreamDecoder::push(TokenId id) {
  const auto& pipeline = *tokenizer_.pipeline_;
  const std::string* token = pipeline.token_of(id);
  if (token == nullptr || (skip_special_tokens_ && pipeline.special_ids.contains(id))) return "";
  pipeline.decoder(*token, pending_);
  return take_characters(pending_, false);
}

std::string StreamDecoder::finish() { return take_characters(pending_, true); }

}  // namespace heddle::llm
