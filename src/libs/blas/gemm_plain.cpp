// The schedule for any GPU: tiles through shared memory, and plain arithmetic.
#include <fmt/format.h>

#include "base/math.h"
#include "libs/blas/epilogue.h"
#include "libs/blas/walk.h"
#include "libs/tuner.h"

namespace heddle::blas {

using namespace kernel;

namespace {

// The 32-bit elements of the widest access.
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
  int shared_bytes(DType sums) const { return 2 * depth * pitch() * size_of(sums); }

  friend bool operator==(const Tiles&, const Tiles&) = default;
};

constexpr Tiles kTiny{16, 16, 2};
constexpr Tiles kSmall{};
constexpr Tiles kLarge{128, 8, 8};
// A smaller product does not repay the compiling of a second kernel.
constexpr int kFewestLargeTiles = 64;
constexpr int kTilesRevision = 3;
constexpr std::array<Tiles, 4> kAlternatives{{kLarge, {128, 16, 8}, {64, 32, 4}, {32, 32, 2}}};

/// How threads read an operand [..., rows, K]. The kernel gets it with the axis that they follow
/// last.
struct Reading {
  bool along_rows = false;
  int lanes = 1;

  explicit Reading(const View& matrix)
      : along_rows(matrix.stride(-1) != 1 && matrix.stride(-2) == 1),
        lanes(libs::has_whole_vectors(argument(matrix)) ? widest(matrix.dtype()) : 1) {}

  View argument(const View& matrix) const { return along_rows ? matrix.transpose(-2, -1) : matrix; }
  static int widest(DType dtype) { return std::min(kQuad, 16 / size_of(dtype)); }

  friend bool operator==(const Reading&, const Reading&) = default;
};

struct PlainConfig {
  Tiles tiles;
  Reading a;
  Reading b;

  friend bool operator==(const PlainConfig&, const PlainConfig&) = default;
};

/// Moves side x depth pieces of an operand into shared memory, in the dtype of the sums and with K
/// outermost.
class Loader {
 public:
  Loader(const PlainConfig& config, const Reading& reading, const libs::Array& matrix,
         const Value& first_row, const Value& rows, const Value& k)
      : tiles_(config.tiles),
        reading_(reading),
        matrix_(matrix),
        first_row_(first_row),
        rows_(rows),
        k_(k),
        tile_(ir::sum_dtype(matrix.dtype()), std::int64_t{tiles_.depth} * tiles_.pitch()),
        fetched_(tiles_.side * tiles_.depth / (tiles_.threads() * reading.lanes),
                 Variable(constant({tile_.dtype(), reading.lanes}, 0))) {}

  void fetch(const Value& start) {
    for (int i = 0; i < std::ssize(fetched_); ++i) {
      const auto [row_in_tile, depth_in_tile] = place(i);
      const Value row = first_row_ + row_in_tile;
      const Value depth = start + depth_in_tile;
      const Access access{.when = (row < rows_) & (depth < k_), .aligned = true};
      fetched_[i] = cast(reading_.along_rows ? matrix_.load({depth, row}, reading_.lanes, access)
                                             : matrix_.load({row, depth}, reading_.lanes, access),
                         tile_.dtype());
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

void trace_plain(const PlainConfig& config, const libs::Inputs& inputs) {
  const Tiles& tiles = config.tiles;
  const int strip = tiles.strip();
  const int strips = tiles.strips();
  const Walk walk(inputs, inputs.has("long_sides") ? DType::i64 : DType::i32);
  if (inputs.has("row_groups")) return_if(block_index() >= walk.count());
  const Work work = walk.at(block_index());
  const Value n = cast(inputs.scalar("n"), work.row.dtype());
  // Each 32 threads take 4 patches by 8, which is the fewest distinct loads for them.
  const int across = std::min(tiles.patches(), 8);
  const Value team = thread_index() / (across * tiles.patches());
  const Value row = thread_index() / across % tiles.patches() * strip;
  const Value column = (team * across + thread_index() % across) * strip;
  std::array loaders{
      Loader(config, config.a, inputs.array("a").select(work.a), work.row, work.row_end,
             work.k_end),
      Loader(config, config.b, inputs.array("b").select(work.b), work.column, n, work.k_end)};
  // For each row of the patch, each strip of its columns.
  const Type sum_type(ir::sum_dtype(inputs.array("a").dtype()), strip);
  std::vector<std::vector<Variable>> sums(
      tiles.patch, std::vector<Variable>(strips, Variable(constant(sum_type, 0))));

  // A second stage would save a barrier a step, but its addresses cost more than that.
  for (Loader& loader : loaders) loader.fetch(work.k_begin);
  for (const Value start : range(work.k_begin, work.k_end, tiles.depth).unroll(1)) {
    for (const Loader& loader : loaders) loader.publish();
    barrier();
    for (Loader& loader : loaders) loader.fetch(start + tiles.depth);
    for (int depth = 0; depth < tiles.depth; ++depth) {
      const std::vector<Value> a = loaders[0].patch(row, depth);
      const std::vector<Value> b = loaders[1].patch(column, depth);
      for (int i = 0; i < tiles.patch; ++i) {
        const Value x = lane(a[i / strip], i % strip);
        // Compilers fuse f64 where that is quick; WebGPU would spell an exact `fma` in integers.
        for (int j = 0; j < strips; ++j)
          sums[i][j] = x.dtype() == DType::f32 ? fma(x, b[j], sums[i][j]) : x * b[j] + sums[i][j];
      }
    }
    barrier();
  }

  // The loop has no register to keep the tile in, so it is found again, by a way that compilers do
  // not recognise.
  const Work same = walk.at(cast(global_index() / tiles.threads(), DType::i32));
  const Epilogue epilogue(inputs, same.out);
  for (int j = 0; j < strips; ++j) {
    const Value at_column = same.column + column + j * tiles.strip_distance();
    const Value columns_inside = at_column + iota(DType::i32, strip) < n;
    for (int i = 0; i < tiles.patch; ++i) {
      const Value at_row = same.row + row + (i / strip * tiles.strip_distance() + i % strip);
      const Value inside = inputs.has("whole_strips") ? at_column < n : columns_inside;
      const Access access{.when = inside & (at_row < same.row_end), .aligned = true};
      epilogue.prepare(at_row, at_column, strip, access)({sums[i][j]});
    }
  }
}

TileShape shape_of(const Tiles& tiles) { return {tiles.side, tiles.side, tiles.depth}; }

/// By default, large tiles wherever they are over half full and each processor gets two at once.
Tiles choose_tiles(const Target& target, const Problem& problem, std::size_t candidate) {
  if (candidate > 0) return kAlternatives.at(candidate - 1);
  if (kSmall.shared_bytes(problem.sum_dtype()) > target.shared_bytes ||
      (std::max(problem.m(), problem.n()) <= kTiny.side && problem.matrices() > 1))
    return kTiny;
  const bool fills =
      std::min(problem.m(), problem.n()) > kSmall.side && size_of(problem.sum_dtype()) == 4 &&
      shape_of(kLarge).count(problem) >= std::max(2 * target.processors, kFewestLargeTiles);
  return fills ? kLarge : kSmall;
}

std::vector<autotune::Candidate> list_tiles() {
  return libs::candidates_of(kAlternatives, kTilesRevision, [](const Tiles& tiles) {
    return fmt::format("{0}x{0}x{1}", tiles.side, tiles.depth);
  });
}

bool offers_tiles(const Target& target, const Problem& problem, std::size_t candidate) {
  const Tiles tiles = choose_tiles(target, problem, candidate);
  const DType sums = problem.sum_dtype();
  return tiles.shared_bytes(sums) <= target.shared_bytes && tiles.patch * size_of(sums) <= 32 &&
         tiles != choose_tiles(target, problem, 0);
}

void run_tiles(const Stream& stream, const Problem& whole, std::size_t candidate) {
  static libs::Family<PlainConfig> family("gemm_plain", trace_plain);
  const Target& target = stream.device().target();
  const Tiles tiles = choose_tiles(target, whole, candidate);
  const View b = whole.b.transpose(-2, -1);
  PlainConfig config{tiles, Reading(whole.a), Reading(b)};
  // A group starts anywhere, and so cannot be read in vectors along the axis that it cuts.
  if (whole.grouping == (config.a.along_rows ? Grouping::rows : Grouping::depth))
    config.a.lanes = 1;
  if (whole.grouping == Grouping::depth && !config.b.along_rows) config.b.lanes = 1;
  constexpr int kShortestPart = 256;
  const int parts =
      choose_parts(whole, shape_of(tiles).count(whole), ceil_div(whole.k(), tiles.depth),
                   std::int64_t{2} * target.processors, kShortestPart / tiles.depth);
  run_in_parts(stream, whole, parts, [&](const Problem& problem) {
    libs::Arguments arguments;
    arguments.in("a", config.a.argument(problem.a)).in("b", config.b.argument(b));
    arguments.flag("long_sides", std::max({problem.m(), problem.n(), problem.k()}) > 1 << 30);
    Epilogue::bind(arguments.flag("whole_strips", problem.n() % kQuad == 0), problem);
    const std::int64_t blocks = Walk::bind(stream, arguments, problem, shape_of(tiles));
    family.launch(
        stream, config,
        {.block = tiles.threads(), .resident_blocks = size_of(whole.sum_dtype()) == 8 ? 1 : 2},
        {.blocks = blocks}, arguments);
  });
}

}  // namespace

const TunedSchedule kPlainSchedule{"gemm_plain", list_tiles, offers_tiles, run_tiles};

}  // namespace heddle::blas
