#include "server/job.h"

#include <algorithm>
#include <charconv>

#include "io/quote.h"

namespace heddle::server {
namespace {

constexpr std::int64_t kMaxAnswersEach = 128;
/// The engine's limits, checked here so that the error names the field.
constexpr std::size_t kMaxStops = 64;
constexpr std::size_t kMaxStopBytes = 256;
constexpr std::size_t kMaxBiases = 1024;
/// No real text has this many, so more than the context's worth is refused without being tokenized.
constexpr std::int64_t kMaxBytesPerToken = 64;

std::vector<std::string> read_stops(Fields& request) {
  const Json* given = request.find("stop");
  if (given == nullptr) return {};
  std::vector<std::string> stops;
  for (const Json& stop : *given) {  // A lone string is a list of itself.
    if (given->is_object() || given->size() > kMaxStops || !stop.is_string())
      request.reject("stop", fmt::format("must be a string, or up to {} strings", kMaxStops));
    const auto& text = stop.get_ref<const std::string&>();
    if (text.size() > kMaxStopBytes)
      request.reject("stop", fmt::format("has a string of more than {} bytes", kMaxStopBytes));
    if (!text.empty()) stops.push_back(text);
  }
  return stops;
}

std::vector<std::int32_t> read_stop_ids(Fields& request, std::int64_t vocabulary_size) {
  const Json* given = request.find("stop_token_ids");
  if (given == nullptr) return {};
  if (!given->is_array() || given->size() > kMaxStops)
    request.reject("stop_token_ids", fmt::format("must be an array of up to {} ids", kMaxStops));
  return read_token_ids(*given, request, "stop_token_ids", vocabulary_size);
}

std::map<std::int32_t, float> read_biases(Fields& request, std::int64_t vocabulary_size) {
  std::optional<Fields> given = request.object("logit_bias");
  if (!given) return {};
  if (given->json().size() > kMaxBiases)
    request.reject("logit_bias", fmt::format("has more than {} tokens", kMaxBiases));
  std::map<std::int32_t, float> biases;
  for (const auto& entry : given->json().get_ref<const Json::object_t&>()) {
    const std::string& key = entry.first;
    std::int32_t id = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, id).ptr != end || id < 0 || id >= vocabulary_size)
      request.reject("logit_bias", fmt::format("has {}, which is no token's id", io::quote(key)));
    biases[id] = given->number(key.c_str(), -100, 100).value_or(0);
  }
  return biases;
}

llm::GenerateOptions read_sampling(Fields& request, std::int64_t vocabulary_size) {
  llm::GenerateOptions options;
  options.temperature = request.number("temperature", 0, 2);
  options.top_k = request.integer("top_k", -1, INT32_MAX);
  if (options.top_k == -1) options.top_k = 0;
  options.top_p = request.number("top_p", 0, 1);
  if (options.top_p == 0) {  // OpenAI takes this for the likeliest token alone.
    options.top_p = 1;
    options.top_k = 1;
  }
  options.min_p = request.number("min_p", 0, 1);
  options.repetition_penalty = request.number("repetition_penalty", 0.01, 100);
  options.presence_penalty = request.number("presence_penalty", -2, 2).value_or(0);
  options.frequency_penalty = request.number("frequency_penalty", -2, 2).value_or(0);
  options.logit_bias = read_biases(request, vocabulary_size);
  if (const Json* seed = request.find("seed")) {
    if (!seed->is_number_integer()) request.reject("seed", "must be a whole number of 64 bits");
    options.seed = seed->get<std::uint64_t>();
  }
  options.ignore_eos = request.flag("ignore_eos").value_or(false);
  options.stop = read_stops(request);
  options.stop_ids = read_stop_ids(request, vocabulary_size);
  return options;
}

[[noreturn]] void refuse_prompt(std::size_t size, const char* unit, const char* param,
                                const Setup& setup) {
  throw ApiError(400,
                 fmt::format("the prompt has {} {}, and the maximum context length is {} tokens "
                             "with the answer",
                             size, unit, setup.engine.context_length()),
                 param, "context_length_exceeded");
}

}  // namespace

Job read_shared_fields(Fields& request, const Setup& setup) {
  const std::string name = request.text("model").value_or("");
  const std::optional<std::string> adapter = name.empty() ? std::nullopt : find_model(name, setup);
  Job job;
  job.options = read_sampling(request, setup.engine.model().info().vocabulary_size);
  job.options.adapter = adapter;
  job.answers_each =
      request.integer("n", 1, std::min(kMaxAnswersEach, setup.options.max_queue)).value_or(1);
  job.streams = request.flag("stream").value_or(false);
  if (std::optional<Fields> options = request.object("stream_options")) {
    job.streams_usage = options->flag("include_usage").value_or(false);
    options->ignore({"include_obfuscation"});
    options->finish();
  }
  request.ignore({"user", "metadata", "store", "service_tier", "safety_identifier", "prediction",
                  "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"});
  return job;
}

std::vector<std::int32_t> read_token_ids(const Json& array, const Fields& request, const char* key,
                                         std::int64_t vocabulary_size) {
  std::vector<std::int32_t> ids;
  for (const Json& id : array) {
    if (!id.is_number_unsigned() || id.get<double>() >= static_cast<double>(vocabulary_size)) {
      request.reject(
          key, fmt::format("has an item that is no token id from 0 to {}", vocabulary_size - 1));
    }
    ids.push_back(id.get<std::int32_t>());
  }
  return ids;
}

std::vector<std::string> Setup::model_names() const {
  std::vector<std::string> names = engine.adapters();
  names.insert(names.begin(), options.name);
  return names;
}

std::optional<std::string> find_model(std::string_view name, const Setup& setup) {
  if (name == setup.options.name) return std::nullopt;
  if (std::ranges::count(setup.engine.adapters(), name) > 0) return std::string(name);
  std::vector<std::string> known = setup.model_names();
  for (std::string& one : known) one = io::quote(one);
  throw ApiError(404,
                 fmt::format("there is no model {}; this server has {}", io::quote(name),
                             fmt::join(known, ", ")),
                 "model", "model_not_found");
}

void require_room(const std::vector<std::int32_t>& ids, const char* param, const Setup& setup) {
  if (ids.empty()) throw ApiError(400, "the prompt has no tokens", param, "invalid_value");
  if (std::ssize(ids) >= setup.engine.context_length())
    refuse_prompt(ids.size(), "tokens", param, setup);
}

std::vector<std::int32_t> encode_prompt(std::string_view text, bool add_special_tokens,
                                        const char* param, const Setup& setup) {
  if (std::ssize(text) > kMaxBytesPerToken * setup.engine.context_length())
    refuse_prompt(text.size(), "bytes", param, setup);
  std::vector<std::int32_t> ids = setup.tokenizer().encode(text, add_special_tokens);
  require_room(ids, param, setup);
  return ids;
}

}  // namespace heddle::server
