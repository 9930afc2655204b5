// A batch of products on any GPU: tiles through shared memory, and plain arithmetic.
#include "libs/blas/batch.h"

namespace heddle::blas {

using namespace kernel;

namespace {

constexpr int kDepth = 16;

struct Config {
  int side;   // A block's rows and columns.
  int patch;  // A thread's.

  int patches() const { return side / patch; }
  int threads() const { return patches() * patches(); }
  // The padding spreads a column over the banks and keeps patches aligned.
  int pitch() const { return side + patch; }

  friend bool operator==(const Config&, const Config&) = default;
};

/// Fills `stage` with `element(place along the side, depth)`, depth outermost. Neighbouring threads
/// go along the side or along the depth, whichever is contiguous in the source.
template <class Element>
void fill_stage(const Config& config, const Shared<Dynamic>& stage, bool along_side,
                const Element& element) {
  std::vector<std::pair<Value, Value>> loaded;
  for (int first = 0; first < config.side * kDepth; first += config.threads()) {
    const Value i = thread_index() + first;
    const Value place = along_side ? i % config.side : i / kDepth;
    const Value depth = along_side ? i / config.side : i % kDepth;
    loaded.emplace_back(depth * config.pitch() + place, element(place, depth));
  }
  for (const auto& [at, value] : loaded) stage.store(at, value);
}

void trace_batched(const Config& config, const libs::Inputs& inputs) {
  const BatchTile tile = BatchTile::of_block(inputs, config.side);
  const DType dtype = tile.out.sum_dtype();
  const int patch = config.patch;
  const Shared<Dynamic> left(dtype, kDepth * config.pitch());
  const Shared<Dynamic> right(dtype, kDepth * config.pitch());
  const Value row = thread_index() / config.patches() * patch;
  const Value column = thread_index() % config.patches() * patch;
  std::vector<Variable> sums(patch, Variable(constant({dtype, patch}, 0)));

  for (const Value start : range(0, tile.k, kDepth).unroll(1)) {
    fill_stage(config, left, tile.a.is_transposed(), [&](const Value& i, const Value& depth) {
      return tile.a.load(tile.first_row + i, start + depth, 1,
                         (i < tile.rows) & (start + depth < tile.k));
    });
    fill_stage(config, right, !tile.b.is_transposed(), [&](const Value& j, const Value& depth) {
      return tile.b.load(start + depth, tile.first_column + j, 1,
                         (j < tile.columns) & (start + depth < tile.k));
    });
    barrier();
    for (int depth = 0; depth < kDepth; ++depth) {
      const Value a = left.load(row + depth * config.pitch(), patch, {.aligned = true});
      const Value b = right.load(column + depth * config.pitch(), patch, {.aligned = true});
      for (int i = 0; i < patch; ++i) sums[i] += lane(a, i) * b;
    }
    barrier();
  }

  const Value columns_inside = column + iota(DType::i32, patch) < tile.columns;
  for (int i = 0; i < patch; ++i) {
    tile.out.store(tile.first_row + row + i, tile.first_column + column, sums[i],
                   columns_inside & (row + i < tile.rows));
  }
}

/// The largest tiles that are over half full and give every processor some.
Config choose_tiles(const Target& target, const Batch& batch) {
  const std::int64_t narrowest = std::min(batch.m(), batch.n());
  if (narrowest > 32 && batch.count_tiles(64) >= target.processors) return {64, 4};
  return narrowest > 16 ? Config{32, 2} : Config{16, 2};
}

}  // namespace

void batched_gpu(const Stream& stream, const Batch& batch) {
  static libs::Family<Config> family("gemm_batched", trace_batched);
  const Config config = choose_tiles(stream.device().target(), batch);
  family.launch(stream, config, {.block = config.threads(), .resident_blocks = 2},
                {.blocks = batch.count_tiles(config.side)}, batch.arguments(config.side));
}

}  // namespace heddle::blas
