#include <algorithm>

#include "io/quote.h"
#include "llm/reply/constraints.h"
#include "llm/reply/spelled_tools.h"
#include "server/job.h"
#include "server/messages.h"

namespace heddle::server {
namespace {

namespace reply = llm::reply;

constexpr std::size_t kMaxTools = 512;
constexpr std::size_t kMaxToolBytes = 1 << 20;

struct ToolUse {
  /// What the template is given.
  Json tools = Json::array();
  /// Those that the answer may call.
  std::vector<reply::Callable> allowed;
  bool is_required = false;
  /// The request names the one function to call.
  bool is_named = false;
  /// The request lists those that are allowed.
  std::optional<std::set<std::string>> listed;
};

reply::Callable read_tool(Fields& tool) {
  tool.allow_only("type", {"function"});
  Fields function = tool.required_object("function");
  const std::string& name = function.required_text("name");
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  };
  if (name.empty() || name.size() > 128 || !std::ranges::all_of(name, is_plain))
    function.reject("name", "must be 1 to 128 letters, digits, dots, dashes and underscores");
  const std::optional<Fields> schema = function.object("parameters");
  return {name, schema ? &schema->json() : nullptr, function.flag("strict").value_or(false)};
}

const std::string& read_tool_name(Fields& reference, const Fields& request, const ToolUse& use) {
  reference.allow_only("type", {"function"});
  const std::string& name = reference.required_object("function").required_text("name");
  if (std::ranges::find(use.allowed, name, &reply::Callable::name) == use.allowed.end())
    request.reject("tool_choice",
                   fmt::format("names {}, which is not in 'tools'", io::quote(name)));
  return name;
}

void read_allowed_tools(Fields list, const Fields& request, ToolUse& use) {
  list.allow_only("mode", {"auto", "required"});
  use.is_required = list.required_text("mode") == "required";
  std::set<std::string>& names = use.listed.emplace();
  for (Fields& tool : list.objects("tools", kMaxTools))
    names.insert(read_tool_name(tool, request, use));
  if (use.is_required && names.empty()) list.reject("tools", "must name a tool to require");
  list.finish();
  std::erase_if(use.allowed,
                [&](const reply::Callable& tool) { return !names.contains(tool.name); });
  std::erase_if(use.tools.get_ref<Json::array_t&>(), [&](const Json& tool) {
    return !names.contains(tool["function"]["name"].get<std::string>());
  });
}

void read_tool_choice(Fields& request, ToolUse& use) {
  const Json* given = request.find("tool_choice");
  if (given == nullptr || *given == "auto") return;
  if (*given == "none") {
    use = {};
    return;
  }
  if (use.allowed.empty()) request.reject("tool_choice", "needs 'tools'");
  use.is_required = true;
  if (*given == "required") return;
  if (!given->is_object())
    request.reject("tool_choice", "must be none, auto, required, or an object");
  Fields choice = request.required_object("tool_choice");
  choice.allow_only("type", {"function", "allowed_tools"});
  if (choice.text("type") == "allowed_tools")
    return read_allowed_tools(choice.required_object("allowed_tools"), request, use);
  const std::string& name = read_tool_name(choice, request, use);
  std::erase_if(use.allowed, [&](const reply::Callable& tool) { return tool.name != name; });
  use.is_named = true;
}

ToolUse read_tool_use(Fields& request) {
  ToolUse use;
  for (Fields& tool : request.objects("tools", kMaxTools)) {
    use.allowed.push_back(read_tool(tool));
    use.tools.push_back(tool.json());
  }
  if (dump(use.tools).size() > kMaxToolBytes)
    request.reject("tools", fmt::format("takes more than {} bytes", kMaxToolBytes));
  read_tool_choice(request, use);
  return use;
}

std::optional<llm::Grammar> read_response_format(Fields& request) {
  std::optional<Fields> format = request.object("response_format");
  if (!format) return std::nullopt;
  format->allow_only("type", {"text", "json_object", "json_schema"});
  const std::string& type = format->required_text("type");
  std::optional<Fields> schema;
  if (type == "json_schema") {
    Fields wrapper = format->required_object("json_schema");
    schema = wrapper.object("schema");
    wrapper.ignore({"name", "description", "strict"});
    wrapper.finish();
  }
  format->finish();
  if (type == "text") return std::nullopt;
  if (!schema) return llm::Grammar::json_object();
  return blaming("response_format",
                 [&] { return llm::Grammar::json_schema(dump(schema->json())); });
}

void read_lengths_and_logprobs(Fields& request, const Setup& setup, llm::GenerateOptions& options) {
  const auto older = request.integer("max_tokens", 1, INT32_MAX);
  options.max_tokens = request.integer("max_completion_tokens", 1, INT32_MAX)
                           .value_or(older.value_or(setup.engine.context_length()));
  const std::int64_t alternatives =
      request.integer("top_logprobs", 0, kMaxAlternatives).value_or(0);
  if (request.flag("logprobs").value_or(false)) {
    options.logprobs = alternatives;
  } else if (alternatives > 0) {
    request.reject("top_logprobs", "needs 'logprobs' to be true");
  }
}

/// The template's variables, but for the messages and the tools.
Json read_variables(Fields& request, std::string_view source) {
  Json variables = Json::object();
  if (std::optional<Fields> given = request.object("chat_template_kwargs")) {
    for (const char* key : {"messages", "tools"}) {
      if (given->json().contains(key)) given->reject(key, "belongs in the request itself");
    }
    variables = given->json();
  }
  if (source.find("reasoning_effort") == source.npos) {
    const bool has_switch = source.find("enable_thinking") != source.npos;
    if (!has_switch) request.allow_only("reasoning_effort", {"none"});
    request.allow_only("reasoning_effort",
                       {"none", "minimal", "low", "medium", "high", "xhigh", "max"});
  }
  if (const auto effort = request.text("reasoning_effort")) {
    variables["reasoning_effort"] = *effort;
    variables.emplace("enable_thinking", effort != "none");
  }
  return variables;
}

}  // namespace

Job read_chat_request(Fields request, const Setup& setup, const RequireWanted& require_wanted) {
  Job job = read_shared_fields(request, setup);
  if (!setup.chat) throw ApiError(400, "this model has no chat template; use /v1/completions");
  read_lengths_and_logprobs(request, setup, job.options);
  const ToolUse use = read_tool_use(request);
  job.single_call = !request.flag("parallel_tool_calls").value_or(true) || use.is_named;
  job.listed_tools = use.listed;
  const bool with_tools = !use.tools.empty();
  const std::string& source = setup.chat->source(with_tools);
  Json variables = read_variables(request, source);
  request.allow_only("modalities", {Json::array({"text"})});
  request.allow_only("verbosity", {"medium"});
  request.ignore({"messages", "response_format"});
  request.finish();

  reply::Format format = reply::Format::detect(source);
  Conversation conversation =
      read_conversation(request, format, setup.options.max_decoded_pixels, require_wanted);
  if (!conversation.images.empty() && !setup.engine.model().info().takes_images)
    request.reject("messages", "has an image, and this model takes no images", "unsupported_value");
  if (format.knows_tools) {
    variables["messages"] = std::move(conversation.messages);
    if (with_tools) variables["tools"] = use.tools;
  } else {
    variables["messages"] = blaming("messages", [&] {
      return llm::reply::spell_out_tools(std::move(conversation.messages), use.tools);
    });
  }
  const std::string text =
      blaming("messages", [&] { return setup.chat->render_json(dump(variables)); });
  // The template writes the BOS token itself, if the model wants one.
  job.prompts.push_back(
      {encode_prompt(text, false, "messages", setup), std::move(conversation.images)});

  format = reply::Format::detect(source, text);
  job.parser = blaming("tools", [&] { return llm::ReplyParser(source, text, dump(use.tools)); });
  job.options.skip_special_tokens = !format.has_special_markers(setup.tokenizer(), with_tools);
  const reply::Constraints constraints{read_response_format(request), use.allowed, use.is_required,
                                       job.single_call};
  job.options.grammar =
      blaming("tools", [&] { return reply::answer_grammar(format, constraints); });
  return job;
}

}  // namespace heddle::server
