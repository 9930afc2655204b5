#include "llm/reply/spelled_tools.h"

namespace heddle::llm::reply {
namespace {

void append_text(io::OrderedJson& message, const std::string& text) {
  io::OrderedJson& content = message["content"];
  const bool follows_text = content.is_string() && !content.get_ref<const std::string&>().empty();
  append_content(content, (follows_text ? "\n" : "") + text);
}

}  // namespace

void append_content(io::OrderedJson& content, const io::OrderedJson& more) {
  if (content.is_string() && more.is_string()) {
    content.get_ref<std::string&>() += more.get_ref<const std::string&>();
    return;
  }
  const auto text_part = [](const io::OrderedJson& text) {
    return io::OrderedJson{{"type", "text"}, {"text", text}};
  };
  if (content.is_string()) content = io::OrderedJson::array({text_part(content)});
  if (more.is_string()) return content.push_back(text_part(more));
  content.insert(content.end(), more.begin(), more.end());
}

io::OrderedJson spell_out_tools(io::OrderedJson messages, const io::OrderedJson& tools) {
  if (!tools.empty()) {
    if (messages[0]["role"] != "system")
      messages.insert(messages.begin(), io::OrderedJson{{"role", "system"}, {"content", ""}});
    std::string text = "These functions are yours to call:\n<tools>\n";
    for (const io::OrderedJson& tool : tools) text += tool["function"].dump() + "\n";
    append_text(messages[0], text + "</tools>\nTo call one, write:\n<tool_call>\n" +
                                 R"({"name": NAME, "arguments": OBJECT})" + "\n</tool_call>");
  }
  io::OrderedJson spelled = io::OrderedJson::array();
  bool follows_result = false;
  for (io::OrderedJson& message : messages) {
    for (const io::OrderedJson& call : message["tool_calls"])
      append_text(message, "<tool_call>\n" + call["function"].dump() + "\n</tool_call>");
    message.erase("tool_calls");
    const bool is_result = message["role"] == "tool";
    if (is_result) {
      HEDDLE_REQUIRE(message["content"].is_string(), "a tool's result must be text for this model");
      if (!follows_result) spelled.push_back({{"role", "user"}, {"content", ""}});
      append_text(spelled.back(), fmt::format("<tool_response>\n{}\n</tool_response>",
                                              message["content"].get<std::string>()));
    } else {
      spelled.push_back(std::move(message));
    }
    follows_result = is_result;
  }
  return spelled;
}

}  // namespace heddle::llm::reply
