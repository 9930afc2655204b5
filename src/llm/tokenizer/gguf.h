// What reading and writing a GGUF file's tokenizer share. The file names a pipeline, and does not
// describe it.
#pragma once

#include <map>

#include "llm/tokenizer/stages.h"

namespace heddle::llm {

constexpr std::string_view kGgufTokenizerPrefix = "tokenizer.ggml.";
/// How SentencePiece spells a space.
constexpr std::string_view kSpaceMark = "\u2581";

enum class GgufTokenType { normal = 1, unknown, control, user_defined, unused, byte };

/// A byte-level BPE pipeline.
struct GgufPipeline {
  /// Its values of `tokenizer.ggml.pre`, the usual one first.
  std::vector<std::string_view> names;
  /// Each splits the words of the one before.
  std::vector<std::string> patterns;
  bool uses_nfc = false;
  bool ignore_merges = false;
  /// Unless the file says otherwise.
  bool adds_bos = false;
};

const std::vector<GgufPipeline>& gguf_pipelines();

/// A file names one stop token of each kind, and leaves the others to be known by their text. They
/// are control tokens, even where a converter has not marked them so.
bool is_gguf_stop_text(std::string_view token, bool is_control);

/// Whether each prompt starts with the BOS token.
bool gguf_adds_bos(const std::map<std::string, std::string>& metadata);

/// SentencePiece's BPE, which joins the neighbours that make the token with the highest score.
TokenModel scored_bpe_model(const SharedVocabulary& vocabulary, const std::vector<float>& scores,
                            std::optional<std::string> unknown);

}  // namespace heddle::llm
