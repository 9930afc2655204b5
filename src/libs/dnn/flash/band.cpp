// Which columns each row sees: the causal mask, the window, and the bounds of packed sequences.
#include <algorithm>

#include "libs/dnn/flash/pass.h"
#include "libs/pack.h"

namespace heddle::dnn::flash {

using namespace kernel;

namespace {

// Longer than any sequence, and with one still within i32.
constexpr std::int64_t kUnbounded = std::int64_t{1} << 29;

/// A thread finds one row's sequence, and checks one pair of offsets.
void trace_table(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const Value index = cast(global_index(), DType::i32);
  const Value sequences = inputs.scalar("sequences");
  const libs::Array own = inputs.array("row_offsets");
  const libs::Array other = inputs.array("column_offsets");
  const Value rows = inputs.scalar("rows");
  const Value columns = inputs.scalar("columns");
  if_(index <= sequences, [&] {
    for (const auto& [offsets, length] : {std::pair{own, rows}, {other, columns}}) {
      const Value least = offsets.load({index - 1}, 1, {.when = index > 0});
      const Value most = select(index > 0, length, 0);
      const Value given = offsets.load({index});
      assert_((given >= least) & (given <= most),
              "attention: offset {} of the packed sequences is {}, and must be from {} to {}",
              index, given, least, most);
    }
  });
  return_if(index >= rows);
  // The last sequence that starts at or before the row. What follows the last offset is one more.
  Variable low = 0;
  Variable high = sequences;
  while_([&] { return low < high; },
         [&] {
           const Value middle = (low + high + 1) / 2;
           const Value reached = own.load({middle}) <= index;
           low = select(reached, middle, low);
           high = select(reached, high, middle - 1);
         });
  const Value next = min(low + 1, sequences);
  const Value first = clamp(other.load({low}), 0, columns);
  const Value last = clamp(other.load({next}), first, columns);
  const Value partner = inputs.has("lower_right") ? last - clamp(own.load({next}), 0, rows) + index
                                                  : first + index - clamp(own.load({low}), 0, rows);
  inputs.array("table").store({index, 0}, clamp(partner + inputs.scalar("below"), first, last));
  inputs.array("table").store({index, 1}, clamp(partner + inputs.scalar("above"), first, last));
}

}  // namespace

Band make_band(const Stream& stream, const AttentionOptions& attention, std::int64_t queries,
               std::int64_t keys, bool rows_are_keys) {
  static libs::Family<> family("attention_band", trace_table);
  const std::int64_t before = std::min(attention.window.value_or(kUnbounded), kUnbounded) - 1;
  const std::int64_t after = attention.causal ? 0 : before;
  const std::int64_t below = rows_are_keys ? -after : -before;
  const std::int64_t above = (rows_are_keys ? before : after) + 1;
  const std::int64_t rows = rows_are_keys ? keys : queries;
  const std::int64_t columns = rows_are_keys ? queries : keys;
  if (!attention.query_offsets.defined()) {
    const std::int64_t shift = attention.lower_right ? columns - rows : 0;
    return {below + shift, above + shift};
  }
  const View& by_query = attention.query_offsets;
  const View& by_key = attention.key_offsets.defined() ? attention.key_offsets : by_query;
  const View table = libs::scratch(stream, DType::i32, {rows, 2});
  libs::Arguments arguments;
  arguments.out("table", table).flag("lower_right", attention.lower_right);
  arguments.in("row_offsets", rows_are_keys ? by_key : by_query);
  arguments.in("column_offsets", rows_are_keys ? by_query : by_key);
  arguments.scalar("sequences", DType::i32, by_query.size(0) - 1);
  arguments.scalar("rows", DType::i32, rows).scalar("columns", DType::i32, columns);
  arguments.scalar("below", DType::i32, below).scalar("above", DType::i32, above);
  family.launch(stream, {}, {.block = 128, .resident_blocks = 1},
                {.threads = std::max(rows, by_query.size(0))}, arguments);
  return {.table = table};
}

}  // namespace heddle::dnn::flash
