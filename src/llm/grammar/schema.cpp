#include "llm/grammar/schema.h"

#include <algorithm>
#include <deque>

#include "base/fail.h"
#include "llm/grammar/pattern.h"
#include "llm/grammar/schema_document.h"
#include "llm/unicode.h"

namespace heddle::llm::grammar {
namespace {

bool is_within(const Schema& number, const NumberBound& bound) {
  const Schema limit = Schema::parse(bound.number);
  if (number == limit) return !bound.is_exclusive;
  return (number < limit) == bound.is_upper;
}

/// The names that the objects under `list` declare, or that the lists hold, each once.
std::vector<std::string> listed_names(const Conjunction& all,
                                      std::initializer_list<const char*> lists) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const char* list_name : lists) {
    for (const Schema* schema : all) {
      const Schema* list = keyword(*schema, list_name);
      if (list == nullptr) continue;
      for (auto item = list->begin(); item != list->end(); ++item) {
        const std::string name = list->is_object() ? item.key() : item->get<std::string>();
        if (seen.insert(name).second) names.push_back(name);
      }
    }
  }
  return names;
}

bool any_has(const Conjunction& all, const char* name) {
  return std::ranges::any_of(all,
                             [&](const Schema* one) { return keyword(*one, name) != nullptr; });
}

class SchemaCompiler {
 public:
  SchemaCompiler(Builder& builder, std::string_view text)
      : builder_(builder), json_(builder), document_(text) {}

  NodeId compile() {
    const NodeId root = value(with({}, document_.root()));
    // A list and not recursion, as references make a schema as deep as it is long.
    while (!pending_.empty()) {
      const auto& [all, node] = *pending_.back();
      pending_.pop_back();
      builder_.extend(node, define(all));
    }
    return root;
  }

 private:
  Conjunction with(Conjunction all, const Schema& schema) {
    document_.conjoin(all, schema);
    return all;
  }

  NodeId value(const Conjunction& all) {
    document_.spend(100 + all.size());
    const auto [place, is_new] = nodes_.try_emplace(all);
    if (is_new) {
      place->second = builder_.reserve();
      pending_.push_back(&*place);
    }
    return place->second;
  }

  NodeId define(const Conjunction& all) {
    for (const Schema* schema : all) {
      for (const bool only_one : {false, true}) {
        const Schema* list = keyword(*schema, only_one ? "oneOf" : "anyOf");
        if (list != nullptr && std::ranges::find(all, list) == all.end()) {
          return branches(all, *list, only_one);
        }
      }
    }
    const Demands demands = document_.demands_of(all);
    if (demands.values) return listed_value(all, demands);
    std::vector<NodeId> choices;
    const auto allows = [&](unsigned type) { return (demands.types & type) != 0; };
    if (allows(kNull)) choices.push_back(builder_.text("null"));
    if (allows(kBoolean)) choices.push_back(builder_.texts({"true", "false"}));
    if (allows(kInteger)) {
      document_.spend(demands.bounds.empty() ? 0 : 10'000);
      choices.push_back(add_number(builder_, !allows(kFraction), demands.bounds));
    }
    if (allows(kString)) choices.push_back(string(demands));
    if (allows(kArray)) choices.push_back(array(all, demands.items));
    if (allows(kObject)) choices.push_back(object(all));
    return builder_.choice(choices);
  }

  NodeId branches(Conjunction all, const Schema& list, bool only_one) {
    all.push_back(&list);
    std::vector<Conjunction> cases;
    for (const Schema& branch : list) cases.push_back(with(all, branch));
    if (only_one) keep_apart(cases);
    std::vector<NodeId> choices;
    choices.reserve(cases.size());
    for (const Conjunction& one : cases) choices.push_back(value(one));
    return builder_.choice(choices);
  }

  /// Whether each lists its values, and no two share one.
  bool have_distinct_values(const std::vector<Conjunction>& cases) {
    std::set<Schema> seen;
    return std::ranges::all_of(cases, [&](const Conjunction& one) {
      const auto values = document_.demands_of(one).values;
      return values && std::ranges::all_of(*values, [&](const Schema* listed) {
               return listed->is_primitive() && seen.insert(*listed).second;
             });
    });
  }

  /// Makes sure that a value of one case fits no other: by its type, by listed values, or by a
  /// property that tags an object, which then must be written.
  void keep_apart(std::vector<Conjunction>& cases) {
    unsigned seen = 0;
    unsigned shared = 0;
    std::vector<Conjunction> objects;
    for (const Conjunction& one : cases) {
      const unsigned types = document_.demands_of(one).types;
      shared |= seen & types;
      seen |= types;
      if ((types & kObject) != 0) objects.push_back(one);
    }
    if (shared == 0 || have_distinct_values(cases)) return;
    if (shared == kObject) {
      for (const std::string& name : listed_names(objects[0], {"properties"})) {
        std::vector<Conjunction> tags;
        tags.reserve(objects.size());
        for (const Conjunction& one : objects) tags.push_back(property(one, name));
        if (!have_distinct_values(tags)) continue;
        made_.emplace_back()["required"].push_back(name);
        for (Conjunction& one : cases) one.push_back(&made_.back());
        return;
      }
    }
    fail<UnsupportedError>(
        "'oneOf' is supported only where types, constants or a constant property tell its branches "
        "apart; use 'anyOf'");
  }

  NodeId listed_value(const Conjunction& all, const Demands& demands) {
    std::vector<std::string> texts;
    for (const Schema* listed : *demands.values) {
      const unsigned type = type_of(*listed) & demands.types;
      const auto refuse = [&](unsigned of_type, std::initializer_list<const char*> names) {
        for (const char* name : names) {
          if (type != of_type || !any_has(all, name)) continue;
          fail<UnsupportedError>("'{}' is not supported together with 'enum' or 'const'", name);
        }
      };
      refuse(kString, {"pattern", "format"});
      refuse(kArray, {"items", "prefixItems", "minItems", "maxItems"});
      refuse(kObject, {"properties", "required", "additionalProperties"});
      bool fits = type != 0;
      if (type == kString) {
        const auto length = std::ssize(to_characters(listed->get_ref<const std::string&>()));
        fits = length >= demands.length.least && length <= demands.length.most;
      }
      for (const NumberBound& bound : demands.bounds) {
        fits = fits && (!listed->is_number() || is_within(*listed, bound));
      }
      std::string text = listed->dump();
      document_.spend(10 * (text.size() + all.size()));
      if (fits) texts.push_back(std::move(text));
    }
    return builder_.texts(std::move(texts));
  }

  NodeId string(const Demands& demands) {
    if (demands.patterns.empty()) return json_.string(demands.length);
    const std::string& pattern = *demands.patterns.begin();
    const auto [known, is_new] = patterns_.try_emplace(pattern);
    document_.spend(pattern.size() * (is_new ? 200 : 1));
    if (is_new) known->second = add_pattern(builder_, json_, pattern);
    const CountRange own = known->second.length;
    const bool may_break_length =
        own.least < demands.length.least || own.most > demands.length.most;
    if (demands.patterns.size() > 1 || may_break_length) {
      fail<UnsupportedError>(
          "a 'pattern' or a 'format' is not supported together with another, or with a 'minLength' "
          "or 'maxLength' that it could break; put the length in the pattern");
    }
    return json_.quoted(known->second.node);
  }

  /// What is asked of the item at `index`.
  Conjunction item(const Conjunction& all, std::size_t index) {
    Conjunction inner;
    for (const Schema* schema : all) {
      const Schema* first = keyword(*schema, "prefixItems");
      const Schema* own =
          first != nullptr && index < first->size() ? &(*first)[index] : keyword(*schema, "items");
      if (own != nullptr) document_.conjoin(inner, *own);
    }
    return inner;
  }

  NodeId array(const Conjunction& all, CountRange count) {
    std::vector<NodeId> first;
    for (const Schema* schema : all) {
      const Schema* listed = keyword(*schema, "prefixItems");
      while (listed != nullptr && first.size() < listed->size()) {
        first.push_back(value(item(all, first.size())));
      }
    }
    return json_.array(first, value(item(all, first.size())), count);
  }

  /// What is asked of the property `name`, or else of those that no schema names.
  Conjunction property(const Conjunction& all, const std::optional<std::string>& name) {
    Conjunction inner;
    for (const Schema* schema : all) {
      const Schema* declared = name ? keyword(*schema, "properties") : nullptr;
      document_.spend(1 + (declared != nullptr ? declared->size() / 4 : 0));
      const Schema* own = declared != nullptr ? keyword(*declared, *name) : nullptr;
      if (own == nullptr) own = keyword(*schema, "additionalProperties");
      if (own != nullptr) document_.conjoin(inner, *own);
    }
    return inner;
  }

  NodeId object(const Conjunction& all) {
    std::vector<std::string> required = listed_names(all, {"required"});
    std::ranges::sort(required);
    std::vector<Property> properties;
    for (const std::string& name : listed_names(all, {"properties", "required"})) {
      document_.spend(50 * name.size());
      properties.push_back(
          {name, value(property(all, name)), std::ranges::binary_search(required, name)});
    }
    // Whoever lists the properties does not want a model to invent more, unless they say so.
    const Conjunction other = property(all, std::nullopt);
    const bool is_open = any_has(all, "additionalProperties") || !any_has(all, "properties");
    if (!is_open || document_.demands_of(other).types == 0) return json_.object(properties, {});
    return json_.object(properties, value(other));
  }

  Builder& builder_;
  JsonSyntax json_;
  SchemaDocument document_;
  std::map<Conjunction, NodeId> nodes_;
  std::vector<const std::pair<const Conjunction, NodeId>*> pending_;
  std::map<std::string, Pattern> patterns_;
  std::deque<Schema> made_;
};

}  // namespace

NodeId add_schema(Builder& builder, std::string_view schema_json) {
  return SchemaCompiler(builder, schema_json).compile();
}

}  // namespace heddle::llm::grammar
