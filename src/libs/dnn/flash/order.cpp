// In which order resident blocks take the tiles of packed sequences.
//
// Each sequence has long tasks of its own. By place, those of the last would start last, and most
// of a GPU would wait for them.
#include "base/math.h"
#include "libs/dnn/flash/pass.h"
#include "libs/pack.h"

namespace heddle::dnn::flash {

using namespace kernel;

namespace {

// Tiles are sorted in stretches of this many, so that those in progress still share their columns.
constexpr int kSortedTiles = 128;

/// A block ranks one stretch. Only the first may be short.
void trace_order(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const libs::Array band = inputs.array("band");
  const Value first = inputs.scalar("tiles") - (block_count() - block_index()) * kSortedTiles;
  const Value tile = first + thread_index();
  const Value row = tile * inputs.scalar("tile_rows");
  const Value last = min(row + inputs.scalar("tile_rows"), inputs.scalar("rows")) - 1;
  const Access exists{.when = tile >= 0};
  const Value length = band.load({last, 1}, 1, exists) - band.load({row, 0}, 1, exists);
  const Shared<std::int32_t> lengths(kSortedTiles);
  lengths[thread_index()] = length;
  barrier();
  Variable place = max(first, 0);
  for (const Value i : range(max(-first, 0), kSortedTiles).unroll(8)) {
    const Value other = lengths[i];
    place += cast((other > length) | ((other == length) & (i < thread_index())), DType::i32);
  }
  inputs.array("order").store({place}, tile, exists);
  inputs.array("counter").store({0}, constant(DType::i32, 0), {.when = global_index() == 0});
}

}  // namespace

View order_tiles(const Stream& stream, const Pass& pass, int tile_rows, const View& counter) {
  static libs::Family<> family("attention_order", trace_order);
  const std::int64_t tiles = ceil_div(pass.rows(), tile_rows);
  View order = libs::scratch(stream, DType::i32, {tiles});
  libs::Arguments arguments;
  arguments.out("order", order).out("counter", counter).in("band", pass.band.table);
  arguments.scalar("tiles", DType::i32, tiles).scalar("tile_rows", DType::i32, tile_rows);
  family.launch(stream, {}, {.block = kSortedTiles}, {.blocks = ceil_div(tiles, kSortedTiles)},
                arguments.scalar("rows", DType::i32, pass.rows()));
  return order;
}

}  // namespace heddle::dnn::flash
