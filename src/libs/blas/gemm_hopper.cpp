// The Hopper schedule for f16 and bf16.
//
// Blocks stay resident and walk the output's tiles. In each, one thread feeds a ring of stages by
// tensor copies while two warpgroups multiply 64 rows each. The blocks of a cluster take tiles one
// above the other, and each fetches its share of their common tile of `b` for all.
#include <algorithm>
#include <array>

#include "base/math.h"
#include "libs/blas/epilogue.h"
#include "libs/pipeline.h"

namespace heddle::blas {

using namespace kernel;

namespace {

constexpr int kTileRows = 128;
constexpr int kDepth = 64;  // One 128-byte swizzled row.
// 132 tiles in a band of this height are nearly a square, which has the least operands to fetch.
constexpr int kBandTiles = 16;
constexpr int kWarpgroupRows = 64;
constexpr int kWarpRows = 16;
constexpr int kConsumerWarps = kTileRows / kWarpRows;
constexpr int kThreads = 32 * (kConsumerWarps + 4);
// Each warp stores its rows in pieces of this many columns, through two buffers in turn.
constexpr int kPieceColumns = 64;
constexpr int kPieceBuffers = 2;
constexpr int kPieceBytes = kConsumerWarps * kPieceBuffers * kWarpRows * kPieceColumns * 2;
// 128 * 40 + 256 * 232 registers are the 384 * 168 that the block starts with.
constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;

struct Config {
  int tile_columns;
  int stages;
  int cluster;
  Transposed transposed;

  friend bool operator==(const Config&, const Config&) = default;
};

TileLayout operand_layout(DType dtype, int side, bool transposed) {
  return transposed ? TileLayout{dtype, kDepth, side} : TileLayout{dtype, side, kDepth};
}

SharedTile part_of(const SharedTile& tile, bool transposed, const Value& first, int count) {
  return transposed ? tile.columns(first, count) : tile.rows(first, count);
}

class HopperGemm {
 public:
  HopperGemm(const Config& config, const libs::Inputs& inputs)
      : config_(config),
        inputs_(inputs),
        a_(inputs.tensor_map("a").layout(), config.stages),
        b_(operand_layout(a_.layout().dtype, config.tile_columns, config.transposed.b),
           config.stages),
        pieces_(inputs.has("out_tiles")
                    ? std::optional(SharedTile(inputs.tensor_map("out_tiles").layout(),
                                               kConsumerWarps * kPieceBuffers))
                    : std::nullopt),
        rank_(config.cluster > 1 ? Value(cluster_rank()) : Value(0)),
        pipeline_(config.stages, kConsumerWarps, config.cluster) {}

  void trace() {
    release_next();
    await_previous();
    if_(
        subgroup_index() >= kConsumerWarps,
        [&] {
          shrink_registers(kProducerRegisters);
          if_(thread_index() == 32 * kConsumerWarps, [&] { produce(); });
        },
        [&] {
          grow_registers(kConsumerRegisters);
          consume();
        });
  }

 private:
  /// Clusters go down bands of a few tile rows, column by column, so that the tiles in progress at
  /// any time share their operands in the L2 cache.
  void for_each_tile(const std::function<void(const Value& row, const Value& column)>& body) const {
    const Value rows = inputs_.scalar("cluster_rows");
    const Value columns = inputs_.scalar("tile_columns");
    const Value band_rows = kBandTiles / config_.cluster;
    const Value first_tile = block_index() / config_.cluster;
    for (const Value tile :
         range(first_tile, rows * columns, block_count() / config_.cluster).unroll(1)) {
      const Value band = tile / (band_rows * columns);
      const Value within = tile - band * band_rows * columns;
      const Value height = min(band_rows, rows - band * band_rows);
      const Value row = band * band_rows + within % height;
      // Every other band runs backwards, and starts on the columns that are still cached.
      const Value column = select((band & 1) == 0, within / height, columns - 1 - within / height);
      body((row * config_.cluster + rank_) * kTileRows, column * config_.tile_columns);
    }
  }

  void produce() {
    const auto corner = [](bool transposed, const Value& side, const Value& k) {
      return transposed ? std::vector{k, side} : std::vector{side, k};
    };
    const int share = config_.tile_columns / config_.cluster;
    const int blocks = config_.cluster > 1 ? (1 << config_.cluster) - 1 : 0;
    for_each_tile([&](const Value& row, const Value& column) {
      for (const Value k : range(0, inputs_.scalar("k"), kDepth).unroll(1)) {
        const MBarrier full = pipeline_.acquire(a_.layout().bytes() + b_.layout().bytes());
        inputs_.tensor_map("a").load(a_.stage(pipeline_.stage()),
                                     corner(config_.transposed.a, row, k), full);
        inputs_.tensor_map("b").load(
            part_of(b_.stage(pipeline_.stage()), config_.transposed.b, rank_ * share, share),
            corner(config_.transposed.b, column + rank_ * share, k), full, blocks);
        pipeline_.advance();
      }
    });
    pipeline_.drain();
  }

  void consume() {
    const Accumulator sums(config_.tile_columns);
    const Value first_row = (subgroup_index() >> 2) * kWarpgroupRows;
    const SharedTile own_a = part_of(a_, config_.transposed.a, first_row, kWarpgroupRows);
    for_each_tile([&](const Value& row, const Value& column) {
      for (const Value k : range(0, inputs_.scalar("k"), kDepth).unroll(1)) {
        pipeline_.wait_until_full();
        sums.fence();
        sums.wgmma(own_a.stage(pipeline_.stage()), b_.stage(pipeline_.stage()), k > 0,
                   config_.transposed);
        Accumulator::commit();
        // One stage's multiplication stays in flight, so the tensor cores never wait for this loop.
        sums.wait(1);
        if_(k > 0, [&] { pipeline_.release_previous(); });
        pipeline_.advance();
      }
      sums.wait(0);
      pipeline_.release_previous();
      if (pieces_) {
        store_by_tiles(sums, row + first_row, column);
      } else {
        store_directly(sums, row + first_row, column);
      }
    });
    if (pieces_) if_(lane_index() == 0, [] { tensor_store_wait(); });
  }

  /// Two neighbouring sums, where they belong, and whether that is inside the matrix.
  struct Pair {
    Value sums;
    Value row;
    Value column;
    Access access;
  };

  Pair pair_at(const Accumulator& sums, int index, const Value& first_row,
               const Value& first_column) const {
    const Value row = first_row + Accumulator::row(index);
    const Value column = first_column + Accumulator::column(index);
    const Value last = inputs_.has("odd_columns") ? column + iota(DType::i32, 2) : column;
    const Value inside = (row < cast(inputs_.scalar("m"), DType::i32)) &
                         (last < cast(inputs_.scalar("n"), DType::i32));
    return {concatenate({sums.get(index), sums.get(index + 1)}),
            row,
            column,
            {.when = inside, .aligned = true}};
  }

  void store_directly(const Accumulator& sums, const Value& row, const Value& column) const {
    const Epilogue epilogue(inputs_);
    for (int index = 0; index < sums.size(); index += 2) {
      const Pair pair = pair_at(sums, index, row, column);
      epilogue.prepare(pair.row, pair.column, 2, pair.access)({pair.sums});
    }
  }

  /// Warps work apart here, so none waits for another, and the copies run behind the next tile.
  void store_by_tiles(const Accumulator& sums, const Value& row, const Value& column) const {
    constexpr int kBlockColumns = 16;  // Of one `store_matrices`.
    const Epilogue epilogue(inputs_);
    const int pieces = config_.tile_columns / kPieceColumns;
    for (int piece = 0; piece < pieces; ++piece) {
      const SharedTile buffer =
          pieces_->stage(subgroup_index() * kPieceBuffers + piece % kPieceBuffers);
      if_(lane_index() == 0, [&] { tensor_store_wait(std::min(pieces, kPieceBuffers) - 1); });
      subgroup_barrier();
      for (int offset = 0; offset < kPieceColumns; offset += kBlockColumns) {
        std::vector<Value> results;
        for (int index = 0; index < kBlockColumns / 2; index += 2) {
          const Pair pair =
              pair_at(sums, (piece * kPieceColumns + offset) / 2 + index, row, column);
          results.push_back(cast(epilogue.apply(pair.row, pair.column, pair.sums, pair.access),
                                 buffer.layout().dtype));
        }
        store_matrices(buffer.memory(),
                       buffer.index(lane_index() & 15, offset + (lane_index() >> 4) * 8),
                       concatenate(results));
      }
      fence_async();
      subgroup_barrier();
      if_(lane_index() == 0, [&] {
        inputs_.tensor_map("out_tiles")
            .store(buffer,
                   {row + (subgroup_index() & 3) * kWarpRows, column + piece * kPieceColumns});
        tensor_store_commit();
      });
    }
  }

  const Config& config_;
  const libs::Inputs& inputs_;
  SharedTile a_;
  SharedTile b_;
  std::optional<SharedTile> pieces_;
  Value rank_;
  libs::Pipeline pipeline_;
};

/// The width whose rounds of tiles end soonest. A narrow tile reads more for each product.
int choose_tile_columns(const Target& target, const Problem& problem) {
  constexpr int kOverheadColumns = 32;
  const auto cost = [&](int columns) {
    const std::int64_t tiles = ceil_div(problem.m(), kTileRows) * ceil_div(problem.n(), columns);
    return ceil_div(tiles, target.processors) * (columns + kOverheadColumns);
  };
  return std::ranges::min({256, 128, 64}, {}, cost);
}

/// An operand [side, K] as it lies in memory, and whether that is [K, side].
std::pair<View, bool> as_stored(const View& operand) {
  const bool transposed = !TiledView::accepts(operand);
  return {transposed ? operand.transpose(0, 1) : operand, transposed};
}

struct Tiling {
  int columns;
  int cluster;

  friend bool operator==(const Tiling&, const Tiling&) = default;
};

constexpr int kTilingRevision = 1;
// The candidates after the heuristic. Half of 64 columns is less than a swizzled row.
constexpr std::array<Tiling, 5> kTilings{{{256, 2}, {256, 1}, {128, 2}, {128, 1}, {64, 1}}};

Tiling choose_tiling(const Target& target, const Problem& problem) {
  const int columns = choose_tile_columns(target, problem);
  const std::int64_t tile_rows = ceil_div(problem.m(), kTileRows);
  // With an odd number of tile rows a cluster's last block would idle, which matters when they are
  // few.
  const bool pairs =
      target.has(Feature::clusters) && columns > 64 && (tile_rows % 2 == 0 || tile_rows > 16);
  return {columns, pairs ? 2 : 1};
}

std::vector<autotune::Candidate> list_tilings() {
  std::vector<autotune::Candidate> list{{"default", kTilingRevision}};
  for (const auto& [columns, cluster] : kTilings) {
    list.push_back(
        {"128x" + std::to_string(columns) + (cluster > 1 ? "_pairs" : ""), kTilingRevision});
  }
  return list;
}

bool offers_tiling(const Target& target, const Problem& problem, std::size_t candidate) {
  const Tiling tiling = kTilings.at(candidate - 1);
  const bool can_pair = target.has(Feature::clusters) && problem.m() > kTileRows;
  return (tiling.cluster == 1 || can_pair) && tiling != choose_tiling(target, problem);
}

void run_tiling(const Stream& stream, const Problem& problem, std::size_t candidate) {
  static libs::Family<Config> family(
      "gemm_hopper",
      [](const Config& config, const libs::Inputs& inputs) { HopperGemm(config, inputs).trace(); });
  const Target& target = stream.device().target();
  const DType dtype = problem.a.dtype();
  const auto [a, a_transposed] = as_stored(problem.a);
  const auto [b, b_transposed] = as_stored(problem.b.transpose(0, 1));
  const auto [columns, cluster] =
      candidate == 0 ? choose_tiling(target, problem) : kTilings.at(candidate - 1);
  const std::int64_t tile_rows = ceil_div(problem.m(), kTileRows);
  constexpr int kBarrierBytes = 1024;
  const int stages = std::min(8, (target.shared_bytes - kPieceBytes - kBarrierBytes) /
                                     ((kTileRows + columns) * kDepth * 2));

  const std::int64_t cluster_rows = ceil_div(tile_rows, cluster);
  const std::int64_t tile_columns = ceil_div(problem.n(), columns);
  libs::Arguments arguments;
  arguments.tensor_map("a", {a, operand_layout(dtype, kTileRows, a_transposed)});
  arguments.tensor_map("b", {b, operand_layout(dtype, columns / cluster, b_transposed)});
  if (is_floating(problem.out.dtype()) && size_of(problem.out.dtype()) == 2 &&
      libs::has_whole_vectors(problem.out) && TiledView::accepts(problem.out)) {
    arguments.tensor_map("out_tiles",
                         {problem.out, {problem.out.dtype(), kWarpRows, kPieceColumns}}, true);
  }
  arguments.scalar("k", DType::i32, problem.k()).flag("odd_columns", problem.n() % 2 != 0);
  arguments.scalar("cluster_rows", DType::i32, cluster_rows)
      .scalar("tile_columns", DType::i32, tile_columns);
  Epilogue::bind(arguments, problem);
  const std::int64_t clusters =
      std::min<std::int64_t>(cluster_rows * tile_columns, target.processors / cluster);
  family.launch(stream, {columns, stages, cluster, {a_transposed, b_transposed}},
                {.block = kThreads, .cluster = cluster, .resident_blocks = 1},
                {.blocks = clusters * cluster}, arguments);
}

}  // namespace

const TunedSchedule kHopperSchedule{list_tilings, offers_tiling, run_tiling};

bool suits_hopper(const Target& target, const Problem& problem) {
  constexpr std::int64_t kLargestSide = 1 << 30;
  const DType dtype = problem.a.dtype();
  return target.has(Feature::warpgroup_matrix) && target.has(Feature::tensor_copy) &&
         size_of(dtype) == 2 && problem.b.dtype() == dtype &&
         std::max({problem.m(), problem.n(), problem.k()}) <= kLargestSide &&
         TiledView::accepts(as_stored(problem.a).first) &&
         TiledView::accepts(as_stored(problem.b.transpose(0, 1)).first);
}

}  // namespace heddle::blas
