#include "libs/dnn/compressed/tiles.h"

namespace heddle::dnn::compressed {

using namespace kernel;

namespace {

Value is_within(const Value& column, int size) {
  return Tiling::padded(size) == size ? Value(true) : cast(column, DType::i32) < size;
}

}  // namespace

SharedTile fetch_heads(const libs::Inputs& inputs, std::string_view name, int size,
                       const Value& first_head, int heads) {
  const libs::Array array = inputs.array(name);
  SharedTile tile({array.dtype(), heads, Tiling::padded(size)});
  libs::copy_tile(tile, array.memory(), [&](const Value& row, const Value& column) {
    return libs::Piece{array.index({block_index(), first_head + row, column}),
                       (first_head + row < inputs.scalar("heads")) & is_within(column, size)};
  });
  return tile;
}

KeyTiles::KeyTiles(const Tiling& tiling, const libs::Inputs& inputs)
    : tiling_(tiling),
      list_(inputs, block_index(), tiling.keys),
      rows_(std::int64_t{4} * tiling.keys),
      stages_({inputs.array("queries").dtype(), tiling.keys, Tiling::padded(tiling.size)},
              tiling.stages) {}

void KeyTiles::fetch(const Value& step, const Value& end, const Value& stage) const {
  if_(step < end, [&] {
    list_.with_table(step, [&](const libs::Array& table) {
      libs::copy_tile(stages_.stage(stage), table.memory(),
                      [&](const Value& slot, const Value& column) {
                        const Value row = rows(step, slot);
                        return libs::Piece{table.index({row, column}),
                                           (row >= 0) & is_within(column, tiling_.size)};
                      });
    });
  });
  copy_commit();
}

void KeyTiles::each_step(const Value& begin, const Value& end,
                         const std::function<void(const Value&, const SharedTile&)>& body) const {
  const int stages = tiling_.stages;
  const Value looks = thread_index() < tiling_.keys;
  const auto look_up = [&](const Value& step) {
    return list_.row(step, thread_index() & (tiling_.keys - 1));
  };
  const auto publish = [&](const Value& step, const Value& row) {
    rows_.store(place(step) + thread_index(), row, {.when = looks});
  };
  std::vector<Value> first;
  for (int i = 0; i <= stages; ++i) first.push_back(look_up(begin + i));
  for (int i = 0; i < stages; ++i) publish(begin + i, first[i]);
  barrier();
  for (int i = 0; i + 1 < stages; ++i) fetch(begin + i, end, i);
  Variable next = first.back();
  Variable reading = 0;
  Variable writing = stages - 1;
  for (const Value step : range(begin, end).unroll(1)) {
    copy_wait(stages - 2);
    if (tiling_.by_warpgroups) fence_async();
    barrier();
    fetch(step + (stages - 1), end, writing);
    publish(step + stages, next);
    next = look_up(step + (stages + 1));
    body(step, stages_.stage(reading));
    writing = reading;
    reading = select(reading == stages - 1, 0, reading + 1);
  }
  copy_wait();
}

}  // namespace heddle::dnn::compressed
