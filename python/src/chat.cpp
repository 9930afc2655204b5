// Chat templates, and the parser of what a chat model answers.
#include <heddle/llm/chat_template.h>
#include <heddle/llm/reply.h>

#include "bindings.h"

namespace heddle::python {

void bind_chat(nb::module_& module) {
  using llm::ChatTemplate;
  using llm::Reply;
  using llm::ReplyParser;
  using llm::ToolCall;
  nb::class_<ChatTemplate>(module, "ChatTemplate")
      .def_static(
          "from_model",
          [](nb::handle model) {
            const std::string name = to_path(model);
            return without_gil([&] { return ChatTemplate::from_model(name); });
          },
          "model"_a)
      .def("render_json", &ChatTemplate::render_json, "context_json"_a, ReleaseGil())
      .def("source", &ChatTemplate::source, "with_tools"_a);
  nb::class_<ToolCall>(module, "ToolCall")
      .def_ro("id", &ToolCall::id)
      .def_ro("name", &ToolCall::name)
      .def_ro("arguments", &ToolCall::arguments, "A JSON object, as text.")
      .def("__repr__", [](const ToolCall& self) {
        return nb::str("ToolCall(id={!r}, name={!r}, arguments={!r})")
            .format(self.id, self.name, self.arguments);
      });
  nb::class_<Reply>(module, "Reply", "An answer, or a piece of one. Pieces can be added up.")
      .def(nb::init<>())
      .def_ro("reasoning", &Reply::reasoning)
      .def_ro("content", &Reply::content)
      .def_prop_ro("tool_calls", [](const Reply& self) { return self.tool_calls; })
      .def(
          "__add__", [](Reply self, const Reply& more) { return Reply(std::move(self += more)); },
          nb::is_operator())
      .def(
          "__iadd__", [](Reply& self, const Reply& more) -> Reply& { return self += more; },
          nb::is_operator(), nb::rv_policy::none)
      .def("__repr__", [](const Reply& self) {
        return nb::str("Reply(reasoning={!r}, content={!r}, tool_calls={!r})")
            .format(self.reasoning, self.content, nb::cast(self.tool_calls, nb::rv_policy::copy));
      });
  nb::class_<ReplyParser>(module, "ReplyParser")
      .def(nb::init<std::string_view, std::string_view, std::string_view>(), "template_source"_a,
           "prompt"_a, "tools_json"_a)
      .def("push", &ReplyParser::push, "text"_a,
           "What the text settles. What may yet be a marker or a call is held back.")
      .def("finish", &ReplyParser::finish, "Ends the answer, and gives what was held back.");
}

}  // namespace heddle::python
