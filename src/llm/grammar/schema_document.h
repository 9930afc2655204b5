// A JSON schema, checked, and what its keywords ask of a value.
#pragma once

#include <nlohmann/json.hpp>
#include <set>

#include "llm/grammar/json_syntax.h"
#include "llm/grammar/numbers.h"

namespace heddle::llm::grammar {

/// Its properties keep their order.
using Schema = nlohmann::ordered_json;

/// The schemas that one value must all fit. An array among them is the list of an `anyOf` or a
/// `oneOf` from which a branch has been chosen.
using Conjunction = std::vector<const Schema*>;

/// A bit for each kind of value. A number is an integer or a fraction.
enum TypeBits : unsigned {
  kNull = 1,
  kBoolean = 2,
  kInteger = 4,
  kFraction = 8,
  kString = 16,
  kArray = 32,
  kObject = 64,
  kAnyType = 127
};

unsigned type_of(const Schema& value);

/// Null where there is no such keyword.
const Schema* keyword(const Schema& schema, const std::string& name);

/// All that a conjunction asks, but for its branches and of the values inside the value.
struct Demands {
  unsigned types = kAnyType;
  /// From `enum` and `const`.
  std::optional<std::vector<const Schema*>> values;
  std::vector<NumberBound> bounds;
  CountRange length;
  std::set<std::string> patterns;
  CountRange items;
};

class SchemaDocument {
 public:
  /// Throws `ValueError`, or `UnsupportedError` naming a keyword.
  explicit SchemaDocument(std::string_view text);

  const Schema& root() const { return root_; }

  /// Adds the schema, and those that its `$ref` and `allOf` lead to.
  void conjoin(Conjunction& all, const Schema& schema);
  Demands demands_of(const Conjunction& all);

  /// Throws `ValueError` once compiling has taken too long, as a few combinations of branches can.
  void spend(std::size_t steps);

 private:
  const Schema& resolve(const Schema& reference);
  void check(const Schema& schema, int depth, std::vector<const Schema*>& inner);
  void restrict_values(Demands& demands, const std::vector<const Schema*>& values);

  Schema root_;
  std::map<const Schema*, const Schema*> targets_;
  /// The longest chain of references and branches from each schema.
  std::map<const Schema*, int> heights_;
  std::size_t steps_ = 0;
};

}  // namespace heddle::llm::grammar
