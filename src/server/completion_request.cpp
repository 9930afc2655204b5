#include "server/job.h"

namespace heddle::server {
namespace {

constexpr std::int64_t kDefaultCompletionTokens = 16;  // As OpenAI's.

llm::Prompt read_prompt(const Json& given, const Fields& request, const Setup& setup) {
  if (given.is_string())
    return {encode_prompt(given.get_ref<const std::string&>(), true, "prompt", setup)};
  if (!given.is_array())
    request.reject("prompt", "must be a string, an array of token ids, or an array of those");
  const std::int64_t vocabulary_size = setup.engine.model().info().vocabulary_size;
  llm::Prompt prompt;
  for (const Json& id : given) {
    if (!id.is_number_unsigned() || id.get<double>() >= static_cast<double>(vocabulary_size)) {
      request.reject("prompt", fmt::format("has an item that is no token id from 0 to {}",
                                           vocabulary_size - 1));
    }
    prompt.ids.push_back(id.get<std::int32_t>());
  }
  require_room(prompt.ids, "prompt", setup);
  return prompt;
}

}  // namespace

Job read_completion_request(Fields request, const Setup& setup) {
  Job job = read_shared_fields(request, setup);
  job.options.max_tokens =
      request.integer("max_tokens", 1, INT32_MAX).value_or(kDefaultCompletionTokens);
  job.options.logprobs = request.integer("logprobs", 0, kMaxAlternatives);
  const bool echoes = request.flag("echo").value_or(false);
  if (echoes && job.options.logprobs)
    request.reject("echo", "is not supported together with 'logprobs'", "unsupported_value");
  request.allow_only("best_of", {1, job.answers_each});
  request.allow_only("suffix", {""});
  const Json* given = request.find("prompt");
  if (given == nullptr) request.reject("prompt", "is missing", "missing_required_parameter");
  request.finish();

  const bool is_list = given->is_array() && !given->empty() && !given->front().is_number();
  const std::size_t count = is_list ? given->size() : 1;
  if (static_cast<std::int64_t>(count * job.answers_each) > setup.options.max_queue)
    request.reject("prompt", fmt::format("asks for more than {} answers", setup.options.max_queue));
  for (std::size_t i = 0; i < count; ++i) {
    const Json& one = is_list ? (*given)[i] : *given;
    const llm::Prompt& prompt = job.prompts.emplace_back(read_prompt(one, request, setup));
    if (!echoes) continue;
    job.echoes.push_back(one.is_string() ? one.get<std::string>()
                                         : setup.tokenizer().decode(prompt.ids));
  }
  return job;
}

}  // namespace heddle::server
