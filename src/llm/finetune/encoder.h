// From one row to its tokens, and which of them are supervised.
#pragma once

#include <heddle/llm/chat_template.h>
#include <heddle/llm/examples.h>
#include <heddle/llm/tokenizer.h>

#include "llm/finetune/rows.h"
#include "llm/weights/model_files.h"

namespace heddle::llm::tuning {

class Encoder {
 public:
  using Ids = std::vector<std::int32_t>;

  Encoder(const ModelFiles& files, ExampleOptions options);

  /// Each has a supervised token and a label for each id, and fits the length. Throws `ValueError`.
  std::vector<Example> encode(const Json& row) const;

 private:
  std::vector<Example> from_any(const Json& row) const;
  Example from_ids(const Json& row) const;
  Example from_text(const std::string& prompt, const std::string& completion) const;
  std::vector<Example> from_conversation(const Json& row) const;

  const Tokenizer& tokenizer() const;
  Ids encode_opening(const std::string& text) const;
  Ids encode_after(const std::string& prompt, const Ids& prompt_ids, const std::string& text) const;
  bool stops(std::int32_t id) const;
  void require_no_stop(std::string_view answer) const;
  void end_turn(Ids& answer) const;

  std::string path_;
  ExampleOptions options_;
  std::int64_t vocabulary_size_;
  std::int64_t max_length_;
  Ids stop_ids_;
  /// The one of those that is added where an answer has none.
  std::optional<std::int32_t> end_id_;
  std::optional<ChatTemplate> chat_;
  /// Rows of ready ids need none.
  mutable std::optional<Tokenizer> tokenizer_;
};

}  // namespace heddle::llm::tuning
