#include "llm/engine/sequence.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/fail.h"
#include "base/math.h"
#include "io/quote.h"

namespace heddle::llm {
namespace {

std::uint64_t fresh_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>()(entropy);
}

void check_option(const char* name, float value, bool holds, const char* expected) {
  HEDDLE_REQUIRE(holds && std::isfinite(value), "generate: {} must be {}, not {}", name, expected,
                 value);
}

Sampling resolve_sampling(const GenerateOptions& options, const ModelInfo& info) {
  const SamplingDefaults& usual = info.sampling;
  const Sampling s{
      {.temperature = options.temperature.value_or(usual.temperature),
       .top_k = std::min(options.top_k.value_or(usual.top_k), info.vocabulary_size),
       .top_p = options.top_p.value_or(usual.top_p),
       .min_p = options.min_p.value_or(usual.min_p),
       .repetition_penalty = options.repetition_penalty.value_or(usual.repetition_penalty)},
      options.presence_penalty,
      options.frequency_penalty,
      options.logit_bias,
      options.seed ? *options.seed : fresh_seed(),
      options.logprobs};
  check_option("the temperature", s.temperature, s.temperature >= 0, "finite and 0 or more");
  HEDDLE_REQUIRE(s.top_k >= 0, "generate: top_k must be 0 or more, not {}", s.top_k);
  check_option("top_p", s.top_p, s.top_p >= 0 && s.top_p <= 1, "from 0 to 1");
  check_option("min_p", s.min_p, s.min_p >= 0 && s.min_p <= 1, "from 0 to 1");
  // These bounds keep every logit finite.
  constexpr float kLargest = 1e6F;
  check_option("repetition_penalty", s.repetition_penalty,
               s.repetition_penalty >= 1 / kLargest && s.repetition_penalty <= kLargest,
               "from 1e-6 to 1e6");
  const auto check_term = [](const char* name, float term) {
    check_option(name, term, std::abs(term) <= kLargest, "from -1e6 to 1e6");
  };
  check_term("presence_penalty", s.presence_penalty);
  check_term("frequency_penalty", s.frequency_penalty);
  for (const auto& [id, bias] : s.logit_bias) {
    check_term("a logit_bias", bias);
    if (id < 0 || id >= info.vocabulary_size) {
      fail<IndexError>("generate: the token id {} of logit_bias is outside the vocabulary of {}",
                       id, info.vocabulary_size);
    }
  }
  const int alternatives = s.logprobs.value_or(0);
  HEDDLE_REQUIRE(alternatives >= 0 && alternatives <= kMostAlternatives,
                 "generate: logprobs must be from 0 to {}, not {}", kMostAlternatives,
                 alternatives);
  return s;
}

std::int32_t choose_adapter(const GenerateOptions& options, std::span<const std::string> names) {
  if (!options.adapter) return -1;
  HEDDLE_REQUIRE(!names.empty(), "generate: the adapter {} needs an Engine that has adapters",
                 io::quote(*options.adapter));
  const auto found = std::ranges::find(names, *options.adapter);
  HEDDLE_REQUIRE(found != names.end(), "generate: there is no adapter {}; the engine has {}",
                 io::quote(*options.adapter), fmt::join(names, ", "));
  return static_cast<std::int32_t>(found - names.begin());
}

}  // namespace

std::shared_ptr<const TokenTable> Lexicon::tokens() const {
  std::call_once(made_, [&] { tokens_ = make_token_table(tokenizer_); });
  return tokens_;
}

Sequence::Sequence(const CausalModel& model, std::int64_t context_length, const Lexicon* lexicon,
                   Input prompt, const GenerateOptions& options, std::shared_ptr<Answer> answer,
                   std::span<const std::string> adapters)
    : input(std::move(prompt)),
      prompt_length_(std::ssize(input.ids)),
      end_(prompt_length_ + std::min(options.max_tokens, context_length - prompt_length_)),
      vocabulary_size_(model.info().vocabulary_size),
      adapter_(choose_adapter(options, adapters)),
      sampling_(resolve_sampling(options, model.info())),
      stops_(options.stop),
      answer_(std::move(answer)) {
  HEDDLE_REQUIRE(prompt_length_ < context_length,
                 "generate: a prompt of {} tokens leaves no room in the context length of {}; "
                 "shorten it",
                 prompt_length_, context_length);
  HEDDLE_REQUIRE(options.max_tokens >= 0,
                 "generate: the number of tokens must be 0 or more, not {}", options.max_tokens);
  for (const std::int32_t id : options.stop_ids) {
    if (id < 0 || id >= vocabulary_size_)
      fail<IndexError>("generate: the stop token {} is outside the vocabulary of {}", id,
                       vocabulary_size_);
  }
  stop_ids_ = options.stop_ids;
  if (!options.ignore_eos) std::ranges::copy(model.info().stop_ids, std::back_inserter(stop_ids_));
  std::ranges::sort(stop_ids_);
  stop_ids_.erase(std::ranges::unique(stop_ids_).begin(), stop_ids_.end());
  answer_->set_prompt(prompt_length_, 0);
  if (lexicon == nullptr) {
    HEDDLE_REQUIRE(options.stop.empty() && !options.grammar,
                   "generate: stop strings and grammars need an Engine that has a tokenizer");
    return;
  }
  decoder_.emplace(lexicon->tokenizer(), options.skip_special_tokens, input.ids);
  if (!options.grammar) return;
  matcher_.emplace(*options.grammar, lexicon->tokens());
  mask_.resize(ceil_div(vocabulary_size_, 32));
  HEDDLE_REQUIRE(update_mask(), "generate: the grammar allows only the empty text");
}

bool Sequence::update_mask() {
  GrammarMatcher& matcher = matcher_.value();
  matcher.fill_mask(mask_);
  if (vocabulary_size_ % 32 != 0) mask_.back() &= (1U << (vocabulary_size_ % 32)) - 1;
  const auto set_stops = [&](bool allowed) {
    for (const std::int32_t id : stop_ids_) {
      if (id < 0 || id >= vocabulary_size_) continue;
      const std::uint32_t bit = 1U << (id % 32);
      mask_[id / 32] = allowed ? mask_[id / 32] | bit : mask_[id / 32] & ~bit;
    }
  };
  set_stops(false);
  const bool goes_on = std::ranges::any_of(mask_, [](std::uint32_t word) { return word != 0; });
  HEDDLE_REQUIRE(goes_on || matcher.can_end(),
                 "generate: no token of this model spells what the grammar needs next");
  set_stops(matcher.can_end());
  return goes_on;
}

std::optional<FinishReason> Sequence::take(Token& token) {
  input.ids.push_back(token.id);
  const bool is_stop_token = std::ranges::binary_search(stop_ids_, token.id);
  bool stops = is_stop_token;
  if (matcher_ && !stops) {
    matcher_->accept(token.id);
    stops = !update_mask();
  }
  const bool is_last = stops || std::ssize(input.ids) == end_;
  if (decoder_) {
    const std::string piece = is_stop_token ? "" : decoder_->push(token.id);
    token.text = stops_.push(is_last ? piece + decoder_->finish() : piece);
    if (is_last) token.text += stops_.finish();
  }
  if (stops || stops_.has_stopped()) return FinishReason::stop;
  return is_last ? std::optional(FinishReason::length) : std::nullopt;
}

}  // namespace heddle::llm
