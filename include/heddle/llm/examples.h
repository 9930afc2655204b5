// From a file of conversations or texts to what a language model learns from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <heddle/llm/model.h>

namespace heddle::llm {

struct ExampleOptions {
  /// A `prompt` and its `completion` are plain text, and not a user's and an assistant's message.
  /// They always are for a model without a chat template.
  bool raw = false;
  /// A system message for each conversation that has none.
  std::optional<std::string> system = {};
  /// The most tokens of an example; the model's context length where it is left out.
  std::optional<std::int64_t> max_length = {};
  /// Cuts the end off a longer example, which is otherwise an error.
  bool truncate = false;
};

/// Reads JSON Lines, a JSON array or CSV, whose rows have `messages`, `prompt` and `completion`,
/// `text`, or `input_ids`; docs/finetuning.md has the rules. `model` is a hub name, a folder or a
/// GGUF file, of which no weight is read.
///
/// Each answer is supervised up to the token that ends it, after exactly the tokens that prompt for
/// it in generation. So a row gives several examples where the chat template rewrites earlier
/// turns.
///
/// Throws `IoError`, or `ValueError` with a line for each of the first rows that are malformed, too
/// long or without a supervised token.
std::vector<Example> read_examples(const std::string& model, const std::string& data,
                                   const ExampleOptions& options = {});

}  // namespace heddle::llm
