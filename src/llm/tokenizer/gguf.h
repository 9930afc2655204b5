// What reading and writing a GGUF file's tokenizer share. The file names a pipeline, and does not
// describe it.
#pragma once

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

/// SentencePiece's BPE, which joins the neighbours that make the token with the highest score.
TokenModel scored_bpe_model(const SharedVocabulary& vocabulary, const std::vector<float>& scores,
                            std::optional<std::string> unknown);

}  // namespace heddle::llm
