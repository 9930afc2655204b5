// The packed matrix product, for targets whose blocks run on one core.
//
// A block owns a rectangle of the result and goes through K a slab at a time. It packs the slab of
// `b` as panels that stay in the second-level cache, and then passes each strip of `a` over
// them, a tile of registers at a time.
#include <algorithm>
#include <array>
#include <limits>

#include "base/math.h"
#include "libs/blas/decoder.h"
#include "libs/blas/epilogue.h"
#include "libs/blas/expert_rows.h"
#include "libs/blas/walk.h"
#include "libs/serial.h"

namespace heddle::blas {
namespace {

using namespace kernel;

// Slabs are whole units of quantised weights.
constexpr int kSlabUnit = kGroupWeights;
// Six rows read little enough of `a` for each sum. Twelve, half as wide, ran an eighth slower.
constexpr int kTileRows = 6;
// The most bytes in a block's panels.
constexpr int kMostPanelBytes = 1 << 20;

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

constexpr int kBlockingRevision = 2;
constexpr std::array<BlockingCandidate, 7> kBlockings{{{"default"},
                                                       {"depth_128", {.depth = 128}},
                                                       {"depth_512", {.depth = 512}},
                                                       {"small_panels", {.cache_fifths = 1}},
                                                       {"large_panels", {.cache_fifths = 4}},
                                                       {"blocks_x2", {}, 2},
                                                       {"blocks_x4", {}, 4}}};

/// The width of a register tile and the largest sizes of a block.
struct Blocking {
  Blocking(const Target& target, const PanelConfig& config, DType sums)
      : width(target.vector_bytes / size_of(sums)),
        // Three quarters of the registers hold sums: 6 x 64 of f32 with AVX-512, 6 x 16 with AVX2.
        tile_columns(width * target.vector_registers / 8),
        columns(fit(target.l2_bytes * config.cache_fifths / 5 / size_of(sums) / config.depth,
                    kMostPanelBytes / size_of(sums) / config.depth, tile_columns)),
        rows(fit(target.shared_bytes * 3 / 4 / size_of(sums) / columns, 4096, kTileRows)) {}

  static int fit(std::int64_t room, std::int64_t most, int unit) {
    return static_cast<int>(std::max<std::int64_t>(std::min(room, most) / unit, 1) * unit);
  }

  int width;
  int tile_columns;
  int columns;
  int rows;
};

class PackedGemm {
 public:
  PackedGemm(const PanelConfig& config, const libs::Inputs& inputs, const Work& work)
      : config_(config), inputs_(inputs), work_(work) {}

  void run() const {
    const Value k = work_.k_end;
    const Value slab_depth = inputs_.scalar("slab_depth");
    // With a single slab no sums are kept, and every tile passes through the same place.
    const Value tile_step = select(k - work_.k_begin > slab_depth, constant(DType::i64, 1), 0);
    for (const Value start : range(work_.k_begin, max(k, work_.k_begin + 1), slab_depth)) {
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

  Value decode(const Value& column, const Value& k) const {
    const Value n = column + first_weight_;
    const Decoder decoder(inputs_);
    const Value within = k & (8 * decoder.planes() - 1);
    return decoder.decode(decoder.load_unit(n, k - within), within, width_,
                          decoder.load_group(n, k), false);
  }

  void pack_b(const Slab& slab) const {
    const Value columns = (columns_ + (size_.tile_columns - 1)) & -size_.tile_columns;
    const bool quantized = Decoder::is_bound(inputs_);
    if (!quantized && (b_.has_unit_stride(1) || !b_.has_unit_stride(0))) {
      for (const Value k : range(slab.depth)) {
        for (const Value column : range(0, columns, width_)) {
          const Value n = first_column_ + column;
          b_.memory().prefetch(b_.index({slab.start + k + 2, n}));
          const Value part =
              b_.load({slab.start + k, n}, width_, {.when = below(column, columns_)});
          panels_.store(panel_index(k, column), cast(part, dtype_));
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
          if (quantized) {
            square.push_back(decode(n, slab.start + k));
            continue;
          }
          const Value index = b_.index({slab.start + k, n});
          b_.memory().prefetch(index + b_.stride(1) * width_);
          square.push_back(cast(b_.memory().load(index, width_, inside), dtype_));
        }
        for (int i = 0; const Value& vector : libs::transpose(square)) {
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
          strip_.store(strip_index(i, k), cast(part, dtype_));
        }
      }
      return;
    }
    for (const Value i : range(constant(DType::i64, kTileRows))) {
      const Value end = select(i < count, slab.depth, 0);
      for (const Value k : range(0, slab.depth, width_)) {
        const Value part = a_.load({m + i, slab.start + k}, width_, {.when = below(k, end)});
        strip_.store(strip_index(i, k), cast(part, dtype_));
      }
    }
  }

  /// Adds the product of the strip and one panel to the tile's sums.
  void multiply(const Slab& slab, const Value& row, const Value& column, const Value& tile) const {
    const int vectors = size_.tile_columns / width_;
    const Registers totals({dtype_, width_}, kTileRows * vectors);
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
    if_(slab.start > work_.k_begin, [&] {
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
  const Work& work_;
  const Epilogue epilogue_{inputs_, work_.out};
  const libs::Array a_ = inputs_.array("a").select(work_.a);
  const libs::Array b_ = inputs_.array("b").select(work_.b);
  const DType dtype_ = ir::sum_dtype(a_.dtype());
  const Blocking size_{target(), config_, dtype_};
  // The extra line keeps rows and panels from falling into the same sets of the cache.
  const int padded_depth_ = config_.depth + libs::kCacheLine / size_of(dtype_);
  const int width_ = size_.width;
  const int strip_rows_ = static_cast<int>(round_up(kTileRows, width_));
  const Value first_weight_ = ExpertRows::first_weight(inputs_, work_.b);
  const Value first_row_ = work_.row;
  const Value first_column_ = work_.column;
  const Value rows_ = min(work_.row_end - first_row_, inputs_.scalar("tile_height"));
  const Value columns_ = min(inputs_.scalar("n") - first_column_, inputs_.scalar("tile_width"));
  const Shared<Dynamic> strip_ = libs::lines_of(dtype_, strip_rows_* padded_depth_);
  const Shared<Dynamic> panels_ = libs::lines_of(dtype_, size_.columns* padded_depth_);
  const Shared<Dynamic> sums_ = libs::lines_of(dtype_, size_.rows* size_.columns);
};

void trace_packed(const PanelConfig& config, const libs::Inputs& inputs) {
  const Walk walk(inputs, DType::i64);
  if (inputs.has("row_groups")) return_if(block_index() >= walk.count());
  PackedGemm(config, inputs, walk.at(block_index())).run();
}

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
      : block(choose_block(problem, Blocking(target, candidate.config, problem.sum_dtype()),
                           ceil_div(std::int64_t{target.processors} * candidate.blocks_per_thread,
                                    problem.matrices()))) {
    const std::int64_t k = std::max<std::int64_t>(problem.k(), 1);
    slab_depth = round_up(ceil_div(k, ceil_div(k, candidate.config.depth)), kSlabUnit);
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

void run_blocking(const Stream& stream, const Problem& whole, std::size_t candidate) {
  static libs::Family<PanelConfig> family("gemm_cpu", trace_packed);
  const Cuts cuts(stream.device().target(), whole, kBlockings.at(candidate));
  run_in_parts(stream, whole, std::max(whole.options.splits, 1), [&](const Problem& problem) {
    libs::Arguments arguments;
    arguments.in("a", problem.a).in("b", problem.b).size("slab_depth", cuts.slab_depth);
    if (problem.weights) Decoder::bind(arguments, *problem.weights);
    Epilogue::bind(arguments, problem);
    const std::int64_t blocks =
        Walk::bind(stream, arguments, problem, {cuts.block.rows, cuts.block.columns, kSlabUnit});
    family.launch(stream, kBlockings.at(candidate).config, {.block = 1}, {.blocks = blocks},
                  arguments);
  });
}

}  // namespace

const TunedSchedule kCpuSchedule{"gemm_cpu", list_blockings, offers_blocking, run_blocking};

}  // namespace heddle::blas
