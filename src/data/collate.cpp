#include <heddle/data/collate.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "data/access.h"
#include "data/stacking.h"
#include "data/values.h"
#include "io/quote.h"

namespace heddle::data {
namespace {

/// How a value joins others. Where a column's differ, the last of these is what it expects.
enum class Joining : std::uint8_t { listed, numbers, tensors, records };

bool is_empty_list(const Value& value) {
  return value.kind() == Kind::list && value.list().empty();
}

Joining joining_of(const Value& value) {
  if (value.kind() == Kind::record) return Joining::records;
  if (value.kind() == Kind::tensor) return Joining::tensors;
  return holds_only_numbers(value) && !is_empty_list(value) ? Joining::numbers : Joining::listed;
}

std::string_view describe_joining(const Value& value) {
  if (value.kind() != Kind::list || is_empty_list(value)) return describe(value);
  return holds_only_numbers(value) ? "a list of numbers" : "a list of more than numbers";
}

class Collator {
 public:
  explicit Collator(const Padding& padding) : padding_(padding) {}

  Value join(const Column& column) {
    const Joining joining = agreed_joining(column);
    if (joining == Joining::records) return join_records(column);
    if (joining != Joining::listed) {
      if (padding_.fields.contains(column.name)) padded_.insert(column.name);
      return stack_column(column, padding_);
    }
    Value::List items;
    for (const Value* value : column.values) items.push_back(*value);
    return items;
  }

  /// A misspelt name would leave its field with another filling.
  void require_names_used() const {
    for (const auto& [name, filling] : padding_.fields) {
      HEDDLE_REQUIRE(padded_.contains(name),
                     "collate: the padding names {}, but the samples have no such field of numbers",
                     io::quote(name));
    }
  }

 private:
  Joining agreed_joining(const Column& column) const {
    std::vector<Joining> joinings;
    joinings.reserve(column.values.size());
    for (const Value* value : column.values) joinings.push_back(joining_of(*value));
    const std::size_t model = std::ranges::max_element(joinings) - joinings.begin();
    const auto is_empty = [](const Value* value) { return is_empty_list(*value); };
    if (padding_.fields.contains(column.name) && std::ranges::all_of(column.values, is_empty))
      return Joining::numbers;
    for (std::size_t i = 0; i < joinings.size(); ++i) {
      if (joinings[i] == joinings[model]) continue;
      if (joinings[model] == Joining::numbers && is_empty(column.values[i])) continue;
      column.refuse(i, fmt::format("is {}", describe_joining(*column.values[i])), model,
                    describe_joining(*column.values[model]),
                    "mend it with map, or drop the sample with filter");
    }
    return joinings[model];
  }

  Value join_records(const Column& column) {
    const Value::Fields& first = column.values[0]->fields();
    const auto refuse = [&](std::size_t place) {
      column.refuse(place, "has the fields " + list_names(names_of(column.values[place]->fields())),
                    0, list_names(names_of(first)), "give them the same ones with map");
    };
    for (std::size_t i = 0; i < column.values.size(); ++i) {
      if (column.values[i]->fields().size() != first.size()) refuse(i);
    }
    // Only for the records whose fields come in another order.
    std::map<std::size_t, std::map<std::string_view, const Value*>> by_name;
    const auto look_up = [&](std::size_t place, const std::string& name) {
      auto& known = by_name[place];
      if (known.empty()) {
        for (const auto& [own, value] : column.values[place]->fields()) known.emplace(own, &value);
      }
      return known[name];
    };
    Value::Fields joined;
    for (std::size_t f = 0; f < first.size(); ++f) {
      const std::string& name = first[f].first;
      Column inner{column.name.empty() ? name : column.name + "." + name};
      for (std::size_t i = 0; i < column.values.size(); ++i) {
        const Value::Fields& fields = column.values[i]->fields();
        const Value* found = fields[f].first == name ? &fields[f].second : look_up(i, name);
        if (found == nullptr) refuse(i);
        inner.values.push_back(found);
      }
      joined.emplace_back(name, join(inner));
    }
    return Access::bound(std::move(joined), Access::binding(*column.values[0]));
  }

  const Padding& padding_;
  std::set<std::string> padded_;
};

}  // namespace

Batch default_collate(const std::vector<Sample>& samples, const Padding& padding) {
  HEDDLE_REQUIRE(!samples.empty(), "collate: there are no samples");
  require_sound(padding);
  Column all;
  for (const Sample& sample : samples) all.values.push_back(&sample);
  Collator collator(padding);
  Batch batch = collator.join(all);
  collator.require_names_used();
  return batch;
}

}  // namespace heddle::data
