#include "server/wire.h"

#include <algorithm>
#include <ctime>
#include <random>

#include "llm/unicode.h"

namespace heddle::server {
namespace {

constexpr std::string_view kDone = "data: [DONE]\n\n";

std::string random_name() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

/// JSON has no infinity, and this is OpenAI's stand-in.
double finite_logprob(float logprob) { return logprob > -9999 ? logprob : -9999.0; }

std::size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

Json reason_json(const Delta& delta) {
  return delta.finish_reason.empty() ? Json() : Json(delta.finish_reason);
}

Json usage_json(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.completion_tokens},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}};
}

Json call_json(const llm::ToolCall& call) {
  return {{"id", call.id},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
}

Json message_json(const llm::Reply& reply) {
  const bool only_calls = reply.content.empty() && !reply.tool_calls.empty();
  Json message{{"role", "assistant"},
               {"content", only_calls ? Json() : Json(reply.content)},
               {"refusal", nullptr}};
  if (!reply.reasoning.empty()) message["reasoning_content"] = reply.reasoning;
  for (const llm::ToolCall& call : reply.tool_calls)
    message["tool_calls"].push_back(call_json(call));
  return message;
}

Json choice_json(std::size_t index, const char* key, Json value, Json logprobs, Json reason) {
  Json::object_t choice;
  choice.reserve(4);
  choice.emplace_back("index", index);
  choice.emplace_back(key, std::move(value));
  choice.emplace_back("logprobs", std::move(logprobs));
  choice.emplace_back("finish_reason", std::move(reason));
  return choice;
}

}  // namespace

Wire::Wire(const Job& job, const Setup& setup)
    : job_(job), tokenizer_(setup.tokenizer()), progress_(job.answer_count()) {
  const char* chat_object = job.streams ? "chat.completion.chunk" : "chat.completion";
  head_ = fmt::format(R"({{"id":"{}cmpl-{}","object":"{}","created":{},"model":{},"choices":)",
                      job.parser ? "chat" : "", random_name(),
                      job.parser ? chat_object : "text_completion", std::time(nullptr),
                      dump(job.options.adapter.value_or(setup.options.name)));
}

std::string Wire::whole(std::vector<Delta> answers, const Usage& usage) {
  Json choices = Json::array();
  for (Delta& answer : answers) {
    if (!job_.echoes.empty())
      answer.reply.content.insert(0, job_.echoes[answer.index / job_.answers_each]);
    choices.push_back(job_.parser ? choice_json(answer.index, "message", message_json(answer.reply),
                                                chat_logprobs(answer), reason_json(answer))
                                  : text_choice(answer));
  }
  return fmt::format(R"({}{},"usage":{}}})", head_, dump(choices), dump(usage_json(usage)));
}

std::string Wire::opening() {
  std::string out;
  for (std::size_t i = 0; i < progress_.size(); ++i) {
    if (job_.parser) {
      append_event(choice_json(i, "delta", {{"role", "assistant"}, {"content", ""}}, {}, {}), out);
    } else if (!job_.echoes.empty()) {
      append_event(choice_json(i, "text", job_.echoes[i / job_.answers_each], {}, {}), out);
    }
  }
  return out;
}

void Wire::append_events(const Delta& delta, std::string& out) {
  if (!job_.parser) return append_event(text_choice(delta), out);
  Json change = Json::object();
  if (!delta.reply.reasoning.empty()) change["reasoning_content"] = delta.reply.reasoning;
  if (!delta.reply.content.empty()) change["content"] = delta.reply.content;
  for (const llm::ToolCall& call : delta.reply.tool_calls) {
    Json entry = call_json(call);
    entry["index"] = progress_[delta.index].calls++;
    change["tool_calls"].push_back(std::move(entry));
  }
  if (!change.empty() || !delta.tokens.empty())
    append_event(choice_json(delta.index, "delta", std::move(change), chat_logprobs(delta), {}),
                 out);
  // Some clients ignore the change in an event that has a reason.
  if (!delta.finish_reason.empty())
    append_event(choice_json(delta.index, "delta", Json::object(), {}, reason_json(delta)), out);
}

std::string Wire::closing(const Usage& usage) const {
  if (!job_.streams_usage) return std::string(kDone);
  return fmt::format("data: {}[],\"usage\":{}}}\n\n{}", head_, dump(usage_json(usage)), kDone);
}

std::string Wire::failure(const ApiError& error) {
  return fmt::format("data: {}\n\n{}", error.json(), kDone);
}

void Wire::append_event(const Json& choice, std::string& out) const {
  fmt::format_to(std::back_inserter(out), "data: {}[{}]{}}}\n\n", head_, dump(choice),
                 job_.streams_usage ? R"(,"usage":null)" : "");
}

Json Wire::text_choice(const Delta& delta) {
  return choice_json(delta.index, "text", delta.reply.content, text_logprobs(delta),
                     reason_json(delta));
}

Json Wire::chat_logprobs(const Delta& delta) const {
  if (!job_.options.logprobs) return nullptr;
  const auto describe = [&](std::int32_t id, float logprob) {
    const std::string bytes = tokenizer_.token_bytes(id);
    return Json{{"token", token_text(id)},
                {"logprob", finite_logprob(logprob)},
                {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
  };
  Json entries = Json::array();
  for (const llm::Token& token : delta.tokens) {
    Json entry = describe(token.id, token.logprob);
    Json& top = entry["top_logprobs"] = Json::array();
    for (const llm::Alternative& other : token.alternatives)
      top.push_back(describe(other.id, other.logprob));
    entries.push_back(std::move(entry));
  }
  Json logprobs{{"refusal", nullptr}};
  logprobs["content"] = std::move(entries);
  return logprobs;
}

Json Wire::text_logprobs(const Delta& delta) {
  if (!job_.options.logprobs) return nullptr;
  Json columns{{"tokens", Json::array()},
               {"token_logprobs", Json::array()},
               {"top_logprobs", Json::array()},
               {"text_offset", Json::array()}};
  std::size_t& offset = progress_[delta.index].characters;
  for (const llm::Token& token : delta.tokens) {
    Json top = Json::object();
    for (const llm::Alternative& other : token.alternatives)
      top.emplace(token_text(other.id), finite_logprob(other.logprob));
    top.emplace(token_text(token.id), finite_logprob(token.logprob));
    columns["tokens"].push_back(token_text(token.id));
    columns["token_logprobs"].push_back(finite_logprob(token.logprob));
    columns["top_logprobs"].push_back(std::move(top));
    columns["text_offset"].push_back(offset);
    offset += count_characters(token.text);
  }
  return columns;
}

/// A token that is not whole characters is spelled as OpenAI does: "bytes:\xe2\x80".
std::string Wire::token_text(std::int32_t id) const {
  std::string bytes = tokenizer_.token_bytes(id);
  std::string rest = bytes;
  if (llm::take_characters(rest, true) == bytes) return bytes;
  std::string spelled = "bytes:";
  for (const unsigned char byte : bytes) spelled += fmt::format("\\x{:02x}", byte);
  return spelled;
}

}  // namespace heddle::server
