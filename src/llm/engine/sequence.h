#pragma once

#include <mutex>

#include <heddle/llm/tokenizer.h>

#include "llm/causal_model.h"
#include "llm/engine/answer.h"
#include "llm/engine/pages.h"
#include "llm/engine/stop_strings.h"
#include "llm/grammar/matcher.h"

namespace heddle::llm {

/// The most alternatives that a token can come with.
inline constexpr int kMostAlternatives = 20;

/// A tokenizer, and what grammars need of it once one is used.
class Lexicon {
 public:
  explicit Lexicon(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  const Tokenizer& tokenizer() const { return tokenizer_; }
  std::shared_ptr<const TokenTable> tokens() const;

 private:
  Tokenizer tokenizer_;
  mutable std::once_flag made_;
  mutable std::shared_ptr<const TokenTable> tokens_;
};

/// How a sequence's tokens are drawn, with the model's defaults filled in.
struct Sampling : SamplingDefaults {
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::map<std::int32_t, float> logit_bias;
  std::uint64_t seed = 0;
  std::optional<int> logprobs;

  bool has_penalties() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0 ||
           !logit_bias.empty();
  }
  bool truncates() const { return temperature > 0 && (top_k > 0 || top_p < 1 || min_p > 0); }
};

/// One request's tokens, and all that decides when its answer ends.
class Sequence {
 public:
  /// Checks the request, on the caller's thread. `lexicon` may be null. `adapters` are the names
  /// that it may choose from.
  Sequence(const CausalModel& model, std::int64_t context_length, const Lexicon* lexicon,
           Input prompt, const GenerateOptions& options, std::shared_ptr<Answer> answer,
           std::span<const std::string> adapters = {});

  std::int64_t prompt_length() const { return prompt_length_; }
  /// With the tokens that have been drawn and not yet read.
  std::int64_t length() const { return std::ssize(input.ids) + unread; }
  bool wants_more() const { return length() < end_; }

  /// Its place among those names, or -1 for none.
  std::int32_t adapter() const { return adapter_; }
  const Sampling& sampling() const { return sampling_; }
  /// A bit for each token that may come next; empty where any may.
  std::span<const std::uint32_t> mask() const { return mask_; }
  Answer& answer() const { return *answer_; }

  /// Takes the next token and fills in its text. Gives the reason if that ends the answer.
  std::optional<FinishReason> take(Token& token);

  /// Its ids grow with the answer.
  Input input;

  // The rest is the scheduler's.

  /// The positions whose keys are in the cache, or on their way there.
  std::int64_t computed = 0;
  HeldPages held;
  /// Its row of the tables that have one for each running sequence; -1 while it waits.
  std::int32_t seat = -1;
  int unread = 0;
  /// Which of its step's draws the latest unread token is.
  std::int32_t draw = 0;
  bool has_started = false;
  bool has_ended = false;

 private:
  /// False where the grammar has ended.
  bool update_mask();

  std::int64_t prompt_length_;
  std::int64_t end_;
  std::int64_t vocabulary_size_;
  std::int32_t adapter_;
  Sampling sampling_;
  std::vector<std::int32_t> stop_ids_;
  StopStrings stops_;
  std::optional<StreamDecoder> decoder_;
  std::optional<GrammarMatcher> matcher_;
  std::vector<std::uint32_t> mask_;
  std::shared_ptr<Answer> answer_;
};

}  // namespace heddle::llm
