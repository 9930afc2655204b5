// What a request asks of the engine. The readers throw `ApiError`.
#pragma once

#include <set>

#include <heddle/llm.h>

#include "server/fields.h"
#include "server/server.h"

namespace heddle::server {

struct Job {
  std::size_t answer_count() const { return prompts.size() * answers_each; }

  std::vector<llm::Prompt> prompts;
  /// Answer `i` is to prompt `i / answers_each`.
  std::size_t answers_each = 1;
  llm::GenerateOptions options;
  bool streams = false;
  bool streams_usage = false;

  /// For a conversation. Each answer gets a copy.
  std::optional<llm::ReplyParser> parser;
  /// An answer ends with its first tool call.
  bool single_call = false;
  /// Where the request lists the tools that it allows, calls of others are dropped.
  std::optional<std::set<std::string>> listed_tools;
  /// For a completion that repeats its prompts: their texts.
  std::vector<std::string> echoes;
};

/// What a request is read against.
struct Setup {
  const llm::Tokenizer& tokenizer() const { return *engine.tokenizer(); }

  /// The model's name, and then its adapters'.
  std::vector<std::string> model_names() const;

  llm::Engine& engine;
  std::optional<llm::ChatTemplate> chat;
  ServerOptions options;
};

/// /v1/chat/completions
Job read_chat_request(Fields request, const Setup& setup, const RequireWanted& require_wanted);
/// /v1/completions
Job read_completion_request(Fields request, const Setup& setup,
                            const RequireWanted& require_wanted);

/// The fields that both have, but for `max_tokens` and `logprobs`.
Job read_shared_fields(Fields& request, const Setup& setup);

/// `array` is in the request's member `key`.
std::vector<std::int32_t> read_token_ids(const Json& array, const Fields& request, const char* key,
                                         std::int64_t vocabulary_size);

/// The adapter that a request's `model` names, or none for the model itself.
std::optional<std::string> find_model(std::string_view name, const Setup& setup);
/// Refuses a prompt that is empty or leaves no room for an answer. `param` is its field.
void require_room(const std::vector<std::int32_t>& ids, const char* param, const Setup& setup);
/// Refuses as `require_room` does.
std::vector<std::int32_t> encode_prompt(std::string_view text, bool add_special_tokens,
                                        const char* param, const Setup& setup);

constexpr int kMaxAlternatives = 20;

}  // namespace heddle::server
