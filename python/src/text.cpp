// Tokenizers, chat templates and grammars.
#include <heddle/llm/chat_template.h>
#include <heddle/llm/grammar.h>
#include <heddle/llm/tokenizer.h>

#include "bindings.h"

namespace heddle::python {
namespace {

template <llm::Tokenizer (*open)(const std::string&)>
llm::Tokenizer open_tokenizer(nb::handle path) {
  const std::string name = to_path(path);
  return without_gil([&] { return open(name); });
}

void bind_tokenizer(nb::module_& module) {
  using llm::StreamDecoder;
  using llm::Tokenizer;
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def_static("from_file", open_tokenizer<Tokenizer::from_file>, "path"_a,
                  "Reads a tokenizer.json, or the tokenizer in a GGUF file.")
      .def_static("from_model", open_tokenizer<Tokenizer::from_model>, "model"_a,
                  "The tokenizer of a hub name, a model's folder or a GGUF file.")
      .def("encode", &Tokenizer::encode, "text"_a, "add_special_tokens"_a = true, ReleaseGil())
      .def("decode", &Tokenizer::decode, "ids"_a, "skip_special_tokens"_a = true, ReleaseGil())
      .def("token_to_id", &Tokenizer::token_to_id, "token"_a)
      .def("id_to_token", &Tokenizer::id_to_token, "id"_a)
      .def(
          "token_bytes",
          [](const Tokenizer& self, std::int32_t id) {
            const std::string bytes = self.token_bytes(id);
            return nb::bytes(bytes.data(), bytes.size());
          },
          "id"_a, "What the token adds in the middle of a text.")
      .def("is_special", &Tokenizer::is_special, "id"_a)
      .def_prop_ro("vocabulary_size", &Tokenizer::vocabulary_size);
  nb::class_<StreamDecoder>(module, "StreamDecoder",
                            "Decodes one token at a time, going on from the ids in context.")
      .def(nb::init<Tokenizer, bool, const std::vector<std::int32_t>&>(), "tokenizer"_a,
           "skip_special_tokens"_a = true, "context"_a = std::vector<std::int32_t>())
      .def("push", &StreamDecoder::push, "id"_a, "The text that the token completes.")
      .def("finish", &StreamDecoder::finish, "Ends the text, and gives what was held back.");
}

void bind_grammar(nb::module_& module) {
  using llm::Grammar;
  nb::class_<Grammar>(module, "Grammar", "A set of texts to which an answer can be held.")
      .def_static("json_object", Grammar::json_object, "Any JSON object.")
      .def_static("json_schema", Grammar::json_schema, "schema"_a, ReleaseGil(),
                  "JSON that fits a schema, which is a dict or its JSON text.")
      .def_static(
          "json_schema",
          [](const nb::typed<nb::dict, nb::str, nb::any>& schema) {
            const auto text =
                nb::cast<std::string>(nb::module_::import_("json").attr("dumps")(schema));
            return without_gil([&] { return Grammar::json_schema(text); });
          },
          "schema"_a)
      .def_static("literal", Grammar::literal, "text"_a, "Exactly that text.")
      .def_static("until", Grammar::until, "marker"_a, "Any text, up to and with the first marker.")
      .def_static("sequence", Grammar::sequence, "parts"_a)
      .def_static("one_of", Grammar::one_of, "choices"_a)
      .def_static("without", Grammar::without, "marker"_a,
                  "Any text that does not hold the marker.")
      .def_static("repeated", Grammar::repeated, "item"_a, "separator"_a, "One item or more.");
}

}  // namespace

void bind_text(nb::module_& module) {
  bind_tokenizer(module);
  bind_grammar(module);
  module.def("render_chat_template", llm::render_chat_template, "source"_a, "context_json"_a,
             ReleaseGil());
}

}  // namespace heddle::python
