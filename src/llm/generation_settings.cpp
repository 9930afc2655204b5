#include "llm/generation_settings.h"

#include <heddle/llm/tokenizer.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/fail.h"

namespace heddle::llm {
namespace {

/// Each with the value that does nothing.
constexpr auto kLackedSettings =
    std::to_array<std::pair<const char*, double>>({{"bad_words_ids", 0},
                                                   {"begin_suppress_tokens", 0},
                                                   {"epsilon_cutoff", 0},
                                                   {"eta_cutoff", 0},
                                                   {"exponential_decay_length_penalty", 0},
                                                   {"forced_bos_token_id", -1},
                                                   {"forced_eos_token_id", -1},
                                                   {"guidance_scale", 1},
                                                   {"min_length", 0},
                                                   {"min_new_tokens", 0},
                                                   {"no_repeat_ngram_size", 0},
                                                   {"num_beams", 1},
                                                   {"penalty_alpha", 0},
                                                   {"sequence_bias", 0},
                                                   {"stop_strings", 0},
                                                   {"suppress_tokens", 0},
                                                   {"top_h", 0},
                                                   {"typical_p", 1},
                                                   {"watermarking_config", 0}});

bool is_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

/// Some chat models name the token that ends a turn nowhere else.
std::optional<std::int32_t> tokenizers_stop_id(const ModelFiles& files) {
  const std::string path = files.path() + "/tokenizer_config.json";
  if (!is_file(path)) return std::nullopt;
  const Config settings = Config::read(path);
  const std::string token = settings.holds_object("eos_token")
                                ? settings.child("eos_token").text("content", "")
                                : settings.text("eos_token", "");
  if (token.empty()) return std::nullopt;
  const Config added = settings.child("added_tokens_decoder");
  for (const std::string& key : added.keys()) {
    std::int32_t id = 0;
    const bool is_number =
        std::from_chars(key.data(), key.data() + key.size(), id).ec == std::errc();
    if (is_number && added.child(key.c_str()).text("content", "") == token) return id;
  }
  // Reading the whole tokenizer takes long, and is needless where the stop tokens have been listed.
  const std::string whole = files.path() + "/tokenizer.json";
  if (files.generation().has("eos_token_id") &&
      !files.generation().flag("_from_model_config", false))
    return std::nullopt;
  return is_file(whole) ? Tokenizer::from_file(whole).token_to_id(token) : std::nullopt;
}

}  // namespace

SamplingDefaults read_sampling(const Config& generation) {
  for (const auto& [key, neutral] : kLackedSettings) {
    if (!generation.is_neutral(key, neutral))
      generation.refuse("setting", key, "temperature, top_k, top_p, min_p and repetition_penalty");
  }
  const auto number = [&](const char* key, double fallback) {
    return static_cast<float>(generation.real(key, fallback));
  };
  const SamplingDefaults sampling{
      .temperature = generation.flag("do_sample", false) ? number("temperature", 1) : 0,
      .top_k = generation.is_neutral("top_k", -1) ? 0 : generation.count("top_k", 0),
      .top_p = number("top_p", 1),
      .min_p = number("min_p", 0),
      .repetition_penalty = number("repetition_penalty", 1)};
  HEDDLE_REQUIRE(sampling.top_p <= 1 && sampling.min_p <= 1 && sampling.repetition_penalty > 0,
                 "{}: top_p and min_p must be at most 1, and repetition_penalty above 0",
                 generation.path());
  return sampling;
}

std::vector<std::int32_t> read_stop_ids(const ModelFiles& files) {
  std::vector<std::int32_t> ids;
  for (const Config& file :
       {files.config(), files.config().child("text_config"), files.generation()})
    std::ranges::copy(file.ids("eos_token_id"), std::back_inserter(ids));
  if (const auto own = tokenizers_stop_id(files)) ids.push_back(*own);
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  return ids;
}

}  // namespace heddle::llm
