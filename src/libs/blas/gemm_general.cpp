// The schedule for any GPU: tiles through shared memory, and plain arithmetic.
#include "base/math.h"
#include "libs/blas/epilogue.h"

namespace heddle::blas {

using namespace kernel;

namespace {

struct Tiles {
  int side = 64;  // A block's rows and columns.
  int depth = 16;
  int patch = 4;  // A thread's rows and columns.

  int patches() const { return side / patch; }
  int threads() const { return patches() * patches(); }
  // The padding spreads a column over the banks and keeps rows aligned.
  int pitch() const { return side + patch; }
  int loads() const { return side * depth / threads(); }

  friend bool operator==(const Tiles&, const Tiles&) = default;
};

constexpr int kTilesRevision = 1;
constexpr std::array<Tiles, 4> kTileChoices{{{}, {128, 8, 8}, {64, 32, 4}, {32, 32, 2}}};

/// Moves side x depth pieces of a matrix [rows, K] into shared memory, as f32 with K outermost.
class Loader {
 public:
  Loader(const Tiles& tiles, const libs::Array& matrix, const Value& first_row, const Value& rows,
         const Value& k)
      : tiles_(tiles),
        matrix_(matrix),
        first_row_(first_row),
        rows_(rows),
        k_(k),
        tile_(DType::f32, std::int64_t{tiles_.depth} * tiles_.pitch()),
        fetched_(DType::f32, tiles_.loads()) {}

  void fetch(const Value& start) const {
    for (int i = 0; i < tiles_.loads(); ++i) {
      const auto [row, depth] = place(i);
      const Value inside = (first_row_ + row < rows_) & (start + depth < k_);
      fetched_.set(i, matrix_.load_f32({first_row_ + row, start + depth}, 1, {.when = inside}));
    }
  }

  void publish() const {
    for (int i = 0; i < tiles_.loads(); ++i) {
      const auto [row, depth] = place(i);
      tile_.store(depth * tiles_.pitch() + row, fetched_.get(i));
    }
  }

  Value patch(const Value& row, int depth) const {
    return tile_.load(depth * tiles_.pitch() + row, tiles_.patch, {.aligned = true});
  }

 private:
  /// Neighbouring threads take neighbours in memory.
  std::array<Value, 2> place(int i) const {
    const Value n = thread_index() + i * tiles_.threads();
    if (matrix_.has_unit_stride(1)) return {n / tiles_.depth, n % tiles_.depth};
    return {n % tiles_.side, n / tiles_.side};
  }

  Tiles tiles_;
  libs::Array matrix_;
  Value first_row_;
  Value rows_;
  Value k_;
  Shared<Dynamic> tile_;
  Registers fetched_;
};

void trace_general(const Tiles& tiles, const libs::Inputs& inputs) {
  const Value k = inputs.scalar("k");
  const Value tile_rows = inputs.scalar("tile_rows");
  const Value first_row = cast(block_index() % tile_rows, DType::i64) * tiles.side;
  const Value first_column = cast(block_index() / tile_rows, DType::i64) * tiles.side;
  const Value row = thread_index() / tiles.patches() * tiles.patch;
  const Value column = thread_index() % tiles.patches() * tiles.patch;
  const std::array loaders{
      Loader(tiles, inputs.array("a"), first_row, inputs.scalar("m"), k),
      Loader(tiles, inputs.array("b_transposed"), first_column, inputs.scalar("n"), k)};
  std::vector<Variable> sums(tiles.patch, Variable(constant({DType::f32, tiles.patch}, 0)));

  for (const Loader& loader : loaders) loader.fetch(0);
  for (const Value start : range(0, k, tiles.depth).unroll(1)) {
    for (const Loader& loader : loaders) loader.publish();
    barrier();
    for (const Loader& loader : loaders) loader.fetch(start + tiles.depth);
    for (int depth = 0; depth < tiles.depth; ++depth) {
      const Value a = loaders[0].patch(row, depth);
      const Value b = loaders[1].patch(column, depth);
      for (int i = 0; i < tiles.patch; ++i) sums[i] = fma(lane(a, i), b, sums[i]);
    }
    barrier();
  }

  const Epilogue epilogue(inputs);
  const Value columns_inside =
      first_column + column + iota(DType::i32, tiles.patch) < inputs.scalar("n");
  for (int i = 0; i < tiles.patch; ++i) {
    const Value inside = columns_inside & (first_row + row + i < inputs.scalar("m"));
    epilogue.prepare(first_row + row + i, first_column + column, tiles.patch,
                     {.when = inside})({sums[i]});
  }
}

std::vector<autotune::Candidate> list_tiles() {
  std::vector<autotune::Candidate> list;
  list.reserve(kTileChoices.size());
  for (const Tiles& tiles : kTileChoices) {
    const std::string side = std::to_string(tiles.side);
    list.push_back({side + "x" + side + "x" + std::to_string(tiles.depth), kTilesRevision});
  }
  list.front().name = "default";
  return list;
}

bool offers_tiles(const Target& target, const Problem& /*problem*/, std::size_t candidate) {
  const Tiles& tiles = kTileChoices.at(candidate);
  return 2 * tiles.depth * tiles.pitch() * size_of(DType::f32) <= target.shared_bytes;
}

void run_tiles(const Stream& stream, const Problem& problem, std::size_t candidate) {
  static libs::Family<Tiles> family("gemm_general", trace_general);
  const Tiles& tiles = kTileChoices.at(candidate);
  const std::int64_t tile_rows = ceil_div(problem.m(), tiles.side);
  libs::Arguments arguments;
  arguments.in("a", problem.a)
      .in("b_transposed", problem.b.transpose(0, 1))
      .size("k", problem.k())
      .scalar("tile_rows", DType::i32, tile_rows);
  Epilogue::bind(arguments, problem);
  family.launch(stream, tiles, {.block = tiles.threads()},
                {.blocks = tile_rows * ceil_div(problem.n(), tiles.side)}, arguments);
}

}  // namespace

const TunedSchedule kGeneralSchedule{list_tiles, offers_tiles, run_tiles};

}  // namespace heddle::blas
