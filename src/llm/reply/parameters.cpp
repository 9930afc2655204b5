#include "llm/reply/parameters.h"

namespace heddle::llm::reply {
namespace {

using io::find_member;
using io::OrderedJson;

/// Each takes a search through the definitions. Past this many, any type is allowed.
constexpr int kMaxReferences = 16;

const OrderedJson* resolve(const OrderedJson& reference, const OrderedJson& root) {
  try {
    const auto& text = reference.get_ref<const std::string&>();
    return text.starts_with('#') ? &root.at(OrderedJson::json_pointer(text.substr(1))) : nullptr;
  } catch (const OrderedJson::exception&) {
    return nullptr;
  }
}

const OrderedJson* alternatives_of(const OrderedJson& schema) {
  for (const char* key : {"anyOf", "oneOf", "allOf"}) {
    const OrderedJson* list = find_member(schema, key);
    if (list != nullptr && list->is_array()) return list;
  }
  return nullptr;
}

}  // namespace

ParameterType::ParameterType(const OrderedJson& schema, const OrderedJson& root) {
  const auto add_value = [&](const OrderedJson& value) {
    names.insert(value.type_name());
    if (values) values->push_back(&value);
  };
  const auto add_name = [&](const OrderedJson& name) {
    static const OrderedJson null;
    if (name == "null") return add_value(null);
    if (name.is_string()) names.insert(name == "integer" ? "number" : name.get<std::string>());
    values.reset();
  };
  std::set<const OrderedJson*> seen;
  int references = 0;
  for (std::vector<const OrderedJson*> pending{&schema}; !pending.empty();) {
    const OrderedJson& part = *pending.back();
    pending.pop_back();
    if (!seen.insert(&part).second) continue;
    for (const char* key : {"minLength", "maxLength", "pattern", "format"})
      limits_strings |= part.contains(key);
    const OrderedJson* listed = find_member(part, "enum");
    const OrderedJson* type = find_member(part, "type");
    const OrderedJson* reference = find_member(part, "$ref");
    if (reference != nullptr && ++references > kMaxReferences) reference = nullptr;
    if (part.contains("const")) {
      add_value(part.at("const"));
    } else if (listed != nullptr && listed->is_array()) {
      for (const OrderedJson& value : *listed) add_value(value);
    } else if (type != nullptr) {
      for (const OrderedJson& name : *type) add_name(name);  // A lone name is a list of itself.
    } else if (const OrderedJson* target = reference ? resolve(*reference, root) : nullptr) {
      pending.push_back(target);
    } else if (const OrderedJson* alternatives = alternatives_of(part)) {
      for (const OrderedJson& alternative : *alternatives) pending.push_back(&alternative);
    } else {
      any = true;
      values.reset();
    }
  }
}

std::string parameter_json(std::string_view text, const ParameterType& type) {
  std::string_view json = trim(text);
  // A template prints these as Python does, so the model may.
  if (json == "True") json = "true";
  if (json == "False") json = "false";
  if (json == "None") json = "null";
  if (type.any || type.names.size() > type.names.count("string")) {
    try {
      const OrderedJson value = io::parse_ordered_json(json);
      const bool fits =
          type.any || type.names.contains(value.type_name()) || !type.allows_strings();
      if (fits && !value.is_string()) return std::string(json);
    } catch (const ValueError&) {
      return json_string(text);
    }
  }
  return json_string(text);
}

std::string json_string(std::string_view text) {
  return OrderedJson(text).dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

}  // namespace heddle::llm::reply
