// The packed matrix product, for targets whose blocks run on one core.
//
// A block owns a rectangle of the result and goes through K a slab at a time. It packs the slab of
// `b` as f32 panels that stay in the second-level cache, and then passes each strip of `a` over
// them, a tile of registers at a time.
#include <algorithm>
#include <array>
#include <limits>

#include "base/math.h"
#include "libs/blas/epilogue.h"
#include "libs/serial.h"

namespace heddle::blas {
namespace {

using namespace kernel;
using libs::floats;

constexpr int kLineFloats = libs::kCacheLine / 4;
// Six rows read little enough of `a` for each sum. Twelve, half as wide, ran an eighth slower.
constexpr int kTileRows = 6;
// The most floats in a block's panels.
constexpr int kMostPanelFloats = 256 << 10;

struct PanelConfig {
  // The deepest slab. More saves little traffic in sums, and leaves room for fewer panels.
  int depth = 256;
  // The panels' share of the second-level cache. Most is left to what streams past them.
  int cache_fifths = 2;

  friend bool operator==(const PanelConfig&, const PanelConfig&) = default;
};

struct BlockingCandidate {
  const char* name;
  PanelConfig config = {};
  // More blocks pack more, but even out threads of unequal speed.
  int blocks_per_thread = 1;
};

constexpr int kBlockingRevision = 1;
constexpr std::array<BlockingCandidate, 7> kBlockings{{{"default"},
                                                       {"depth_128", {.depth = 128}},
                                                       {"depth_512", {.depth = 512}},
                                                       {"small_panels", {.cache_fifths = 1}},
                                                       {"large_panels", {.cache_fifths = 4}},
                                                       {"blocks_x2", {}, 2},
                                                       {"blocks_x4", {}, 4}}};

/// The width of a register tile and the largest sizes of a block.
struct Blocking {
  Blocking(const Target& target, const PanelConfig& config)
      : width(target.vector_bytes / 4),
        // Three quarters of the registers hold sums: 6 x 64 with AVX-512, 6 x 16 with AVX2.
        tile_columns(width * target.vector_registers / 8),
        columns(fit(target.l2_bytes * config.cache_fifths / 5 / 4 / config.depth,
                    kMostPanelFloats / config.depth, tile_columns)),
        rows(fit(target.shared_bytes * 3 / 4 / 4 / columns, 4096, kTileRows)) {}

  static int fit(std::int64_t room, std::int64_t most, int unit) {
    return static_cast<int>(std::max<std::int64_t>(std::min(room, most) / unit, 1) * unit);
  }

  int width;
  int tile_columns;
  int columns;
  int rows;
};

/// Exchanges the rows and the lanes of a square of vectors.
std::vector<Value> transpose(std::vector<Value> rows) {
  const int count = static_cast<int>(rows.size());
  for (int round = 1; round < count; round *= 2) {
    std::vector<Value> next;
    for (int i = 0; i < count; ++i) {
      std::vector<int> lanes;
      lanes.reserve(count);
      for (int lane = 0; lane < count; ++lane) {
        lanes.push_back((i % 2 * count + lane) / 2 + lane % 2 * count);
      }
      next.push_back(pick_lanes(concatenate({rows[i / 2], rows[(i + count) / 2]}), lanes));
    }
    rows.swap(next);
  }
  return rows;
}

class PackedGemm {
 public:
  PackedGemm(const PanelConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs) {}

  void run() const {
    const Value k = inputs_.scalar("k");
    const Value slab_depth = inputs_.scalar("slab_depth");
    // With a single slab no sums are kept, and every tile passes through the same place.
    const Value tile_step = select(k > slab_depth, constant(DType::i64, 1), 0);
    for (const Value start : range(0, max(k, 1), slab_depth)) {
      const Slab slab{start, min(k - start, slab_depth)};
      pack_b(slab);
      for (const Value row : range(0, rows_, kTileRows)) {
        pack_a(slab, row);
        for (const Value column : range(0, columns_, size_.tile_columns)) {
          const Value tile = (row * size_.columns + column * kTileRows) * tile_step;
          multiply(slab, row, column, tile);
          if_(start + slab_depth >= k, [&] { finish(row, column, tile); });
        }
      }
    }
  }

 private:
  /// A stretch of K.
  struct Slab {
    Value start;
    Value depth;
  };

  Value below(const Value& first, const Value& end) const {
    return iota(DType::i32, width_) < cast(max(min(end - first, width_), 0), DType::i32);
  }

  Value panel_index(const Value& k, const Value& column) const {
    const Value within = column & (size_.tile_columns - 1);
    return (column - within) * padded_depth_ + k * size_.tile_columns + within;
  }

  /// A strip lies as `a` does, so that packing never turns it.
  bool strip_by_columns() const { return a_.has_unit_stride(0) && !a_.has_unit_stride(1); }
  Value strip_index(const Value& row, const Value& k) const {
    return strip_by_columns() ? k * strip_rows_ + row : row * padded_depth_ + k;
  }

  void pack_b(const Slab& slab) const {
    const Value columns = (columns_ + (size_.tile_columns - 1)) & -size_.tile_columns;
    if (b_.has_unit_stride(1) || !b_.has_unit_stride(0)) {
      for (const Value k : range(slab.depth)) {
        for (const Value column : range(0, columns, width_)) {
          const Value n = first_column_ + column;
          b_.memory().prefetch(b_.index({slab.start + k + 2, n}));
          panels_.store(panel_index(k, column), b_.load_f32({slab.start + k, n}, width_,
                                                            {.when = below(column, columns_)}));
        }
      }
      return;
    }
    for (const Value column : range(0, columns, width_)) {
      for (const Value k : range(0, slab.depth, width_)) {
        const Access inside{.when = below(k, slab.depth)};
        std::vector<Value> square;
        for (int i = 0; i < width_; ++i) {
          // Columns past the edge repeat the last one, and their sums are dropped.
          const Value n = first_column_ + min(column + i, columns_ - 1);
          const Value index = b_.index({slab.start + k, n});
          b_.memory().prefetch(index + b_.stride(1) * width_);
          square.push_back(cast(b_.memory().load(index, width_, inside), DType::f32));
        }
        for (int i = 0; const Value& vector : transpose(square)) {
          panels_.store(panel_index(k + i++, column), vector);
        }
      }
    }
  }

  void pack_a(const Slab& slab, const Value& row) const {
    const Value m = first_row_ + row;
    const Value count = min(rows_ - row, kTileRows);
    if (strip_by_columns()) {
      for (const Value k : range(slab.depth)) {
        for (const Value i : range(0, constant(DType::i64, strip_rows_), width_)) {
          const Value index = a_.index({m + i, slab.start + k});
          const Value part = a_.memory().load(index, width_, {.when = below(i, count)});
          strip_.store(strip_index(i, k), cast(part, DType::f32));
        }
      }
      return;
    }
    for (const Value i : range(constant(DType::i64, kTileRows))) {
      const Value end = select(i < count, slab.depth, 0);
      for (const Value k : range(0, slab.depth, width_)) {
        strip_.store(strip_index(i, k),
                     a_.load_f32({m + i, slab.start + k}, width_, {.when = below(k, end)}));
      }
    }
  }

  /// Adds the product of the strip and one panel to the tile's sums.
  void multiply(const Slab& slab, const Value& row, const Value& column, const Value& tile) const {
    const int vectors = size_.tile_columns / width_;
    const Registers totals({DType::f32, width_}, kTileRows * vectors);
    const Value panel = column * padded_depth_;
    // Each tile of a strip fetches two more rows of the next strip, a little at each step.
    const Value share = min(column / size_.tile_columns * 2, kTileRows - 2);
    const Value next = a_.index({first_row_ + row + kTileRows + share, slab.start});
    // Unrolled while tracing, this loop makes gcc spill sums; unrolled by gcc, it does not.
    for (const Value k : range(slab.depth).unroll(4)) {
      sums_.prefetch(tile + k * 2);
      for (int i = 0; i < 2 && a_.has_unit_stride(1); ++i) {
        a_.memory().prefetch(next + a_.stride(0) * i + k);
      }
      std::vector<Value> b;
      for (int j = 0; j < size_.tile_columns; j += width_) {
        b.push_back(panels_.load(panel + k * size_.tile_columns + j, width_));
      }
      for (int i = 0; i < kTileRows; ++i) {
        const Value a = strip_[strip_index(constant(DType::i64, i), k)];
        for (int j = 0; j < vectors; ++j) {
          totals.set(i * vectors + j, totals.get(i * vectors + j) + a * b[j]);
        }
      }
    }
    if_(slab.start > 0, [&] {
      for (int i = 0; i < totals.size(); ++i) {
        totals.set(i, totals.get(i) + sums_.load(tile + i * width_, width_));
      }
    });
    for (int i = 0; i < totals.size(); ++i) sums_.store(tile + i * width_, totals.get(i));
  }

  void finish(const Value& row, const Value& column, const Value& tile) const {
    for (const Value i : range(min(rows_ - row, kTileRows))) {
      for (int j = 0; j < size_.tile_columns; j += width_) {
        const Epilogue::Finish store =
            epilogue_.prepare(first_row_ + row + i, first_column_ + column + j, width_,
                              {.when = below(column + j, columns_)});
        store({sums_.load(tile + i * size_.tile_columns + j, width_)});
      }
    }
  }

  const PanelConfig config_;
  const libs::Inputs& inputs_;
  const Epilogue epilogue_{inputs_};
  const Blocking size_{target(), config_};
  // The extra line keeps rows and panels from falling into the same sets of the cache.
  const int padded_depth_ = config_.depth + kLineFloats;
  const int width_ = size_.width;
  const int strip_rows_ = static_cast<int>(round_up(kTileRows, width_));
  const libs::Array a_ = inputs_.array("a");
  const libs::Array b_ = inputs_.array("b");
  const Value first_row_ = inputs_.scalar("block_rows") * block_index(0);
  const Value first_column_ = inputs_.scalar("block_columns") * block_index(1);
  const Value rows_ = min(inputs_.scalar("m") - first_row_, inputs_.scalar("block_rows"));
  const Value columns_ = min(inputs_.scalar("n") - first_column_, inputs_.scalar("block_columns"));
  const Shared<Dynamic> strip_ = floats(strip_rows_ * padded_depth_);
  const Shared<Dynamic> panels_ = floats(size_.columns * padded_depth_);
  const Shared<Dynamic> sums_ = floats(size_.rows * size_.columns);
};

libs::Family<PanelConfig> gemm_kernel{"gemm_cpu",
                                      [](const PanelConfig& config, const libs::Inputs& inputs) {
                                        PackedGemm(config, inputs).run();
                                      }};

struct Rectangle {
  std::int64_t rows;
  std::int64_t columns;

  friend bool operator==(const Rectangle&, const Rectangle&) = default;
};

/// The block that should finish soonest when each thread takes whole blocks.
Rectangle choose_block(const Problem& problem, const Blocking& size, std::int64_t threads) {
  // Packing an element of `b` takes about as long as this many products, and one of `a` half that.
  constexpr std::int64_t kPackingCost = 32;
  const std::int64_t least_down = ceil_div(problem.m(), size.rows);
  const std::int64_t least_across = ceil_div(problem.n(), size.columns);
  Rectangle best{};
  std::int64_t best_cost = std::numeric_limits<std::int64_t>::max();
  for (std::int64_t across = least_across; across < least_across + threads; ++across) {
    const std::int64_t down = round_up(least_down * across, threads) / across;
    const Rectangle block{round_up(ceil_div(problem.m(), down), kTileRows),
                          round_up(ceil_div(problem.n(), across), size.tile_columns)};
    const std::int64_t blocks =
        ceil_div(problem.m(), block.rows) * ceil_div(problem.n(), block.columns);
    const std::int64_t cost = ceil_div(blocks, threads) * (block.rows + kPackingCost) *
                              (block.columns + kPackingCost / 2);
    if (cost < best_cost) {
      best = block;
      best_cost = cost;
    }
  }
  return best;
}

/// How a candidate cuts a problem.
struct Cuts {
  Cuts(const Target& target, const Problem& problem, const BlockingCandidate& candidate)
      : block(choose_block(problem, Blocking(target, candidate.config),
                           std::int64_t{target.processors} * candidate.blocks_per_thread)) {
    const std::int64_t k = std::max<std::int64_t>(problem.k(), 1);
    slab_depth = round_up(ceil_div(k, ceil_div(k, candidate.config.depth)), kLineFloats);
  }

  Rectangle block;
  std::int64_t slab_depth;

  friend bool operator==(const Cuts&, const Cuts&) = default;
};

std::vector<autotune::Candidate> list_blockings() {
  std::vector<autotune::Candidate> list;
  list.reserve(kBlockings.size());
  for (const auto& candidate : kBlockings) list.push_back({candidate.name, kBlockingRevision});
  return list;
}

bool offers_blocking(const Target& target, const Problem& problem, std::size_t candidate) {
  return Cuts(target, problem, kBlockings.at(candidate)) != Cuts(target, problem, kBlockings[0]);
}

void run_blocking(const Stream& stream, const Problem& problem, std::size_t candidate) {
  const auto [block, slab_depth] =
      Cuts(stream.device().target(), problem, kBlockings.at(candidate));
  libs::Arguments arguments;
  arguments.in("a", problem.a).in("b", problem.b).size("k", problem.k());
  arguments.size("slab_depth", slab_depth);
  arguments.size("block_rows", block.rows).size("block_columns", block.columns);
  Epilogue::bind(arguments, problem);
  gemm_kernel.launch(
      stream, kBlockings.at(candidate).config, {.block = 1},
      {.blocks = {ceil_div(problem.m(), block.rows), ceil_div(problem.n(), block.columns)}},
      arguments);
}

}  // namespace

const TunedSchedule kCpuSchedule{list_blockings, offers_blocking, run_blocking};

}  // namespace heddle::blas
