// What is asked of a model, and what it answers.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <heddle/llm/grammar.h>
#include <heddle/tensor/tensor.h>

namespace heddle::llm {

struct Prompt {
  std::vector<std::int32_t> ids;
  /// u8 [3, height, width], as `data::decode_image` gives them. `ids` has the model's image token
  /// once for each, as its chat template writes it.
  std::vector<Tensor> images = {};
};

/// The bias and the penalties change the logits, the temperature divides them, and then top-k,
/// top-p and min-p drop tokens, in that order. What is left out is as `ModelInfo::sampling`.
struct GenerateOptions {
  std::int64_t max_tokens = 512;
  /// 0 takes the likeliest token.
  std::optional<float> temperature = {};
  /// Keeps that many of the likeliest tokens; 0 keeps all.
  std::optional<std::int64_t> top_k = {};
  /// Keeps the fewest of the likeliest tokens whose probabilities reach this.
  std::optional<float> top_p = {};
  /// Keeps the tokens with at least this share of the likeliest one's probability.
  std::optional<float> min_p = {};
  /// Divides the positive logits, and multiplies the negative ones, of the tokens in the prompt or
  /// the answer.
  std::optional<float> repetition_penalty = {};
  /// Are taken from a token's logit: once if the answer has it, and for each time that it does.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  /// Added to those tokens' logits.
  std::map<std::int32_t, float> logit_bias = {};
  /// Fixes the random draws, whatever else is being generated. Without it, each call has a new one.
  std::optional<std::uint64_t> seed = {};

  /// Goes on past the model's stop tokens.
  bool ignore_eos = false;
  /// Further stop tokens, which `ignore_eos` leaves in force.
  std::vector<std::int32_t> stop_ids = {};
  /// Asks for each token's log-probability, and for that many of the likeliest tokens, up to 20.
  /// They are the model's own, before any of the above.
  std::optional<int> logprobs = {};

  // These three need a tokenizer.

  /// The answer ends before the first of these texts.
  std::vector<std::string> stop = {};
  /// Only its texts can come, and a stop token only after a whole one.
  std::optional<Grammar> grammar = {};
  /// Leaves special tokens out of the text. A stop token never has text.
  bool skip_special_tokens = true;

  /// The name of one of `EngineOptions::adapters`, to answer with that.
  std::optional<std::string> adapter = {};
};

struct Alternative {
  std::int32_t id = 0;
  float logprob = 0;
};

struct Token {
  std::int32_t id = 0;
  /// What this token adds to the answer's text: UTF-8, and empty without a tokenizer. The start of
  /// a character or of a stop string is held back, and comes with a later token.
  std::string text;
  /// These two are set only where `GenerateOptions::logprobs` asks.
  float logprob = 0;
  std::vector<Alternative> alternatives = {};
};

enum class FinishReason : std::uint8_t {
  stop,       ///< A stop token or string, or the end of the grammar.
  length,     ///< `max_tokens`, or the end of the context or of the cache.
  cancelled,  ///< By the caller.
};

/// "stop", "length" or "cancelled".
std::string_view to_string(FinishReason reason);

struct Generation {
  /// The new tokens, with the stop token if one ended them.
  std::vector<std::int32_t> token_ids;
  std::string text;
  /// One for each token, where `GenerateOptions::logprobs` asks.
  std::vector<float> logprobs;
  FinishReason finish_reason = FinishReason::length;
  /// Those of the prompt, with its images'; and of them, those that were found in the cache.
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;
  /// From the call to the first token, which includes any waiting and compiling.
  double prefill_seconds = 0;
  /// From the first token to the last.
  double decode_seconds = 0;
};

}  // namespace heddle::llm
