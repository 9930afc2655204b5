#include "libs/dnn/compressed/lists.h"

#include "base/math.h"

namespace heddle::dnn::compressed {

using namespace kernel;

void bind_keys(libs::Arguments& arguments, const Keys& keys) {
  const Reach& reach = keys.reach;
  arguments.in("positions", keys.positions).in("valid", keys.valid).in("local", keys.local);
  arguments.in("entries", keys.entries).in("entries_valid", keys.entries_valid);
  arguments.in("firsts", keys.firsts).in("page_table", keys.page_table).in("chosen", keys.chosen);
  arguments.in("sequences", keys.sequences).in("offsets", keys.offsets).in("states", keys.states);
  arguments.in("ring", keys.ring).in("ring_valid", keys.ring_valid);
  arguments.count("most", reach.most).count("slots", keys.slots()).count("window", reach.window);
  arguments.count("entry_rows", keys.entries.defined() ? keys.entries.size(0) : 0);
  if (reach.ratio > 0) arguments.count("ratio", reach.ratio);
  arguments.flag("any_order", keys.chosen.defined() && !reach.is_selection);
  if (keys.page_table.defined())
    arguments.choice("page_positions", reach.page_positions).choice("page_ratio", reach.ratio);
}

Token::Token(const libs::Inputs& inputs, const Value& row)
    : inputs_(inputs),
      row_(cast(row, DType::i32)),
      position_(inputs.array("positions").load({row})) {}

Value Token::earlier() const {
  return inputs_.has("offsets") ? row_ - inputs_.array("offsets").load({sequence()}) : position_;
}

Value Token::ring_row(const Value& position) const {
  const Value window = inputs_.scalar("window");
  return inputs_.array("states").load({sequence()}) * window + position % window;
}

Value Token::entry_row(const Value& entry, const Value& when) const {
  if (!inputs_.has("page_table")) return inputs_.array("firsts").load({row_}) + entry;
  const int positions = inputs_.choice("page_positions");
  const int ratio = inputs_.choice("page_ratio");
  const Value end = entry * ratio + (ratio - 1);
  const Value page =
      inputs_.array("page_table").load({sequence(), end / positions}, 1, {.when = when});
  return page * static_cast<int>(ceil_div(positions, ratio)) + end % positions / ratio;
}

Value Token::admits(std::string_view flags, const Value& row, const Value& when) const {
  return inputs_.has(flags) ? inputs_.array(flags).load({row}, 1, {.when = when}) : when;
}

KeyList::KeyList(const libs::Inputs& inputs, const Value& query, int size)
    : inputs_(inputs),
      size_(size),
      token_(inputs, query),
      looks_(token_.admits("valid", query, token_.position() >= 0)) {
  if (inputs.has("entries")) {
    const Value slots = inputs.scalar("slots");
    add("entries", inputs.has("any_order") ? slots : min(slots, seen_entries()));
  }
  if (!inputs.has("local")) return;
  const Value back = min(token_.position(), inputs.scalar("window") - 1);
  const Value local = min(back, token_.earlier());
  add("local", local + 1);
  if (inputs.has("ring")) add("ring", back - local);
}

void KeyList::add(std::string_view name, const Value& count) {
  const Value begin = tables_.empty() ? constant(DType::i32, 0) : tables_.back().end;
  const Value own = select(looks_, count, 0);
  tables_.push_back({name, own, begin, begin + (own + (size_ - 1)) / size_});
}

Value KeyList::seen_entries() const {
  const Value most = inputs_.scalar("most");
  return inputs_.has("ratio") ? min(most, (token_.position() + 1) / inputs_.scalar("ratio")) : most;
}

Value KeyList::filled(const Value& step) const {
  Variable left = 0;
  for (const Table& table : tables_)
    left = select(step >= table.begin, table.count - (step - table.begin) * size_, left);
  return min(left, size_);
}

Value KeyList::find(const Table& table, const Value& slot) const {
  const Value listed = (slot >= 0) & (slot < table.count);
  const auto unless_hidden = [&](std::string_view flags, const Value& row, const Value& when) {
    return select(token_.admits(flags, row, when), row, -1);
  };
  if (table.name == "local") return unless_hidden("valid", token_.row() - slot, listed);
  if (table.name == "ring") {
    const Value position = token_.position() - token_.earlier() - 1 - slot;
    return unless_hidden("ring_valid", token_.ring_row(max(position, 0)), listed);
  }
  const Value entry = inputs_.has("chosen")
                          ? inputs_.array("chosen").load({token_.row(), slot}, 1, {.when = listed})
                          : slot;
  const Value seen = listed & (entry >= 0) & (entry < seen_entries());
  return unless_hidden("entries_valid", token_.entry_row(entry, seen), seen);
}

Value KeyList::row(const Value& step, const Value& slot) const {
  Variable found = -1;
  for (const Table& table : tables_)
    found = max(found, find(table, (step - table.begin) * size_ + slot));
  return found;
}

void KeyList::with_table(const Value& step,
                         const std::function<void(const libs::Array&)>& use) const {
  if (tables_.size() == 1) return use(inputs_.array(tables_[0].name));
  for (const Table& table : tables_)
    if_((step >= table.begin) & (step < table.end), [&] { use(inputs_.array(table.name)); });
}

Value KeyList::gradient_start(const Value& step) const {
  return select(step < tables_[0].end, 0, inputs_.scalar("entry_rows"));
}

}  // namespace heddle::dnn::compressed
