#include <heddle/llm/tokenizer.h>

#include <filesystem>

#include <heddle/io/hub.h>

#include "io/formats/detect.h"
#include "io/formats/gguf.h"
#include "io/quote.h"
#include "llm/tokenizer/pipeline.h"

namespace heddle::llm {

Tokenizer::Tokenizer(std::shared_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

Tokenizer Tokenizer::from_file(const std::string& path) {
  auto pipeline = std::make_shared<Pipeline>();
  const io::Bytes file = io::map_file(path);
  if (file.view.starts_with(io::kGgufSignature)) {
    const io::Metadata metadata = io::read_contents(file, path).metadata;
    io::reading(path, [&] { read_gguf_tokenizer(metadata, *pipeline); });
  } else {
    const io::Json json = io::parse_json(file.view, path);
    HEDDLE_REQUIRE(json.is_object(), "{}: expected a JSON object, not {}", path, json.type_name());
    io::reading(path, [&] { read_tokenizer_json(json, *pipeline); });
  }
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
        "AutoTokenizer.from_pretrained(model).save_pretrained(folder); for a GGUF model, give the "
        "file itself",
        io::quote(model));
  }
  return from_file((folder / "tokenizer.json").string());
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  require_utf8(text, "encode");
  std::vector<TokenId> ids;
  if (add_special_tokens) ids = pipeline_->prefix;
  pipeline_->encode(text, ids);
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
  return pipeline_->id_of(token);
}

std::optional<std::string> Tokenizer::id_to_token(TokenId id) const {
  if (const std::string* token = pipeline_->token_of(id)) return *token;
  return std::nullopt;
}

std::string Tokenizer::token_bytes(TokenId id) const {
  std::string bytes = id_to_token(id).value_or("");
  if (bytes.empty()) return bytes;
  for (const SharedDecoder& decoder : pipeline_->decoders) {
    if (is_utf8(bytes)) bytes = decoder->bytes_of(std::move(bytes));
  }
  return bytes;
}

bool Tokenizer::is_special(TokenId id) const { return pipeline_->special_ids.contains(id); }

TokenId Tokenizer::vocabulary_size() const { return pipeline_->id_limit(); }

}  // namespace heddle::llm
