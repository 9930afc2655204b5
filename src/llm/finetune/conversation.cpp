#include "llm/finetune/conversation.h"

#include <algorithm>
#include <cctype>
#include <functional>

#include "io/quote.h"
#include "llm/reply/format.h"
#include "llm/reply/spelled_tools.h"
#include "llm/unicode.h"

namespace heddle::llm::tuning {
namespace {

using io::find_member;

constexpr std::size_t kQuotedBytes = 40;

const std::string& text_of(const Json& object, const char* key) {
  const Json* text = find_member(object, key);
  HEDDLE_REQUIRE(text != nullptr, "'{}' is missing", key);
  HEDDLE_REQUIRE(text->is_string(), "'{}' must be text, not {}", key, text->type_name());
  return text->get_ref<const std::string&>();
}

/// Exporters often store what is nested as a string of JSON.
Json unpacked(const Json& value, const char* name) {
  if (!value.is_string()) return value;
  return io::reading(name, [&] { return io::parse_ordered_json(value.get<std::string>()); });
}

std::string joined_content(const Json& message) {
  const Json* content = find_member(message, "content");
  if (content == nullptr && message["role"] == "assistant") return "";
  if (content == nullptr || !content->is_array()) return text_of(message, "content");
  std::vector<std::string_view> texts;
  for (const Json& part : *content) {
    const std::string& type = text_of(part, "type");
    HEDDLE_REQUIRE(type == "text", "only text can be learned from, and a part is {}",
                   io::quote(type));
    texts.emplace_back(text_of(part, "text"));
  }
  return fmt::to_string(fmt::join(texts, "\n"));
}

/// Mistral's templates take only ids of their own form.
void copy_call_id(const Json& from, Json& to, const char* key, const reply::Format& format) {
  if (find_member(from, key) == nullptr) return;
  const std::string& id = text_of(from, key);
  const std::string own = format.call_id(std::hash<std::string>()(id));
  to[key] = format.is_mistral() && id.size() != own.size() ? own : id;
}

Json template_call(const Json& call, const reply::Format& format) {
  const Json* wrapped = find_member(call, "function");
  const Json& function = wrapped != nullptr ? *wrapped : call;
  const Json* given = find_member(function, "arguments");
  const bool has_none = given == nullptr || *given == Json("");
  Json arguments = has_none ? Json::object() : unpacked(*given, "a call's arguments");
  HEDDLE_REQUIRE(arguments.is_object(), "a call's arguments must be a JSON object, not {}",
                 arguments.type_name());
  Json entry = Json::object();
  copy_call_id(call, entry, "id", format);
  entry["type"] = "function";
  entry["function"] = {{"name", required_text(function, "name")},
                       {"arguments", std::move(arguments)}};
  return entry;
}

/// Its "weight" says whether it is learned.
Json template_message(const Json& message, bool may_be_learned, const reply::Format& format) {
  HEDDLE_REQUIRE(message.is_object(), "it must be an object with 'role' and 'content', not {}",
                 message.type_name());
  const std::string& given = text_of(message, "role");
  const std::string role = given == "developer" ? "system" : given;
  HEDDLE_REQUIRE(role == "system" || role == "user" || role == "assistant" || role == "tool",
                 "the role must be system, user, assistant or tool, not {}", io::quote(role));
  HEDDLE_REQUIRE(!find_member(message, "function_call"), "write 'function_call' as 'tool_calls'");
  Json entry{{"role", role}, {"content", joined_content(message)}};
  if (find_member(message, "name")) entry["name"] = text_of(message, "name");
  copy_call_id(message, entry, "tool_call_id", format);
  for (const char* key : {"thinking", "reasoning", "reasoning_content"}) {
    if (find_member(message, key) && entry.value("reasoning_content", "").empty())
      entry["reasoning_content"] = text_of(message, key);
  }
  if (const Json* calls = find_member(message, "tool_calls")) {
    HEDDLE_REQUIRE(calls->is_array(), "'tool_calls' must be a list, not {}", calls->type_name());
    for (const Json& call : *calls) entry["tool_calls"].push_back(template_call(call, format));
  }
  const Json* weight = find_member(message, "weight");
  HEDDLE_REQUIRE(weight == nullptr || *weight == 0 || *weight == 1, "'weight' must be 0 or 1");
  const bool is_learned = may_be_learned && role == "assistant" && (!weight || *weight == 1);
  HEDDLE_REQUIRE(!is_learned || entry.contains("tool_calls") ||
                     !reply::trim(text_of(entry, "content")).empty(),
                 "the assistant says nothing");
  entry["weight"] = is_learned;
  return entry;
}

/// Adds the row's member `key`: a list of messages, or where there is a `role`, that one's text.
void add_messages(Json& messages, const Json& row, const char* key, const char* role,
                  const reply::Format& format) {
  const Json* given = find_member(row, key);
  const bool is_text = role != nullptr && (given == nullptr || !given->is_array());
  const Json list = is_text ? Json::array({{{"role", role}, {"content", required_text(row, key)}}})
                            : unpacked(*given, key);
  HEDDLE_REQUIRE(list.is_array(), "'{}' must be a list, not {}", key, list.type_name());
  for (std::size_t i = 0; i < list.size(); ++i) {
    Json entry = io::reading(fmt::format("{}[{}]", key, i), [&] {
      return template_message(list[i], key != std::string_view("prompt"), format);
    });
    if (entry["role"] == "system" && messages.size() == 1 && messages[0]["role"] == "system") {
      messages[0]["content"].get_ref<std::string&>() += "\n\n" + text_of(entry, "content");
    } else {
      messages.push_back(std::move(entry));
    }
  }
}

Json read_variables(const Json& row) {
  const Json* given = find_member(row, "chat_template_kwargs");
  Json variables = given ? unpacked(*given, "chat_template_kwargs") : Json::object();
  HEDDLE_REQUIRE(
      variables.is_object() && !variables.contains("messages") && !variables.contains("tools"),
      "'chat_template_kwargs' must be an object, without messages or tools");
  return variables;
}

Json read_tool_list(const Json& row) {
  const Json* given = find_member(row, "tools");
  Json tools = given ? unpacked(*given, "tools") : Json::array();
  reply::read_tools(tools);
  for (Json& tool : tools) {
    if (!find_member(tool, "function")) tool = Json{{"type", "function"}, {"function", tool}};
  }
  return tools;
}

bool is_in_word(char32_t c) { return c < 0x80 ? std::isalnum(int(c)) != 0 : !is_whitespace(c); }

/// The rest of `text` from its first word that `written` lacks, taken in order; else nothing. Only
/// words count, as a template may space or escape what lies between them.
std::string_view unwritten_part(std::string_view text, std::string_view written) {
  while (true) {
    text = strip_start(text, std::not_fn(is_in_word));
    const std::string_view word =
        text.substr(0, text.size() - strip_start(text, is_in_word).size());
    const std::size_t place = written.find(word);
    if (word.empty() || place == written.npos) return text;
    written.remove_prefix(place + word.size());
    text.remove_prefix(word.size());
  }
}

/// Templates cut answers at tags such as "</think>", and some write no calls or only the first.
void require_whole(const Json& message, const Conversation::Turn& turn) {
  const std::size_t lead = std::min(turn.prompt.size(), kQuotedBytes);
  const std::string with_lead = turn.prompt.substr(turn.prompt.size() - lead) + turn.answer;
  for (const char* key : {"reasoning_content", "content"}) {
    if (!message.contains(key)) continue;
    const std::string_view text = reply::trim(text_of(message, key));
    // A prompt may end with the answer's opening tag.
    const std::string_view lost =
        unwritten_part(text, text.starts_with('<') ? with_lead : turn.answer);
    HEDDLE_REQUIRE(lost.empty(),
                   "the chat template leaves out a part of an answer's '{}', from {}, so it cannot "
                   "be learned; remove it, or give a raw prompt and completion",
                   key, io::quote(lost.substr(0, kQuotedBytes)));
  }
  std::string names;
  for (const Json& call : message.value("tool_calls", Json::array()))
    names += text_of(call["function"], "name") + " ";
  const std::string_view lost = unwritten_part(names, turn.answer);
  HEDDLE_REQUIRE(lost.empty(),
                 "the chat template leaves out the call of {}, so it cannot be learned",
                 io::quote(lost.substr(0, lost.find(' '))));
}

}  // namespace

const std::string& required_text(const Json& object, const char* key) {
  const std::string& text = text_of(object, key);
  HEDDLE_REQUIRE(!reply::trim(text).empty(), "'{}' is empty", key);
  return text;
}

Conversation::Conversation(const Json& row, const ChatTemplate& chat,
                           const std::optional<std::string>& system)
    : chat_(chat), variables_(read_variables(row)) {
  const Json tools = read_tool_list(row);
  const auto format = reply::Format::detect(chat.source(!tools.empty()));
  if (find_member(row, "messages")) {
    add_messages(messages_, row, "messages", nullptr, format);
  } else {
    add_messages(messages_, row, "prompt", "user", format);
    add_messages(messages_, row, "completion", "assistant", format);
  }
  const auto is_learned = [](const Json& message) { return message.value("weight", false); };
  HEDDLE_REQUIRE(std::ranges::any_of(messages_, is_learned),
                 "nothing is supervised, as there is no assistant's message to learn");
  HEDDLE_REQUIRE(!is_learned(messages_[0]),
                 "the first message answers nothing; put a user's first");

  const bool has_own = find_member(row, "system") && !text_of(row, "system").empty();
  if ((has_own || system) && messages_[0]["role"] != "system") {
    messages_.insert(
        messages_.begin(),
        Json{{"role", "system"}, {"content", has_own ? text_of(row, "system") : *system}});
  }
  if (!format.knows_tools) messages_ = reply::spell_out_tools(std::move(messages_), tools);
  if (format.knows_tools && !tools.empty()) variables_["tools"] = tools;
  for (std::size_t place = 0; place < messages_.size(); ++place) {
    if (is_learned(messages_[place])) answers_.push_back(place);
    messages_[place].erase("weight");
  }
}

Json Conversation::range(std::size_t first, std::size_t end) const {
  const Json::array_t& all = messages_.get_ref<const Json::array_t&>();
  return Json::array_t(all.data() + first, all.data() + end);
}

std::string Conversation::render_messages(Json messages, bool prompts) const {
  Json context = variables_;
  context["messages"] = std::move(messages);
  context["add_generation_prompt"] = prompts;
  return chat_.render_json(context.dump());
}

/// A template may escape or trim a text, so it is changed to see whether the template reads it.
void Conversation::require_written(std::size_t place, const char* key,
                                   const std::string& whole) const {
  const Json& message = messages_[place];
  if (!message.contains(key) || reply::trim(text_of(message, key)).empty()) return;
  Json changed = range(0, place + 1);
  changed[place][key] = text_of(message, key) + ".";
  HEDDLE_REQUIRE(render_messages(std::move(changed), false) != whole,
                 "the chat template leaves out the '{}' of an answer{}, so it cannot be learned; "
                 "remove it{}",
                 key, message.contains("tool_calls") ? " that calls tools" : "",
                 message.contains("tool_calls") ? "" : ", or write it into 'content'");
}

Conversation::Turn Conversation::render(std::size_t place) const {
  const std::string whole = render_messages(range(0, place + 1), false);
  require_written(place, "reasoning_content", whole);
  if (messages_[place].contains("tool_calls")) require_written(place, "content", whole);
  Turn turn = split(place, whole);
  require_whole(messages_[place], turn);
  return turn;
}

Conversation::Turn Conversation::split(std::size_t place, const std::string& whole) const {
  const std::string prompt = render_messages(range(0, place), true);
  if (whole.starts_with(prompt)) return {prompt, whole.substr(prompt.size())};

  // Mistral's templates write the system message only in a prompt, so it hides where that ends.
  if (messages_[0]["role"] == "system" && place > 1) {
    const std::string bare = render_messages(range(1, place), true);
    if (whole.starts_with(bare)) return {prompt, whole.substr(bare.size())};
  }
  HEDDLE_REQUIRE(
      messages_[place - 1]["role"] != "assistant",
      "the chat template cannot prompt for an answer that follows another; join the two");
  const auto [own, other] = std::ranges::mismatch(prompt, whole);
  fail(
      "the chat template prompts with {} where it writes an answer with {}, so the answer cannot "
      "be told; set its switches, such as enable_thinking, in 'chat_template_kwargs', or give a "
      "raw prompt and completion",
      io::quote(prompt.substr(own - prompt.begin(), kQuotedBytes)),
      io::quote(whole.substr(other - whole.begin(), kQuotedBytes)));
}

}  // namespace heddle::llm::tuning
