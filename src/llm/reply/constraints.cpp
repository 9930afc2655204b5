#include "llm/reply/constraints.h"

#include <algorithm>

#include "io/quote.h"
#include "llm/reply/parameters.h"

namespace heddle::llm::reply {
namespace {

using io::OrderedJson;

/// Each XML parameter with a reference takes a copy of its tool's definitions.
constexpr std::size_t kMaxSchemaBytes = 2 << 20;
constexpr std::size_t kMaxXmlParameters = 256;

template <class... Texts>
Grammar spelled(const Texts&... texts) {
  std::string joined;
  ((joined += texts), ...);
  return Grammar::literal(joined);
}

Grammar maybe(const Grammar& part) { return Grammar::one_of({part, spelled("")}); }

class CallGrammar {
 public:
  explicit CallGrammar(const Format& format) : format_(format) {}

  /// What follows the first opening marker.
  Grammar calls(const Constraints& constraints) {
    std::vector<Grammar> choices;
    choices.reserve(constraints.tools.size());
    for (const Callable& tool : constraints.tools)
      choices.push_back(io::reading(io::quote(tool.name), [&] { return call(tool); }));
    Grammar one = Grammar::one_of(choices);
    const auto series = [&](std::string_view between) {
      return constraints.single_call ? one : Grammar::repeated(one, between);
    };
    switch (format_.calls) {
      case CallFormat::llama:  // Its templates take only one call.
        return one;
      case CallFormat::mistral_array:
        return Grammar::sequence({maybe(spelled(" ")), spelled("["), series(", "), spelled("]")});
      case CallFormat::mistral_named:
        return series(kMistralCalls);
      default:
        return Grammar::sequence({spelled("\n"),
                                  series(fmt::format("\n{}\n{}\n", kCallClose, kCallOpen)),
                                  spelled("\n", kCallClose)});
    }
  }

 private:
  /// Without the markers around it.
  Grammar call(const Callable& tool) {
    if (format_.calls == CallFormat::xml) return xml_call(tool);
    const Grammar arguments = json_arguments(tool);
    if (format_.calls == CallFormat::mistral_named) {
      // The parser gives each call a new id, so the model's own does not matter.
      const std::string id =
          format_.writes_call_ids ? std::string(kMistralId) + format_.call_id(0) : "";
      return Grammar::sequence({spelled(tool.name, id, kMistralArguments), arguments});
    }
    const char* key = format_.calls == CallFormat::llama ? "parameters" : "arguments";
    return Grammar::sequence({spelled(R"({"name": )", json_string(tool.name), ", \"", key, "\": "),
                              arguments, spelled("}")});
  }

  Grammar json_arguments(const Callable& tool) {
    if (tool.parameters == nullptr) return spelled("{}");
    OrderedJson schema = *tool.parameters;
    schema["type"] = "object";
    return from_schema(schema, tool).value_or(Grammar::json_object());
  }

  Grammar xml_call(const Callable& tool) {
    std::vector<Grammar> parts{spelled(kFunctionOpen, tool.name, ">\n")};
    const OrderedJson* properties =
        tool.parameters != nullptr ? io::find_member(*tool.parameters, "properties") : nullptr;
    if (properties != nullptr && properties->is_object()) {
      HEDDLE_REQUIRE(properties->size() <= kMaxXmlParameters, "it has more than {} parameters",
                     kMaxXmlParameters);
      std::set<std::string> required;
      for (const OrderedJson& name : tool.parameters->value("required", OrderedJson::array()))
        required.insert(name.get<std::string>());
      for (const auto& [key, schema] : properties->get_ref<const OrderedJson::object_t&>()) {
        HEDDLE_REQUIRE(key.find('>') == key.npos, "this model cannot write the parameter {}",
                       io::quote(key));
        const Grammar parameter = Grammar::sequence(
            {spelled(kParameterOpen, key, ">\n"), xml_value(schema, tool), spelled("\n")});
        parts.push_back(required.contains(key) ? parameter : maybe(parameter));
      }
    }
    parts.push_back(spelled(kFunctionClose));
    return Grammar::sequence(parts);
  }

  /// With the tag that closes it.
  Grammar xml_value(const OrderedJson& schema, const Callable& tool) {
    const ParameterType type(schema, *tool.parameters);
    std::optional<Grammar> value;
    if (!type.allows_strings()) {
      value = from_schema(with_definitions(schema, *tool.parameters), tool);
    } else if (type.values) {
      std::vector<Grammar> choices;
      for (const OrderedJson* one : *type.values) {
        const std::string json = counted(*one);
        choices.push_back(spelled(one->is_string() ? one->get<std::string>() : json));
      }
      value = Grammar::one_of(choices);
    } else if (tool.is_strict && type.limits_strings) {
      fail<UnsupportedError>(
          "this model writes strings bare, so a strict tool cannot limit their "
          "length, pattern or format");
    }
    if (!value) return Grammar::until(kParameterClose);
    return Grammar::sequence({*value, spelled("\n", kParameterClose)});
  }

  static OrderedJson with_definitions(OrderedJson schema, const OrderedJson& root) {
    if (schema.dump().find("\"$ref\"") == std::string::npos) return schema;
    for (const char* key : {"$defs", "definitions"}) {
      if (const OrderedJson* definitions = io::find_member(root, key)) schema[key] = *definitions;
    }
    return schema;
  }

  std::string counted(const OrderedJson& schema) {
    std::string text = schema.dump();
    schema_bytes_ += text.size();
    HEDDLE_REQUIRE(schema_bytes_ <= kMaxSchemaBytes, "the schemas take more than {} bytes",
                   kMaxSchemaBytes);
    return text;
  }

  /// Nothing where it cannot be enforced, and need not be.
  std::optional<Grammar> from_schema(const OrderedJson& schema, const Callable& tool) {
    try {
      return Grammar::json_schema(counted(schema));
    } catch (const UnsupportedError&) {
      if (tool.is_strict) throw;
      return std::nullopt;
    }
  }

  const Format& format_;
  std::size_t schema_bytes_ = 0;
};

Grammar after_reasoning(Reasoning reasoning, const Grammar& answer) {
  if (reasoning == Reasoning::none) return answer;
  Grammar rest = Grammar::sequence({Grammar::until(kThinkClose), spelled("\n\n"), answer});
  if (reasoning == Reasoning::open) return rest;
  return Grammar::one_of({Grammar::sequence({spelled(kThinkOpen), rest}), answer});
}

}  // namespace

std::optional<Grammar> answer_grammar(const Format& format, const Constraints& constraints) {
  // Free text costs a mask at each step, so only a strict tool is worth that.
  const bool is_free = !constraints.must_call && !constraints.content;
  if (is_free && std::ranges::none_of(constraints.tools, &Callable::is_strict)) return std::nullopt;
  std::vector<Grammar> choices;
  if (!constraints.tools.empty()) {
    Grammar opening = is_free ? Grammar::until(format.opener()) : spelled(format.opener());
    if (format.calls == CallFormat::llama) opening = maybe(opening);
    choices.push_back(Grammar::sequence({opening, CallGrammar(format).calls(constraints)}));
  }
  if (is_free) {
    choices.push_back(Grammar::without(format.opener()));
  } else if (!constraints.must_call) {
    choices.push_back(*constraints.content);
  }
  return after_reasoning(format.reasoning, Grammar::one_of(choices));
}

}  // namespace heddle::llm::reply
