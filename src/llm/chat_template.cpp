#include <heddle/io.h>
#include <heddle/llm/chat_template.h>

#include <filesystem>

#include "base/files.h"
#include "io/json.h"
#include "io/shards.h"
#include "llm/jinja/context.h"
#include "llm/jinja/interpreter.h"
#include "llm/tokenizer/gguf.h"
#include "llm/unicode.h"

namespace heddle::llm {
namespace {

namespace fs = std::filesystem;
using io::Json;
using jinja::Dict;
using jinja::Value;

}  // namespace

struct ParsedTemplate {
  /// `origin` names the file in errors.
  ParsedTemplate(std::string text, const std::string& origin)
      : source(std::move(text)), root(io::reading(origin, [&] { return jinja::parse(source); })) {}

  std::string source;
  jinja::Node root;
};

struct ModelTemplates {
  const ParsedTemplate& choose(bool with_tools) const {
    return with_tools && tool_use ? *tool_use : *ordinary;
  }

  std::string render(const Dict& variables) const {
    Dict context = special_tokens;
    context.set("tools", Value());
    context.set("documents", Value());
    context.set("add_generation_prompt", Value(true));
    for (const auto& [name, value] : variables.entries()) context.set(name, value);
    std::string text =
        jinja::render(choose(!context.find("tools")->is(jinja::Type::none)).root, context);
    if (!text.starts_with(opening)) text.insert(0, opening);
    return text;
  }

  std::optional<ParsedTemplate> ordinary;
  std::optional<ParsedTemplate> tool_use;
  Dict special_tokens;
  /// A GGUF file's template may leave its BOS token to the tokenizer.
  std::string opening;
};

namespace {

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

Json read_if_present(const fs::path& path) {
  return is_present(path) ? io::read_json_object(path) : Json::object();
}

/// A token such as "bos_token" is a string, or an object whose content is one.
void add_special_tokens(const Json& settings, Dict& variables) {
  for (const auto& item : settings.items()) {
    const Json* text =
        item.value().is_object() ? io::find_member(item.value(), "content") : &item.value();
    if (item.key().ends_with("_token") && text != nullptr && text->is_string()) {
      variables.set(item.key(), Value(text->get<std::string>()));
    }
  }
}

/// The setting is one template, or a list of named ones.
std::optional<std::string> named_template(const Json& setting, std::string_view name) {
  if (!setting.is_array())
    return name == "default" ? std::optional(setting.get<std::string>()) : std::nullopt;
  for (const Json& entry : setting) {
    if (io::member(entry, "name").get<std::string>() == name)
      return io::member(entry, "template").get<std::string>();
  }
  HEDDLE_REQUIRE(name != "default", "none of the chat templates is named 'default'");
  return std::nullopt;
}

void read_template_setting(const Json& settings, const fs::path& path, ModelTemplates& templates) {
  const Json* setting = io::find_member(settings, "chat_template");
  if (setting == nullptr || templates.ordinary) return;
  const auto text = [&](std::string_view name) {
    return io::reading(path, [&] { return named_template(*setting, name); });
  };
  templates.ordinary.emplace(*text("default"), path);
  if (auto source = text("tool_use")) templates.tool_use.emplace(std::move(*source), path);
}

void read_folder_templates(const fs::path& folder, ModelTemplates& templates) {
  if (const fs::path path = folder / "chat_template.jinja"; is_present(path))
    templates.ordinary.emplace(read_file(path), path);
  if (const fs::path path = folder / io::kToolTemplateFile; is_present(path))
    templates.tool_use.emplace(read_file(path), path);
  const fs::path processor_path = folder / "chat_template.json";
  read_template_setting(read_if_present(processor_path), processor_path, templates);
  const fs::path config_path = folder / "tokenizer_config.json";
  const Json config = read_if_present(config_path);
  read_template_setting(config, config_path, templates);

  add_special_tokens(config, templates.special_tokens);
  // As in transformers, the older file wins only beside a configuration of its own age.
  if (config.contains("added_tokens_decoder")) return;
  add_special_tokens(read_if_present(folder / "special_tokens_map.json"), templates.special_tokens);
}

void read_gguf_templates(const std::string& path, ModelTemplates& templates) {
  const auto checkpoint = io::Checkpoint::open(path);
  const auto& metadata = checkpoint.metadata();
  const auto source = metadata.find("tokenizer.chat_template");
  if (source == metadata.end()) return;
  templates.ordinary.emplace(source->second, path);
  if (const auto other = metadata.find("tokenizer.chat_template.tool_use"); other != metadata.end())
    templates.tool_use.emplace(other->second, path);

  io::reading(path, [&] {
    const auto read = [&](const std::string& key) {
      return metadata.contains(key) ? io::parse_json(metadata.at(key), key) : Json();
    };
    const Json tokens = read("tokenizer.ggml.tokens");
    for (const auto& [variable, role] : {std::pair{"bos_token", "bos"},
                                         {"eos_token", "eos"},
                                         {"unk_token", "unknown"},
                                         {"pad_token", "padding"}}) {
      const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
      const Json id = read(key);
      // Some converters write -1, signed or not, for a token that the model lacks.
      if (id.is_null() || id == -1 || id == UINT32_MAX) continue;
      HEDDLE_REQUIRE(id.is_number_unsigned() && tokens.is_array() && id < tokens.size(),
                     "{} is not the id of a token", key);
      const auto token = tokens[id.get<std::size_t>()].get<std::string>();
      templates.special_tokens.set(variable, Value(token));
      if (role == std::string_view("bos") && gguf_adds_bos(metadata)) templates.opening = token;
    }
  });
}

Dict read_context(std::string_view json) {
  return io::reading("the context", [&] { return Dict(jinja::value_from_json(json).dict()); });
}

}  // namespace

struct ChatTemplate::Parsed : ModelTemplates {};

std::string render_chat_template(std::string_view source, std::string_view context_json) {
  return io::reading("chat template", [&] {
    const Dict context = read_context(context_json);
    return jinja::render(jinja::parse(source), context);
  });
}

ChatTemplate::ChatTemplate(std::shared_ptr<const Parsed> parsed) : parsed_(std::move(parsed)) {}

std::optional<ChatTemplate> ChatTemplate::from_model(const std::string& model) {
  auto parsed = std::make_shared<Parsed>();
  if (std::error_code ignored; fs::is_regular_file(model, ignored)) {
    read_gguf_templates(model, *parsed);
  } else {
    // A folder need not hold the rest of a model.
    read_folder_templates(is_present(model) ? model : io::resolve_model(model), *parsed);
  }
  if (!parsed->ordinary) return std::nullopt;
  return ChatTemplate(std::move(parsed));
}

std::string ChatTemplate::render(const std::vector<Message>& messages,
                                 bool add_generation_prompt) const {
  return io::reading("chat template", [&] {
    jinja::Items conversation;
    for (const Message& message : messages) {
      require_utf8(message.role, "a role");
      require_utf8(message.content, "a message");
      Dict entry;
      entry.set("role", Value(message.role));
      entry.set("content", Value(message.content));
      conversation.emplace_back(std::move(entry));
    }
    Dict variables;
    variables.set("messages", Value(std::move(conversation)));
    variables.set("add_generation_prompt", Value(add_generation_prompt));
    return parsed_->render(variables);
  });
}

std::string ChatTemplate::render_json(std::string_view context_json) const {
  return io::reading("chat template", [&] { return parsed_->render(read_context(context_json)); });
}

const std::string& ChatTemplate::source(bool with_tools) const {
  return parsed_->choose(with_tools).source;
}

}  // namespace heddle::llm
