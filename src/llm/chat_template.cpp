#include <heddle/llm/chat_template.h>

#include <filesystem>

#include "base/files.h"
#include "io/json.h"
#include "llm/jinja/context.h"
#include "llm/jinja/interpreter.h"
#include "llm/unicode.h"

namespace heddle::llm {
namespace {

namespace fs = std::filesystem;
using io::Json;
using jinja::Dict;
using jinja::Value;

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
std::string default_template(const Json& setting) {
  if (!setting.is_array()) return setting.get<std::string>();
  for (const Json& entry : setting) {
    if (io::member(entry, "name") == "default")
      return io::member(entry, "template").get<std::string>();
  }
  fail("none of the chat templates is named 'default'");
}

}  // namespace

struct ChatTemplate::Parsed {
  jinja::Node root;
  Dict special_tokens;
};

std::string render_chat_template(std::string_view source, std::string_view context_json) {
  return io::reading("chat template", [&] {
    const Dict context = io::reading(
        "the context", [&] { return Dict(jinja::value_from_json(context_json).dict()); });
    return jinja::render(jinja::parse(source), context);
  });
}

ChatTemplate::ChatTemplate(std::shared_ptr<const Parsed> parsed) : parsed_(std::move(parsed)) {}

std::optional<ChatTemplate> ChatTemplate::from_folder(const std::string& folder) {
  if (!is_present(folder)) fail<IoError>("chat template: there is no folder {}", folder);
  const fs::path config_path = fs::path(folder) / "tokenizer_config.json";
  const fs::path template_path = fs::path(folder) / "chat_template.jinja";
  const Json config = read_if_present(config_path);
  const Json* setting = io::find_member(config, "chat_template");
  const bool has_file = is_present(template_path);
  if (!has_file && setting == nullptr) return std::nullopt;

  auto parsed = std::make_shared<Parsed>();
  parsed->root = io::reading(has_file ? template_path : config_path, [&] {
    return jinja::parse(has_file ? read_file(template_path) : default_template(*setting));
  });
  // As in transformers, the older file wins only beside a configuration of its own age.
  const Json older = read_if_present(fs::path(folder) / "special_tokens_map.json");
  const bool is_recent = config.contains("added_tokens_decoder");
  add_special_tokens(config, parsed->special_tokens);
  if (!is_recent) add_special_tokens(older, parsed->special_tokens);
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
    Dict context = parsed_->special_tokens;
    context.set("messages", Value(std::move(conversation)));
    context.set("tools", Value());
    context.set("documents", Value());
    context.set("add_generation_prompt", Value(add_generation_prompt));
    return jinja::render(parsed_->root, context);
  });
}

}  // namespace heddle::llm
