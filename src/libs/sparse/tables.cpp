// The tables that a pattern makes of itself.
#include <heddle/prim.h>

#include "base/math.h"
#include "libs/prim/keys.h"
#include "libs/sparse/structure.h"
#include "libs/views.h"

namespace heddle::sparse {

using namespace kernel;
using libs::Coordinates;
using libs::Inputs;

namespace {

/// At [blocks, R, C], or for ELL at [rows, width, 1].
void trace_entries(const Inputs& inputs, const Coordinates& at) {
  const libs::Array indices = inputs.array("indices");
  const auto write = [&](const Value& major, const Value& minor) {
    inputs.array("entries").select(at).store({0}, major);
    inputs.array("entries").select(at).store({1}, minor);
  };
  if (!inputs.has("offsets")) {
    const Value column = indices.load({at[0], at[1]});
    return write(select(column < 0, -1, at[0]), column);
  }
  const Value major = prim::count_while(inputs.scalar("majors"), [&](const Value& i) {
    return inputs.array("offsets").load({i + 1}) <= at[0];
  });
  write(major * inputs.scalar("height") + at[1],
        indices.load({at[0]}) * inputs.scalar("width") + at[2]);
}

void trace_keys(const Inputs& inputs, const Coordinates& at) {
  const Value row = cast(libs::load_at(inputs.array("rows"), at), DType::i32);
  const Value column = cast(libs::load_at(inputs.array("columns"), at), DType::i32);
  const Value key =
      row / inputs.scalar("height") * inputs.scalar("pitch") + column / inputs.scalar("width");
  inputs.array("keys").select(at).store({}, select(row < 0, inputs.scalar("end"), key));
}

void trace_compress(const Inputs& inputs, const Coordinates& at) {
  const Value& i = at[0];
  const Value count = inputs.scalar("count");
  const Value pitch = inputs.scalar("pitch");
  const libs::Array keys = inputs.array("keys");
  if_(i < count, [&] {
    const Value key = keys.load({i});
    inputs.array("columns").store({i}, key % pitch);
    if (inputs.has("rows")) inputs.array("rows").store({i}, key / pitch);
  });
  if (!inputs.has("offsets")) return;
  if_(i < inputs.scalar("offset_count"), [&] {
    inputs.array("offsets").store(
        {i}, prim::count_while(count, [&](const Value& j) { return keys.load({j}) < i * pitch; }));
  });
}

/// The pieces of each row that is longer than the "shortest".
void trace_pieces(const Inputs& inputs, const Coordinates& at) {
  const Value length =
      inputs.array("offsets").load({at[0] + 1}) - inputs.array("offsets").load({at[0]});
  const Value piece = inputs.scalar("piece");
  inputs.array("pieces").store(
      {at[0]}, select(length > inputs.scalar("shortest"), (length + piece - 1) / piece, 0));
}

void trace_marked(const Inputs& inputs, const Coordinates& at) {
  const Value& i = at[0];
  const auto end_of = [&](const Value& rank) {
    return inputs.array("offsets").load({inputs.array("rows").load({rank}) + 1});
  };
  const libs::Array columns = inputs.array("columns");
  if_(i < inputs.scalar("filled"), [&] {
    columns.store({end_of(i) - 1},
                  columns.load({end_of(i) - 1}) | std::numeric_limits<std::int32_t>::min());
  });
  if_(i < inputs.scalar("grains"), [&] {
    inputs.array("ended").store({i},
                                prim::count_while(inputs.scalar("filled"), [&](const Value& rank) {
                                  return end_of(rank) <= i * Marked::kGrain;
                                }));
  });
}

/// The rows that are longer than `shortest`, and for every row its pieces.
std::array<View, 2> rows_past(const Stream& stream, const View& offsets, int shortest, int piece) {
  const View pieces = count_pieces(stream, offsets, shortest, piece);
  return {nonzero_places(stream, pieces).select(1, 0), pieces};
}

}  // namespace

View count_pieces(const Stream& stream, const View& offsets, int shortest, int piece) {
  static libs::Map map("sparse_pieces", trace_pieces);
  View pieces = libs::scratch(stream, DType::i32, {offsets.size(0) - 1});
  libs::Arguments arguments;
  arguments.out("pieces", pieces)
      .in("offsets", offsets)
      .count("shortest", shortest)
      .count("piece", piece);
  map.launch(stream, pieces.shape(), arguments);
  return pieces;
}

View nonzero_places(const Stream& stream, const View& flags) {
  const View count = libs::scratch(stream, DType::i64, {});
  prim::count_nonzero(stream, count, flags);
  View places = libs::scratch(stream, DType::i64, {libs::read_count(stream, count), flags.rank()});
  prim::nonzero(stream, places, flags);
  return places;
}

void write_keys(const Stream& stream, const View& keys, const Entries& entries, const Shape& shape,
                const std::array<std::int64_t, 2>& block) {
  static libs::Map map("sparse_keys", trace_keys);
  libs::Arguments arguments;
  arguments.out("keys", keys).in("rows", entries.rows).in("columns", entries.columns);
  arguments.count("height", block[0]).count("width", block[1]).size("pitch", shape[1] / block[1]);
  map.launch(stream, keys.shape(),
             arguments.size("end", shape[0] / block[0] * (shape[1] / block[1])));
}

View without_padding(const Stream& stream, const View& keys, std::int64_t end) {
  const View both = libs::scratch(stream, DType::i64, {2});
  stream.write(both.buffer().slice(1, 1), &end);
  prim::searchsorted(stream, both.narrow(0, 0, 1), keys, both.narrow(0, 1, 1));
  return keys.narrow(0, 0, libs::read_count(stream, both));
}

void split_keys(const Stream& stream, const View& offsets, const Entries& entries, const View& keys,
                std::int64_t pitch) {
  static libs::Map map("sparse_compress", trace_compress);
  const std::int64_t offset_count = offsets.defined() ? offsets.size(0) : 0;
  libs::Arguments arguments;
  arguments.out("offsets", offsets)
      .out("rows", entries.rows)
      .out("columns", entries.columns)
      .in("keys", keys);
  arguments.count("count", keys.size(0)).count("offset_count", offset_count).size("pitch", pitch);
  map.launch(stream, {std::max(keys.size(0), offset_count)}, arguments);
}

Entries Structure::entries(const Stream& stream, const Pattern& pattern) {
  static libs::Map map("sparse_entries", trace_entries);
  const Structure& self = *pattern.structure_;
  const Entries& own = self.entries_.get(stream, [&]() -> Entries {
    if (self.layout_.format == Format::coo)
      return {self.indices_.select(0, 0), self.indices_.select(0, 1)};
    Shape shape = pattern.values_shape();
    shape.resize(3, 1);
    const View both = libs::scratch(stream, DType::i32, {2, element_count(shape)});
    libs::Arguments arguments;
    arguments.out("entries",
                  libs::moved_last({both.buffer(), {2, shape[0], shape[1], shape[2]}}, 0));
    arguments.in("offsets", self.offsets_)
        .in("indices", self.indices_)
        .count("height", shape[1])
        .count("width", shape[2]);
    if (self.offsets_.defined()) arguments.count("majors", self.offsets_.size(0) - 1);
    map.launch(stream, shape, arguments);
    const int row = self.layout_.format == Format::csc ? 1 : 0;
    return {both.select(0, row), both.select(0, 1 - row)};
  });
  return pattern.flipped_ ? Entries{own.columns, own.rows} : own;
}

const Sorted& Structure::sorted(const Stream& stream, const Pattern& pattern) {
  return side(pattern).sorted.get(stream, [&]() -> Sorted {
    const Entries list = entries(stream, pattern);
    const std::int64_t end = element_count(pattern.shape());
    const View unsorted = libs::scratch(stream, DType::i64, list.rows.shape());
    write_keys(stream, unsorted, list, pattern.shape());
    const View keys = libs::scratch(stream, DType::i64, unsorted.shape());
    const View slots = libs::scratch(stream, DType::i32, unsorted.shape());
    prim::sort_below(stream, keys, slots, unsorted, end + 1);
    const View real = without_padding(stream, keys, end);
    return {real, slots.narrow(0, 0, real.size(0))};
  });
}

bool Structure::has_repeats(const Stream& stream, const Pattern& pattern) {
  return pattern.structure_->has_repeats_.get(stream, [&] {
    const View& keys = sorted(stream, pattern).keys;
    const View total = libs::scratch(stream, DType::i64, {});
    prim::unique_consecutive(stream, {.total = total}, keys);
    return libs::read_count(stream, total) < keys.size(0);
  });
}

const Compressed& Structure::compressed(const Stream& stream, const Pattern& pattern) {
  return side(pattern).compressed.get(stream, [&]() -> Compressed {
    if (pattern.layout().format == Format::csr)
      return {pattern.structure_->offsets_, pattern.structure_->indices_};
    const Sorted& order = sorted(stream, pattern);
    Compressed table{libs::scratch(stream, DType::i32, {pattern.shape()[0] + 1}),
                     libs::scratch(stream, DType::i32, order.keys.shape()), order.slots};
    split_keys(stream, table.offsets, {.columns = table.columns}, order.keys, pattern.shape()[1]);
    return table;
  });
}

const Marked& Structure::marked(const Stream& stream, const Pattern& pattern) {
  static libs::Map map("sparse_marks", trace_marked);
  return side(pattern).marked.get(stream, [&] {
    const Compressed& rows = compressed(stream, pattern);
    const std::int64_t count = rows.columns.size(0);
    const std::int64_t padded = round_up(count, Marked::kLargestTile);
    Marked table{libs::zeroed(stream, DType::i32, {padded}),
                 rows_past(stream, rows.offsets, 0, 1)[0],
                 libs::scratch(stream, DType::i32, {padded / Marked::kGrain + 1})};
    libs::copy(stream, table.columns.narrow(0, 0, count), rows.columns);
    libs::Arguments arguments;
    arguments.out("columns", table.columns)
        .out("ended", table.ended)
        .in("offsets", rows.offsets)
        .in("rows", table.rows);
    arguments.count("filled", table.rows.size(0)).count("grains", table.ended.size(0));
    map.launch(stream, {std::max(table.rows.size(0), table.ended.size(0))}, arguments);
    return table;
  });
}

const LongRows& Structure::long_rows(const Stream& stream, const Pattern& pattern) {
  return side(pattern).long_rows.get(stream, [&]() -> LongRows {
    const auto [rows, pieces] =
        rows_past(stream, compressed(stream, pattern).offsets, LongRows::kPiece, LongRows::kPiece);
    if (rows.size(0) == 0) return {};
    const View own = libs::scratch(stream, DType::i32, rows.shape());
    const View ends = libs::scratch(stream, DType::i64, rows.shape());
    prim::compact(stream, own, pieces, pieces);
    prim::inclusive_scan(stream, ends, own, 0);
    return {rows, ends, libs::read_count(stream, ends.narrow(0, rows.size(0) - 1, 1))};
  });
}

}  // namespace heddle::sparse
