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
  llm::Prompt prompt{read_token_ids(given, request, "prompt", vocabulary_size)};
  require_room(prompt.ids, "prompt", setup);
  return prompt;
}

}  // namespace

Job read_completion_request(Fields request, const Setup& setup,
                            const RequireWanted& require_wanted) {
  Job job = read_shared_fields(request, setup);
  job.options.max_tokens =
      request.integer("max_tokens", 0, INT32_MAX).value_or(kDefaultCompletionTokens);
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
    require_wanted();
    const Json& one = is_list ? (*given)[i] : *given;
    const llm::Prompt& prompt = job.prompts.emplace_back(read_prompt(one, request, setup));
    if (!echoes) continue;
    job.echoes.push_back(one.is_string() ? one.get<std::string>()
                                         : setup.tokenizer().decode(prompt.ids));
  }
  return job;
}

}  // namespace heddle::server
