#include "llm/grammar/schema_document.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "io/json.h"
#include "io/quote.h"
#include "llm/grammar/pattern.h"

namespace heddle::llm::grammar {
namespace {

constexpr std::size_t kMaxSchemaBytes = 1 << 20;
/// An object that keeps its order finds a key by searching.
constexpr std::size_t kMaxSchemaMembers = 2000;
constexpr int kMaxReferenceDepth = 128;
constexpr std::size_t kMaxSchemaSteps = 20'000'000;

enum class Form {
  annotation,
  schema,
  schemas,
  named_schemas,
  branches,
  count,
  number,
  text,
  other
};

Form form_of(const std::string& name) {
  static const std::map<std::string_view, Form> kForms = [] {
    std::map<std::string_view, Form> forms;
    const auto add = [&](Form form, std::initializer_list<std::string_view> names) {
      for (const std::string_view known : names) forms[known] = form;
    };
    add(Form::annotation,
        {"$comment", "$defs", "$id", "$schema", "contentEncoding", "contentMediaType", "default",
         "definitions", "deprecated", "description", "discriminator", "example", "examples",
         "readOnly", "title", "writeOnly"});
    add(Form::schema, {"additionalProperties", "items"});
    add(Form::schemas, {"prefixItems"});
    add(Form::named_schemas, {"properties"});
    add(Form::branches, {"allOf", "anyOf", "oneOf"});
    add(Form::count, {"maxItems", "maxLength", "minItems", "minLength"});
    add(Form::number, {"exclusiveMaximum", "exclusiveMinimum", "maximum", "minimum"});
    add(Form::text, {"$ref", "format", "pattern"});
    add(Form::other, {"const", "enum", "required", "type"});
    return forms;
  }();
  if (const auto found = kForms.find(name); found != kForms.end()) return found->second;
  if (name.starts_with("x-")) return Form::annotation;
  fail<UnsupportedError>("the keyword {} is not supported", io::quote(name));
}

/// What the keyword's value must be, if it is not.
const char* unmet_form(const std::string& name, const Schema& value) {
  const auto unless = [](bool holds, const char* what) { return holds ? nullptr : what; };
  switch (form_of(name)) {
    case Form::schema:
      return unless(value.is_object() || value.is_boolean(), "a schema");
    case Form::schemas:
    case Form::branches:
      return unless(value.is_array() && !value.empty() && value.size() <= kMaxSchemaMembers,
                    "a list of 1 to 2000 schemas");
    case Form::named_schemas:
      return unless(value.is_object(), "an object");
    case Form::count:
      return unless(type_of(value) == kInteger && value.get<double>() >= 0, "a count");
    case Form::number:
      return unless(value.is_number(), "a number");
    case Form::text:
      return unless(value.is_string(), "a string");
    default:
      if (name == "enum") return unless(value.is_array(), "a list");
      if (name != "required") return nullptr;
      return unless(value.is_array() && value.size() <= kMaxSchemaMembers &&
                        std::all_of(value.begin(), value.end(), std::mem_fn(&Schema::is_string)),
                    "a list of up to 2000 names");
  }
}

unsigned named_types(const Schema& type) {
  static const std::map<std::string, unsigned> kTypes{
      {"array", kArray},  {"boolean", kBoolean}, {"integer", kInteger},
      {"null", kNull},    {"object", kObject},   {"number", kInteger | kFraction},
      {"string", kString}};
  unsigned types = 0;
  for (const Schema& name : type.is_array() ? type : Schema::array({type})) {
    const auto found = name.is_string() ? kTypes.find(name.get<std::string>()) : kTypes.end();
    HEDDLE_REQUIRE(found != kTypes.end(), "{} is not a 'type'", io::quote(name.dump()));
    types |= found->second;
  }
  return types;
}

void check_widths(const io::Json& json) {
  HEDDLE_REQUIRE(!json.is_object() || json.size() <= kMaxSchemaMembers,
                 "an object in the schema has more than {} members", kMaxSchemaMembers);
  if (!json.is_structured()) return;
  for (const io::Json& inner : json) check_widths(inner);
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = text[i];
    const char* digits = text.data() + i + 1;
    if (byte == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

void narrow_count(CountRange& range, const Schema* least, const Schema* most) {
  const auto count = [](const Schema* value) {
    return static_cast<std::int32_t>(std::min<double>(value->get<double>(), kUnbounded));
  };
  if (least != nullptr) range.least = std::max(range.least, count(least));
  if (most != nullptr) range.most = std::min(range.most, count(most));
}

}  // namespace

unsigned type_of(const Schema& value) {
  if (value.is_number()) {
    return std::trunc(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  }
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_string() ? kString : value.is_null() ? kNull : kBoolean;
}

const Schema* keyword(const Schema& schema, const std::string& name) {
  const auto found = schema.find(name);
  return found == schema.end() ? nullptr : &*found;
}

SchemaDocument::SchemaDocument(std::string_view text) {
  HEDDLE_REQUIRE(text.size() <= kMaxSchemaBytes, "the schema has {} bytes, and the limit is {}",
                 text.size(), kMaxSchemaBytes);
  check_widths(io::parse_json(text, "the schema"));
  root_ = Schema::parse(text);
  for (std::vector<const Schema*> unchecked{&root_}; !unchecked.empty();) {
    const Schema* schema = unchecked.back();
    unchecked.pop_back();
    check(*schema, 0, unchecked);
  }
}

void SchemaDocument::spend(std::size_t steps) {
  steps_ += steps;
  HEDDLE_REQUIRE(steps_ <= kMaxSchemaSteps, "the schema is too complex; combine fewer branches");
}

const Schema& SchemaDocument::resolve(const Schema& reference) {
  const Schema*& target = targets_[&reference];
  if (target != nullptr) return *target;
  const auto& text = reference.get_ref<const std::string&>();
  if (text != "#" && !text.starts_with("#/")) {
    fail<UnsupportedError>("the '$ref' {} is not supported; it must start with '#/'",
                           io::quote(text));
  }
  const Schema::json_pointer pointer(percent_decoded(text.substr(1)));
  HEDDLE_REQUIRE(root_.contains(pointer), "the '$ref' {} leads nowhere", io::quote(text));
  target = &root_.at(pointer);
  return *target;
}

// This recurses through the schemas for the same value, and leaves those for its parts in `inner`.
void SchemaDocument::check(const Schema& schema, int depth, std::vector<const Schema*>& inner) {
  const auto known = heights_.find(&schema);
  HEDDLE_REQUIRE(depth + (known != heights_.end() ? known->second : 0) <= kMaxReferenceDepth,
                 "a '$ref' leads back to itself, or through more than {} schemas",
                 kMaxReferenceDepth);
  if (known != heights_.end() || schema.is_boolean()) return;
  HEDDLE_REQUIRE(schema.is_object(), "a schema is an object or a boolean, not {}",
                 io::quote(schema.dump()));
  int height = 0;
  const auto follow = [&](const Schema& next) {
    check(next, depth + 1, inner);
    height = std::max(height, 1 + heights_[&next]);
  };
  for (auto item = schema.begin(); item != schema.end(); ++item) {
    const std::string& name = item.key();
    if (name == "uniqueItems" && *item == false) continue;
    if (name == "propertyNames" && *item == Schema{{"type", "string"}}) continue;
    if (name == "$id" && &schema != &root_) {
      fail<UnsupportedError>("the keyword '$id' is supported only at the top");
    }
    const char* unmet = unmet_form(name, *item);
    HEDDLE_REQUIRE(unmet == nullptr, "'{}' must be {}, not {}", name, unmet,
                   io::quote(item->dump()));
    const Form form = form_of(name);
    if (name == "$ref") follow(resolve(*item));
    if (form == Form::branches) std::for_each(item->begin(), item->end(), follow);
    if (form == Form::schema) inner.push_back(&*item);
    if (form == Form::schemas || form == Form::named_schemas) {
      for (const Schema& part : *item) inner.push_back(&part);
    }
  }
  heights_[&schema] = height;
}

void SchemaDocument::conjoin(Conjunction& all, const Schema& schema) {
  spend(10 * schema.size() + all.size() + 1);
  if (schema == true || std::ranges::find(all, &schema) != all.end()) return;
  // One that only refers to others is left out, so that all references to a schema share its nodes.
  bool has_own_demands = schema.is_boolean();
  for (auto item = schema.begin(); item != schema.end() && !has_own_demands; ++item) {
    const std::string& name = item.key();
    has_own_demands = name != "$ref" && name != "allOf" && name != "uniqueItems" &&
                      name != "propertyNames" && form_of(name) != Form::annotation;
  }
  if (has_own_demands) all.push_back(&schema);
  if (const Schema* reference = keyword(schema, "$ref")) conjoin(all, resolve(*reference));
  if (const Schema* parts = keyword(schema, "allOf")) {
    for (const Schema& part : *parts) conjoin(all, part);
  }
}

void SchemaDocument::restrict_values(Demands& demands, const std::vector<const Schema*>& values) {
  spend(values.size() * (1 + (demands.values ? demands.values->size() : 0)));
  if (!demands.values) {
    demands.values = values;
    return;
  }
  std::erase_if(*demands.values, [&](const Schema* kept) {
    return std::ranges::none_of(values, [&](const Schema* value) { return *value == *kept; });
  });
}

Demands SchemaDocument::demands_of(const Conjunction& all) {
  Demands demands;
  for (const Schema* schema : all) {
    if (schema->is_boolean()) demands.types = 0;
    if (!schema->is_object()) continue;
    spend(20 * schema->size());
    const auto find = [&](const char* name) { return keyword(*schema, name); };
    if (const Schema* type = find("type")) {
      spend(type->size());
      demands.types &= named_types(*type);
    }
    if (const Schema* value = find("const")) restrict_values(demands, {value});
    if (const Schema* list = find("enum")) {
      std::vector<const Schema*> values;
      for (const Schema& value : *list) values.push_back(&value);
      restrict_values(demands, values);
    }
    for (const std::string_view name :
         {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) {
      if (const Schema* bound = keyword(*schema, std::string(name))) {
        demands.bounds.push_back({bound->dump(), name.ends_with("aximum"), name.starts_with("ex")});
      }
    }
    narrow_count(demands.length, find("minLength"), find("maxLength"));
    narrow_count(demands.items, find("minItems"), find("maxItems"));
    if (const Schema* pattern = find("pattern"))
      demands.patterns.insert(pattern->get<std::string>());
  }
  // A format says nothing of other types, and "int64" and the like are common on those.
  for (const Schema* schema : all) {
    const Schema* format = keyword(*schema, "format");
    if (format == nullptr || (demands.types & kString) == 0) continue;
    spend(1000);
    demands.patterns.insert(format_pattern(format->get<std::string>()));
  }
  return demands;
}

}  // namespace heddle::llm::grammar
