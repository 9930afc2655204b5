#include "libs/pack.h"

#include "base/math.h"
#include "libs/family.h"
#include "libs/nest.h"

namespace heddle::libs {

using namespace kernel;

namespace {

constexpr int kThreads = 256;
// A tile is this many rows by as many 32-bit words, or by as many elements if they are wider.
constexpr int kSide = 32;
constexpr int kRowsAtOnce = kThreads / kSide;
// A block takes this many tiles, one below the other, for more loads in flight.
constexpr int kTiles = 2;
constexpr int kRows = kTiles * kSide;
// Rows that start on a line take the fewest requests to fetch.
constexpr int kLineBytes = 128;

int lanes_of(DType dtype) { return std::max(1, 4 / size_of(dtype)); }

struct Config {
  bool turns;  // Whether the source's columns are contiguous, and so go through shared memory.
  friend bool operator==(const Config&, const Config&) = default;
};

void trace_pack(const Config& config, const Inputs& inputs) {
  release_next();
  await_previous();
  const std::vector<Value> place = coordinates_at(inputs.scalars("grid"), block_index());
  const std::span batch = std::span(place).first(place.size() - 2);
  const Array from = inputs.array("from").select(batch);
  const Array to = inputs.array("to").select(batch);
  const int lanes = lanes_of(to.dtype());
  const Value rows = inputs.scalar("rows");
  const Value columns = inputs.scalar("columns");
  const Value first_row = cast(place[batch.size()], DType::i64) * kRows;
  const Value first_column = cast(place.back(), DType::i64) * (kSide * lanes);
  const Value own_column = thread_index() % kSide * lanes;
  const auto own_row = [](int i) { return thread_index() / kSide + i * kRowsAtOnce; };

  std::vector<Value> words;
  if (config.turns) {
    const int pitch = (kSide + 1) * lanes;
    const Shared<Dynamic> tile(to.dtype(), std::int64_t{kRows} * pitch);
    const Value row = thread_index() % kRows;
    const auto column = [](int i) { return thread_index() / kRows + i * (kThreads / kRows); };
    std::vector<Value> loaded;
    for (int i = 0; i < kRows * kSide * lanes / kThreads; ++i) {
      const Value inside = (first_row + row < rows) & (first_column + column(i) < columns);
      loaded.push_back(from.load({first_row + row, first_column + column(i)}, 1, {.when = inside}));
    }
    for (int i = 0; i < std::ssize(loaded); ++i)
      tile.store(row * pitch + column(i), cast(loaded[i], to.dtype()));
    barrier();
    for (int i = 0; i < kRows / kRowsAtOnce; ++i)
      words.push_back(tile.load(own_row(i) * pitch + own_column, lanes, {.aligned = true}));
  } else {
    const Value column = first_column + own_column;
    const Value inside = column + iota(DType::i32, lanes) < columns;
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
      const Value row = first_row + own_row(i);
      words.push_back(from.load({row, column}, lanes, {.when = inside & (row < rows)}));
    }
  }
  for (int i = 0; i < std::ssize(words); ++i) {
    const Value row = first_row + own_row(i);
    const Value column = first_column + own_column;
    const Value each = inputs.has("ragged") ? column + iota(DType::i32, lanes) : column;
    const Value inside = (row < rows) & (each < inputs.scalar("padded_columns"));
    to.store({row, column}, words[i], {.when = inside, .aligned = true});
  }
}

}  // namespace

void pack_into(const Stream& stream, const View& to, const View& from) {
  static Family<Config> family("pack", trace_pack);
  const int lanes = lanes_of(to.dtype());
  Shape grid = from.shape();
  grid.end()[-2] = ceil_div(from.size(-2), kRows);
  grid.back() = ceil_div(to.size(-1), std::int64_t{kSide} * lanes);
  Arguments arguments;
  arguments.out("to", to).in("from", from).size("rows", from.size(-2));
  arguments.size("columns", from.size(-1)).size("padded_columns", to.size(-1));
  arguments.flag("ragged", to.size(-1) % lanes != 0);
  for (const std::int64_t size : grid) arguments.size("grid", size);
  family.launch(stream, {from.stride(-2) == 1 && from.stride(-1) != 1}, {.block = kThreads},
                {.blocks = element_count(grid)}, arguments);
}

View pack(const Stream& stream, const View& matrices, DType dtype) {
  const View from = without_repeats(matrices);
  const std::int64_t padded = round_up(from.size(-1), 16 / size_of(dtype));
  const int line = kLineBytes / size_of(dtype);
  Shape stored = from.shape();
  stored.back() = padded > line ? round_up(padded, line) : padded;
  const View to = scratch(stream, dtype, stored).narrow(from.rank() - 1, 0, padded);
  pack_into(stream, to, from);

  Shape shape = matrices.shape();
  shape.back() = padded;
  Strides strides = to.strides();
  for (int axis = 0; axis + 2 < to.rank(); ++axis) {
    if (matrices.stride(axis) == 0) strides[axis] = 0;
  }
  return {to.buffer(), shape, strides};
}

}  // namespace heddle::libs
