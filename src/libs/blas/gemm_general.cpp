// The schedule for any GPU: tiles through shared memory, and plain arithmetic.
#include <fmt/format.h>

#include "base/math.h"
#include "libs/blas/epilogue.h"

namespace heddle::blas {

using namespace kernel;

namespace {

// The f32 elements of the widest access.
constexpr int kQuad = 4;

struct Tiles {
  int side = 64;  // A block's rows and columns.
  int depth = 16;
  int patch = 4;  // A thread's rows and columns.

  int patches() const { return side / patch; }
  int threads() const { return patches() * patches(); }
  // A wide patch is several strips, far apart, so that neighbours' loads use all of the banks.
  int strip() const { return std::min(patch, kQuad); }
  int strips() const { return patch / strip(); }
  int strip_distance() const { return side / strips(); }
  // The padding spreads a column over the banks and keeps rows aligned.
  int pitch() const { return side + kQuad; }
  int shared_bytes() const { return 2 * depth * pitch() * size_of(DType::f32); }

  friend bool operator==(const Tiles&, const Tiles&) = default;
};

constexpr Tiles kSmall{};
constexpr Tiles kLarge{128, 8, 8};
// A smaller product does not repay the compiling of a second kernel.
constexpr int kFewestLargeTiles = 64;
constexpr int kTilesRevision = 2;
constexpr std::array<Tiles, 3> kAlternatives{{kLarge, {64, 32, 4}, {32, 32, 2}}};

/// How threads read an operand [rows, K]. The kernel gets it with the axis that they follow last.
struct Reading {
  bool along_rows = false;
  int lanes = 1;

  explicit Reading(const View& matrix)
      : along_rows(matrix.stride(1) != 1 && matrix.stride(0) == 1),
        lanes(libs::has_whole_vectors(argument(matrix)) ? widest(matrix.dtype()) : 1) {}

  View argument(const View& matrix) const { return along_rows ? matrix.transpose(0, 1) : matrix; }
  static int widest(DType dtype) { return std::min(kQuad, 16 / size_of(dtype)); }

  friend bool operator==(const Reading&, const Reading&) = default;
};

struct GeneralConfig {
  Tiles tiles;
  Reading a;
  Reading b;

  friend bool operator==(const GeneralConfig&, const GeneralConfig&) = default;
};

/// Moves side x depth pieces of an operand into shared memory, as f32 with K outermost.
class Loader {
 public:
  Loader(const Tiles& tiles, const Reading& reading, const libs::Array& matrix,
         const Value& first_row, const Value& rows, const Value& k)
      : tiles_(tiles),
        reading_(reading),
        matrix_(matrix),
        first_row_(first_row),
        rows_(rows),
        k_(k),
        tile_(DType::f32, std::int64_t{tiles.depth} * tiles.pitch()),
        fetched_(tiles.side * tiles.depth / (tiles.threads() * reading.lanes),
                 Variable(constant({DType::f32, reading.lanes}, 0))) {}

  void fetch(const Value& start) {
    for (int i = 0; i < std::ssize(fetched_); ++i) {
      const auto [row_in_tile, depth_in_tile] = place(i);
      const Value row = first_row_ + row_in_tile;
      const Value depth = start + depth_in_tile;
      const Access access{.when = (row < rows_) & (depth < k_), .aligned = true};
      fetched_[i] = reading_.along_rows ? matrix_.load_f32({depth, row}, reading_.lanes, access)
                                        : matrix_.load_f32({row, depth}, reading_.lanes, access);
    }
  }

  void publish() const {
    for (int i = 0; i < std::ssize(fetched_); ++i) {
      const auto [row, depth] = place(i);
      const Value at = depth * tiles_.pitch() + row;
      if (reading_.along_rows || reading_.lanes == 1) {
        tile_.store(at, fetched_[i], {.aligned = true});
        continue;
      }
      for (int j = 0; j < reading_.lanes; ++j)
        tile_.store(at + j * tiles_.pitch(), lane(fetched_[i], j));
    }
  }

  /// The strips of a patch.
  std::vector<Value> patch(const Value& row, int depth) const {
    std::vector<Value> strips;
    strips.reserve(tiles_.strips());
    for (int i = 0; i < tiles_.strips(); ++i) {
      strips.push_back(tile_.load(row + (depth * tiles_.pitch() + i * tiles_.strip_distance()),
                                  tiles_.strip(), {.aligned = true}));
    }
    return strips;
  }

 private:
  /// A row and a depth. Neighbouring threads take neighbours in memory.
  std::array<Value, 2> place(int i) const {
    const Value n = (thread_index() + i * tiles_.threads()) * reading_.lanes;
    if (reading_.along_rows) return {n % tiles_.side, n / tiles_.side};
    return {n / tiles_.depth, n % tiles_.depth};
  }

  Tiles tiles_;
  Reading reading_;
  libs::Array matrix_;
  Value first_row_;
  Value rows_;
  Value k_;
  Shared<Dynamic> tile_;
  std::vector<Variable> fetched_;
};

void trace_general(const GeneralConfig& config, const libs::Inputs& inputs) {
  const Tiles& tiles = config.tiles;
  const int strip = tiles.strip();
  const int strips = tiles.strips();
  const Value m = inputs.scalar("m");
  const Value n = inputs.scalar("n");
  const Value k = inputs.scalar("k");
  const Value tile_rows = inputs.scalar("tile_rows");
  const Value first_row = cast(block_index() % tile_rows, DType::i64) * tiles.side;
  const Value first_column = cast(block_index() / tile_rows, DType::i64) * tiles.side;
  const Value row = thread_index() / tiles.patches() * strip;
  const Value column = thread_index() % tiles.patches() * strip;
  std::array loaders{Loader(tiles, config.a, inputs.array("a"), first_row, m, k),
                     Loader(tiles, config.b, inputs.array("b"), first_column, n, k)};
  // For each row of the patch, each strip of its columns.
  std::vector<std::vector<Variable>> sums(
      tiles.patch, std::vector<Variable>(strips, Variable(constant({DType::f32, strip}, 0))));

  for (Loader& loader : loaders) loader.fetch(0);
  for (const Value start : range(0, k, tiles.depth).unroll(1)) {
    for (const Loader& loader : loaders) loader.publish();
    barrier();
    for (Loader& loader : loaders) loader.fetch(start + tiles.depth);
    for (int depth = 0; depth < tiles.depth; ++depth) {
      const std::vector<Value> a = loaders[0].patch(row, depth);
      const std::vector<Value> b = loaders[1].patch(column, depth);
      for (int i = 0; i < tiles.patch; ++i) {
        for (int j = 0; j < strips; ++j)
          sums[i][j] = fma(lane(a[i / strip], i % strip), b[j], sums[i][j]);
      }
    }
    barrier();
  }

  const Epilogue epilogue(inputs);
  for (int j = 0; j < strips; ++j) {
    const Value at_column = first_column + column + j * tiles.strip_distance();
    const Value columns_inside = at_column + iota(DType::i32, strip) < n;
    for (int i = 0; i < tiles.patch; ++i) {
      const Value at_row = first_row + row + (i / strip * tiles.strip_distance() + i % strip);
      const Access access{.when = columns_inside & (at_row < m)};
      epilogue.prepare(at_row, at_column, strip, access)({sums[i][j]});
    }
  }
}

std::int64_t count_blocks(const Tiles& tiles, const Problem& problem) {
  return ceil_div(problem.m(), tiles.side) * ceil_div(problem.n(), tiles.side);
}

/// By default, large tiles wherever they are over half full and each processor gets two at once.
Tiles choose_tiles(const Target& target, const Problem& problem, std::size_t candidate) {
  if (candidate > 0) return kAlternatives.at(candidate - 1);
  const bool fills =
      std::min(problem.m(), problem.n()) > kSmall.side &&
      count_blocks(kLarge, problem) >= std::max(2 * target.processors, kFewestLargeTiles);
  return fills ? kLarge : kSmall;
}

std::vector<autotune::Candidate> list_tiles() {
  std::vector<autotune::Candidate> list{{"default", kTilesRevision}};
  for (const Tiles& tiles : kAlternatives)
    list.push_back({fmt::format("{0}x{0}x{1}", tiles.side, tiles.depth), kTilesRevision});
  return list;
}

bool offers_tiles(const Target& target, const Problem& problem, std::size_t candidate) {
  const Tiles tiles = choose_tiles(target, problem, candidate);
  return tiles.shared_bytes() <= target.shared_bytes &&
         (candidate == 0 || tiles != choose_tiles(target, problem, 0));
}

void run_tiles(const Stream& stream, const Problem& problem, std::size_t candidate) {
  static libs::Family<GeneralConfig> family("gemm_general", trace_general);
  const Tiles tiles = choose_tiles(stream.device().target(), problem, candidate);
  const View b = problem.b.transpose(0, 1);
  const GeneralConfig config{tiles, Reading(problem.a), Reading(b)};
  libs::Arguments arguments;
  arguments.in("a", config.a.argument(problem.a))
      .in("b", config.b.argument(b))
      .size("k", problem.k())
      .scalar("tile_rows", DType::i32, ceil_div(problem.m(), tiles.side));
  Epilogue::bind(arguments, problem);
  family.launch(stream, config, {.block = tiles.threads()},
                {.blocks = count_blocks(tiles, problem)}, arguments);
}

}  // namespace

const TunedSchedule kGeneralSchedule{list_tiles, offers_tiles, run_tiles};

}  // namespace heddle::blas
