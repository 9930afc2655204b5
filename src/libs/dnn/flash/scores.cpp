// What every schedule knows of a pass.
#include <algorithm>

#include "base/fail.h"
#include "base/math.h"
#include "libs/dnn/flash/pass.h"

namespace heddle::dnn::flash {

using namespace kernel;

std::int64_t Scores::bind(libs::Arguments& arguments, const Target& target, const Pass& pass,
                          int tile_rows) {
  const bool by_keys = pass.role == Role::keys;
  const std::int64_t heads = pass.x.size(1);
  const std::int64_t group = by_keys ? pass.y.size(1) / heads : heads / pass.y.size(1);
  const std::int64_t tiles = ceil_div(pass.rows(), tile_rows);
  const std::int64_t matrices = pass.x.size(0) * heads;
  HEDDLE_REQUIRE(matrices <= (std::int64_t{1} << 30) / tiles,
                 "attention: a shape of {} has more than 2^30 tiles", to_string(pass.x.shape()));
  // The columns of the heads in progress fit in the cache.
  const std::int64_t column_bytes =
      pass.columns() * (pass.head_size() + pass.value_size()) * size_of(pass.y.dtype());
  const std::int64_t fitting = std::max<std::int64_t>(1, target.l2_bytes / column_bytes);
  const std::int64_t most = by_keys ? ceil_div(fitting, group) : fitting * group;
  // But the longest tasks of the last section must not outlast all its others.
  constexpr int kLeastRounds = 4;
  const std::int64_t filled = matrices * tiles / (kLeastRounds * target.processors);
  const std::int64_t section =
      ceil_div(matrices, std::clamp<std::int64_t>(filled, 1, ceil_div(matrices, most)));

  const auto number = [&](std::string_view name, std::int64_t value) {
    arguments.scalar(name, DType::i32, value);
  };
  number("rows", pass.rows());
  number("columns", pass.columns());
  number("heads", heads);
  number("group", group);
  number("row_tiles", tiles);
  number("tasks", matrices * tiles);
  number("matrices", matrices);
  number("section", section);
  number("head_size", pass.head_size());
  number("value_size", pass.value_size());
  if (pass.band.table.defined()) {
    arguments.in("band", pass.band.table);
  } else {
    number("below", pass.band.below);
    number("above", pass.band.above);
  }
  arguments.flag("by_keys", by_keys).flag("forward", pass.role == Role::forward);
  arguments.flag("huge", pass.has_huge_scores()).scalar("scale", DType::f32, pass.scale);
  arguments.out("out", pass.out).out("out2", pass.out2).in("sinks", pass.sinks);
  if (pass.out.defined()) number("out_size", pass.out.size(3));
  if (pass.out2.defined()) number("out2_size", pass.out2.size(3));
  const auto is_even = [](const View& view) { return !view.defined() || view.size(3) % 2 == 0; };
  arguments.flag("even_sizes", is_even(pass.out) && is_even(pass.out2));
  if (pass.role == Role::forward) {
    arguments.out("log_totals", pass.statistics);
  } else {
    arguments.in("statistics", pass.statistics);
  }
  if (const View& mask = pass.mask; mask.defined()) {
    const bool flags = mask.dtype() == DType::boolean;
    arguments.in(
        "mask",
        flags ? View(mask.buffer().reinterpret(DType::u8), mask.shape(), mask.strides()) : mask);
    arguments.flag("even_columns", pass.columns() % 2 == 0);
  }
  return matrices * tiles;
}

Role Scores::role() const {
  return inputs_.has("forward")   ? Role::forward
         : inputs_.has("by_keys") ? Role::keys
                                  : Role::queries;
}

Task Scores::task(const Value& index) const {
  const Value tiles = inputs_.scalar("row_tiles");
  const Value section = inputs_.scalar("section");
  const Value first = index / (section * tiles) * section;
  const Value within = index - first * tiles;
  const Value width = min(section, inputs_.scalar("matrices") - first);
  const Value tile = within / width;
  const Value matrix = first + within - tile * width;
  const Value batch = matrix / inputs_.scalar("heads");
  // With a causal mask, late queries and early keys have the most to do.
  const Value place = inputs_.has("order")   ? inputs_.array("order").load({tile})
                      : role() == Role::keys ? tile
                                             : tiles - 1 - tile;
  return {batch, matrix - batch * inputs_.scalar("heads"), place * tile_rows_};
}

Value Scores::heads_met() const {
  return role() == Role::keys ? inputs_.scalar("group") : Value(1);
}

Value Scores::column_head(const Task& task, const Value& met) const {
  const Value group = inputs_.scalar("group");
  return role() == Role::keys ? task.head * group + met : task.head / group;
}

Value Scores::query_head(const Task& task, const Value& met) const {
  return role() == Role::keys ? column_head(task, met) : task.head;
}

Span Scores::seen_by(const Value& row) const {
  const Value exists = row < rows();
  if (inputs_.has("band")) {
    const libs::Array band = inputs_.array("band");
    return {band.load({row, 0}, 1, {.when = exists}), band.load({row, 1}, 1, {.when = exists})};
  }
  return {max(row + inputs_.scalar("below"), 0),
          select(exists, min(row + inputs_.scalar("above"), columns()), 0)};
}

Span Scores::seen_by(const Task& task, int step) const {
  const Value begin = seen_by(task.first_row).begin;
  const Value end = seen_by(min(task.first_row + tile_rows_, rows()) - 1).end;
  return {begin / step * step, end};
}

Span Scores::seen_by_all(const Value& first_row) const {
  const Span last = seen_by(first_row + (libs::kWarpRows - 1));
  return {last.begin, min(seen_by(first_row).end, last.end)};
}

Exponent Scores::exponent() const {
  if (inputs_.has("huge")) return {Value(kLog2E), true};
  return {inputs_.scalar("scale") * kLog2E};
}

Value Scores::masked(const Value& score, const Value& mask) const {
  return is_floating(mask.dtype()) ? score + cast(mask, DType::f32)
                                   : select(mask != 0, score, -kInfinity);
}

void Scores::adjust(const Registers& products, const Task& task, const Value& met,
                    const Value& first_row, const Value& first_column,
                    const Span& seen_by_all) const {
  for (int i = 0; i < products.size() && inputs_.has("huge"); ++i)
    products.set(i, products.get(i) * inputs_.scalar("scale"));
  for (int i = 0; i < products.size() && inputs_.has("mask"); i += 2) {
    const libs::Array mask =
        inputs_.array("mask").select(std::vector{task.batch, query_head(task, met)});
    const Value row = min(first_row + libs::fragment_row(i), rows() - 1);
    const Value own = first_column + Accumulator::column(0);
    const Value offset =
        inputs_.has("even_columns") ? Value(i / 4 * 8) : iota(DType::i32, 2) + i / 4 * 8;
    const Value given = mask.load({row, cast(own, DType::i64) + i / 4 * 8}, 2,
                                  {.when = offset < columns() - own, .aligned = true});
    libs::set_vector(products, i, masked(libs::get_vector(products, i, 2), given));
  }
  mask_unseen(products, first_column, seen_by_all,
              [&](int row) { return seen_by(first_row + libs::fragment_row(2 * row)); });
}

Value Scores::score(const Value& scaled, const Task& task, const Value& met, const Value& row,
                    const Value& column, const Span& seen) const {
  const Value inside = (column >= seen.begin) & (column < seen.end);
  if (!inputs_.has("mask")) return select(inside, scaled, -kInfinity);
  const Value mask = inputs_.array("mask").load({task.batch, query_head(task, met), row, column}, 1,
                                                {.when = inside});
  return select(inside, masked(scaled, mask), -kInfinity);
}

Value Scores::weight(const Value& score, const Value& offset) const {
  return fast::exp2(inputs_.has("huge") ? (score - offset) * kLog2E : fma(score, kLog2E, -offset));
}

Value Scores::statistic(int kind, const Task& task, const Value& met, const Value& query) const {
  const Value queries = role() == Role::keys ? columns() : rows();
  return inputs_.array("statistics")
      .load({task.batch, query_head(task, met), kind, min(query, queries - 1)});
}

std::optional<Value> Scores::sink(const Task& task) const {
  if (!inputs_.has("sinks")) return std::nullopt;
  return inputs_.array("sinks").load_f32({task.head});
}

void Scores::store_log_total(const Task& task, const Value& row, const LogTotal& log_total,
                             const Value& when) const {
  if (!inputs_.has("log_totals")) return;
  const libs::Array terms = of_rows("log_totals", task);
  const Access access{.when = when & (row < rows())};
  terms.store({row, 0}, log_total.peak, access);
  terms.store({row, 1}, log_total.rest, access);
}

void Scores::store_log_totals(const Task& task, const Value& first_row,
                              const std::array<LogTotal, 2>& log_totals) const {
  for (int row = 0; row < 2; ++row)
    store_log_total(task, first_row + libs::fragment_row(2 * row), log_totals.at(row),
                    (lane_index() & 3) == 0);
}

libs::Array Scores::of_rows(std::string_view name, const Task& task) const {
  return inputs_.array(name).select(std::vector{task.batch, task.head});
}

libs::Array Scores::of_columns(std::string_view name, const Task& task, const Value& met) const {
  return inputs_.array(name).select(std::vector{task.batch, column_head(task, met)});
}

void Scores::store_fragments(std::string_view name, const Task& task, const Value& first_row,
                             int registers, const std::function<Value(int)>& pair) const {
  const libs::Array out = of_rows(name, task);
  const Value size = inputs_.scalar(name == "out" ? "out_size" : "out2_size");
  for (int i = 0; i < registers; i += 2) {
    const Value row = first_row + libs::fragment_row(i);
    const Value column = Accumulator::column(i);
    const Value last = inputs_.has("even_sizes") ? column : column + iota(DType::i32, 2);
    out.store({row, column}, pair(i), {.when = (row < rows()) & (last < size), .aligned = true});
  }
}

}  // namespace heddle::dnn::flash
