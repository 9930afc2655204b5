// The Hopper schedule, for f16, bf16, tf32, fp8 and i8.
//
// Blocks stay resident and walk the output's tiles. In each, one thread feeds a ring of stages by
// tensor copies while one or two warpgroups multiply 64 rows each. The two blocks of a cluster take
// neighbouring tiles, and each fetches half of their common factor for both. A low-rank product is
// further stages after the last of K, so it costs no pass over the output.
#include <algorithm>
#include <array>

#include "base/math.h"
#include "libs/blas/epilogue.h"
#include "libs/blas/factors.h"
#include "libs/blas/hopper_tiling.h"
#include "libs/pipeline.h"
#include "libs/staging.h"

namespace heddle::blas {

using namespace kernel;
using libs::FactorTile;
using libs::kWarpRows;
using libs::Staging;

namespace {

constexpr int kWarpgroupRows = 64;
constexpr int kPieceBuffers = 2;
constexpr int kMostHopperStages = 8;
// What memory can give a block in the two microseconds or so of a norm. More was no quicker.
constexpr int kHeadStartBytes = 64 << 10;
constexpr int kPrefetchPiece = 512;
// 128 * 40 + 256 * 232 registers are the 384 * 168 that a block of two consumers starts with.
constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;
constexpr std::array<std::string_view, 2> kHalfTiles{"left_tiles", "right_tiles"};

struct HopperConfig {
  HopperTiling tiling;
  int stages;
  Transposed transposed;

  friend bool operator==(const HopperConfig&, const HopperConfig&) = default;
};

/// A stage is one swizzled row deep.
int stage_depth(DType dtype) { return 128 / size_of(dtype); }

TileLayout factor_layout(DType dtype, int side, bool transposed) {
  return FactorTile::layout(dtype, side, stage_depth(dtype), transposed);
}

bool is_staged(DType out) { return is_floating(out) && size_of(out) == 2; }

class HopperGemm {
 public:
  HopperGemm(const HopperConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs) {}

  void trace() {
    if (inputs_.has("b_rows")) prefetch_b();
    release_next();
    await_previous();
    const bool rebudgets = tiling_.rows > kWarpgroupRows;
    if_(
        subgroup_index() >= consumers_,
        [&] {
          if (rebudgets) shrink_registers(kProducerRegisters);
          if_(thread_index() == libs::kWarp * consumers_, [&] { produce(); });
        },
        [&] {
          if (rebudgets) grow_registers(kConsumerRegisters);
          consume();
        });
  }

 private:
  FactorTile make_stages(std::string_view name, int side, bool transposed) const {
    const DType dtype = inputs_.tensor_map(name).layout().dtype;
    return {SharedTile(factor_layout(dtype, side, transposed), config_.stages), transposed};
  }

  void for_each_tile(const std::function<void(const Work&)>& body) const {
    const Walk walk(inputs_, DType::i32);
    const int cluster = tiling_.cluster();
    for (const Value tile :
         range(block_index() / cluster, walk.count(), block_count() / cluster).unroll(1)) {
      const Work both = walk.at(tile);
      body({both.a, both.b, both.out,
            both.row + rank_ * (tiling_.pairs == Pairs::down ? tiling_.rows : 0),
            both.column + rank_ * (tiling_.pairs == Pairs::across ? tiling_.columns : 0),
            both.row_end, both.k_begin, both.k_end});
    }
  }

  /// An empty stretch takes one step too, whose copies lie outside the factors and so are zeros.
  static Value end_of_steps(const Work& work) { return max(work.k_end, work.k_begin + 1); }

  /// A multiple of a stage's depth. Of the parts of K, the first takes the low-rank product.
  Value low_rank_depth(const Work& work) const {
    return select(work.k_begin == 0, inputs_.scalar("rank"), 0);
  }

  /// One for each stage that a tile's consumers take.
  auto steps(const Work& work) const {
    const Value end = end_of_steps(work);
    return range(work.k_begin, inputs_.has("rank") ? end + low_rank_depth(work) : end, depth_)
        .unroll(1);
  }

  /// See `as_windows`. A full stage is one whole window. A group's last depths are the start or the
  /// end of one, and the rest of the box lies outside it.
  std::vector<Value> window_corner(const Work& work, const Value& k, const Value& side) const {
    const Value missing = depth_ - min(work.k_end - k, depth_);
    const Value from_start = k <= cast(inputs_.scalar("k"), DType::i32) - depth_;
    return {select(from_start, k, k - missing), select(from_start, -missing, missing), side};
  }

  void fetch(std::string_view name, const FactorTile& stages, const std::vector<Value>& batch,
             const Value& first, bool shared, const Work& work, const Value& k,
             const MBarrier& full) const {
    const TileLayout& layout = stages.tile.layout();
    const int share = (stages.transposed ? layout.columns : layout.rows) / (shared ? 2 : 1);
    const Value offset = rank_ * (shared ? share : 0);
    const std::vector<Value> place = inputs_.has("depth_groups")
                                         ? window_corner(work, k, first + offset)
                                     : stages.transposed ? std::vector{k, first + offset}
                                                         : std::vector{first + offset, k};
    inputs_.tensor_map(name).load(stages.stage(pipeline_.stage()).part(offset, share),
                                  inputs_.corner(name, batch, place), full, shared ? 0b11 : 0);
  }

  /// With SwiGLU a tile is half gates and half their partners, so each thread has both of a pair.
  void fetch_gated(std::string_view name, const Work& work, const Value& k,
                   const MBarrier& full) const {
    const bool shared = tiling_.pairs == Pairs::down;
    const int half = tiling_.columns / 2;
    for (int i = 0; i < (shared ? 1 : 2); ++i) {
      const Value part = shared ? rank_ : Value(i);
      const Value first = work.column / 2 + part * cast(inputs_.scalar("items"), DType::i32);
      inputs_.tensor_map(name).load(b_.stage(pipeline_.stage()).part(part * half, half),
                                    inputs_.corner(name, work.b, {first, k}), full,
                                    shared ? 0b11 : 0);
    }
  }

  /// With few rows the time is that of reading `b`, which can start while a small kernel before
  /// this one runs.
  void prefetch_b() const {
    const Work work = Walk(inputs_, DType::i32).at(block_index());
    const libs::Array b = inputs_.array("b_rows");
    const int piece = kPrefetchPiece / size_of(b.dtype());
    const Value end = min(work.k_end - (piece - 1), work.k_begin + inputs_.scalar("ahead"));
    const int half = tiling_.columns / 2;
    for (const Value i : range(thread_index(), tiling_.columns, block_size()).unroll(1)) {
      const Value column = is_gated_
                               ? work.column / 2 + i % half + i / half * inputs_.scalar("items")
                               : work.column + i;
      for (const Value k :
           range(work.k_begin, select(column < inputs_.scalar("n"), end, 0), piece).unroll(1))
        b.memory().prefetch(b.index({column, k}), kPrefetchPiece);
    }
  }

  /// Fills a stage for each step, from the two tensor maps.
  void feed(std::string_view a, std::string_view b, const Work& work, const Value& begin,
            const Value& end) {
    for (const Value k : range(begin, end, depth_).unroll(1)) {
      const MBarrier full = pipeline_.acquire(a_.tile.layout().bytes() + b_.tile.layout().bytes());
      fetch(a, a_, work.a, work.row, tiling_.pairs == Pairs::across, work, k, full);
      if (is_gated_) {
        fetch_gated(b, work, k, full);
      } else {
        fetch(b, b_, work.b, work.column, tiling_.pairs == Pairs::down, work, k, full);
      }
      pipeline_.advance();
    }
  }

  void produce() {
    for_each_tile([&](const Work& work) {
      feed("a", "b", work, work.k_begin, end_of_steps(work));
      if (inputs_.has("rank")) feed("thin_a", "thin_b", work, 0, low_rank_depth(work));
    });
    pipeline_.drain();
  }

  SharedTile own_a() const {
    return a_.stage(pipeline_.stage())
        .part((subgroup_index() >> 2) * kWarpgroupRows, kWarpgroupRows);
  }

  void multiply(const Accumulator& sums, const Work& work) {
    for (const Value k : steps(work)) {
      pipeline_.wait_until_full();
      sums.fence();
      sums.wgmma(own_a(), b_.tile.stage(pipeline_.stage()), k > work.k_begin, config_.transposed);
      Accumulator::commit();
      // One stage's multiplication stays in flight, so the tensor cores never wait for this loop.
      sums.wait(1);
      if_(k > work.k_begin, [&] { pipeline_.release_previous(); });
      pipeline_.advance();
    }
    sums.wait(0);
    pipeline_.release_previous();
  }

  /// The tensor cores keep only about 14 bits of a sum of fp8 products, so each stage's is added to
  /// f32 registers. Meanwhile they serve the other warpgroup.
  void multiply_fp8(const Registers& sums, const Accumulator& partial, const Work& work) {
    const int columns = 2 * partial.size();
    for (int i = 0; i < sums.size(); ++i) sums.set(i, 0);
    for ([[maybe_unused]] const Value k : steps(work)) {
      pipeline_.wait_until_full();
      for (int first = 0; first < tiling_.columns; first += columns) {
        partial.fence();
        partial.wgmma(own_a(), b_.stage(pipeline_.stage()).part(first, columns), false);
        Accumulator::commit();
        partial.wait(0);
        if (first + columns == tiling_.columns) pipeline_.release();
        for (int i = 0; i < partial.size(); ++i)
          sums.set(first / 2 + i, sums.get(first / 2 + i) + partial.get(i));
      }
      pipeline_.advance();
    }
  }

  /// A warpgroup whose rows all lie past a group's end leaves the tensor cores to the other.
  void for_each_own_tile(const std::function<void(const Work&)>& body) {
    if (!inputs_.has("row_groups")) return for_each_tile(body);
    for_each_tile([&](const Work& work) {
      const auto pass_over = [&] {
        for ([[maybe_unused]] const Value k : steps(work)) {
          pipeline_.wait_until_full();
          subgroup_barrier();
          pipeline_.release();
          pipeline_.advance();
        }
      };
      if_(
          work.row + (subgroup_index() >> 2) * kWarpgroupRows < work.row_end, [&] { body(work); },
          pass_over);
    });
  }

  void consume() {
    const DType dtype = a_.tile.layout().dtype;
    if (is_floating(dtype) && size_of(dtype) == 1) {
      const Registers sums(DType::f32, tiling_.columns / 2);
      const Accumulator partial(tiling_.columns > 128 ? tiling_.columns / 2 : tiling_.columns);
      for_each_own_tile([&](const Work& work) {
        multiply_fp8(sums, partial, work);
        store(sums, work);
      });
    } else {
      const Accumulator sums(tiling_.columns, ir::sum_dtype(dtype));
      for_each_own_tile([&](const Work& work) {
        multiply(sums, work);
        store(sums, work);
      });
    }
    if (staging_) Staging::finish();
  }

  /// For rows that are unaligned, or that a group's end cuts.
  void copy_piece(const SharedTile& piece, const Work& work, const Value& row,
                  const Value& column) const {
    const libs::Array out = inputs_.array("out").select(work.out);
    for (const Value i : range(min(work.row_end - row, kWarpRows)).unroll(4)) {
      for (int first = 0; first < piece.layout().columns; first += libs::kWarp) {
        const Value j = lane_index() + first;
        out.store({row + i, column + j}, piece.memory()[piece.index(i, j)],
                  {.when = column + j < inputs_.scalar("items")});
      }
    }
  }

  void store(const Registers& sums, const Work& work) const {
    const Epilogue epilogue(inputs_, work.out);
    const Value row = work.row + subgroup_index() * kWarpRows;
    const Value first = is_gated_ ? work.column / 2 : work.column;
    if (!staging_) return epilogue.store_fragments(sums, row, first, work.row_end);
    const auto result = [&](int index) {
      return epilogue.finish_pair(sums, index, row, first, work.row_end).result;
    };
    const int columns = tiling_.columns / epilogue.columns_per_item();
    for (int part = 0; part < 2 && inputs_.has(kHalfTiles[0]); ++part) {
      const auto half = [&](int index) {
        return epilogue.half_of_pair(sums, index, part, row, first);
      };
      staging_->write(columns, half, [&](const SharedTile& piece, int offset) {
        const TensorMap tiles = inputs_.tensor_map(kHalfTiles.at(part));
        Staging::copy([&] { tiles.store(piece, {row, first + offset}); });
      });
    }
    staging_->write(columns, result, [&](const SharedTile& piece, int offset) {
      const Value column = first + offset;
      if (!inputs_.has("out_tiles")) return copy_piece(piece, work, row, column);
      std::vector<Value> corner = work.out;
      corner.push_back(row);
      corner.push_back(column);
      if_(
          inputs_.has("row_groups") ? row + kWarpRows <= work.row_end : Value(true),
          [&] { Staging::copy([&] { inputs_.tensor_map("out_tiles").store(piece, corner); }); },
          [&] { copy_piece(piece, work, row, column); });
    });
  }

  const HopperConfig& config_;
  const libs::Inputs& inputs_;
  const HopperTiling& tiling_ = config_.tiling;
  const bool is_gated_ = inputs_.has("swiglu");
  const int consumers_ = tiling_.rows / kWarpRows;
  const FactorTile a_ = make_stages("a", tiling_.rows, config_.transposed.a);
  const FactorTile b_ = make_stages("b", tiling_.columns, config_.transposed.b);
  const int depth_ = stage_depth(a_.tile.layout().dtype);
  const std::optional<Staging> staging_ =
      is_staged(inputs_.array("out").dtype())
          ? std::optional(Staging(inputs_.array("out").dtype(), consumers_, kPieceBuffers))
          : std::nullopt;
  const Value rank_ = tiling_.cluster() > 1 ? Value(cluster_rank()) : Value(0);
  libs::Pipeline pipeline_{config_.stages, consumers_, tiling_.cluster()};
};

/// A matrix [K, side] as [K - depth + 1, depth, side]: each window of one stage's depth. Tensor
/// copies give zeros only outside their map, and this has an edge wherever a group could end.
View as_windows(const View& matrix) {
  const int depth = stage_depth(matrix.dtype());
  return {matrix.buffer(),
          {matrix.size(0) - depth + 1, depth, matrix.size(1)},
          {matrix.stride(0), matrix.stride(0), 1}};
}

void launch(const Stream& stream, const Problem& problem, const Factors& factors,
            const Factors& thin, const HopperTiling& tiling) {
  static libs::Family<HopperConfig> family(
      "gemm_hopper", [](const HopperConfig& config, const libs::Inputs& inputs) {
        HopperGemm(config, inputs).trace();
      });
  const Target& target = stream.device().target();
  libs::Arguments arguments;
  const auto bind_factor = [&](std::string_view name, const Factor& factor, int side) {
    const View view = problem.grouping == Grouping::depth ? as_windows(factor.view) : factor.view;
    const TileLayout layout = factor_layout(view.dtype(), side, factor.transposed);
    arguments.batch_map(name, {view, layout, view.dtype() == DType::f32});
  };
  const int a_side = tiling.rows / (tiling.pairs == Pairs::across ? 2 : 1);
  const int b_side =
      tiling.columns / (tiling.pairs == Pairs::down || problem.fusion.swiglu ? 2 : 1);
  bind_factor("a", factors.a, a_side);
  bind_factor("b", factors.b, b_side);
  if (const View& view = thin.a.view; view.defined()) {
    bind_factor("thin_a", thin.a, a_side);
    bind_factor("thin_b", thin.b, b_side);
    arguments.count("rank",
                    round_up(view.size(thin.a.transposed ? 0 : 1), stage_depth(view.dtype())));
  }
  if (problem.m() <= tiling.rows && tiling.cluster() == 1 && !factors.b.transposed &&
      problem.b.rank() == 2 && problem.grouping == Grouping::none) {
    arguments.in("b_rows", factors.b.view)
        .count("ahead", kHeadStartBytes / tiling.columns / size_of(factors.b.view.dtype()));
  }
  const View& out = problem.out;
  const bool staged = is_staged(out.dtype());
  const auto takes_tiles = [&](const View& view) {
    return staged && libs::has_whole_vectors(view) && TiledView::accepts(view);
  };
  const auto bind_tiles = [&](std::string_view name, const View& view) {
    arguments.tensor_map(name, {view, Staging::layout(view.dtype())}, true);
  };
  if (takes_tiles(out)) bind_tiles("out_tiles", out);
  if (problem.fusion.halves.defined() && takes_tiles(out) && takes_tiles(problem.half(0))) {
    for (const int part : {0, 1}) bind_tiles(kHalfTiles.at(part), problem.half(part));
    Problem rest = problem;
    rest.fusion.halves = {};
    Epilogue::bind_fragments(arguments, rest);
  } else {
    Epilogue::bind_fragments(arguments, problem);
  }
  const std::int64_t tiles = Walk::bind(stream, arguments, problem, tiling.shape(problem));

  constexpr int kBarrierBytes = 1024;
  const int consumers = tiling.rows / kWarpRows;
  const int room =
      target.shared_bytes - kBarrierBytes - (staged ? Staging::bytes(consumers, kPieceBuffers) : 0);
  const int stages = std::min(kMostHopperStages, room / ((tiling.rows + tiling.columns) * 128));
  const int cluster = tiling.cluster();
  const std::int64_t clusters = std::min<std::int64_t>(tiles, target.processors / cluster);
  family.launch(stream, {tiling, stages, {factors.a.transposed, factors.b.transposed}},
                {.block = libs::kWarp * (consumers + 4), .cluster = cluster, .resident_blocks = 1},
                {.blocks = clusters * cluster}, arguments);
}

void run_hopper(const Stream& stream, const Problem& problem, std::size_t candidate) {
  const auto [tiling, parts] = plan_hopper(stream.device().target(), problem, candidate);
  const Factors factors = Factors::prepare(stream, problem, Schedule::hopper);
  const Factors thin = factors.low_rank(stream, problem, Schedule::hopper);
  run_in_parts(
      stream, problem, parts,
      [&](const Problem& part) { launch(stream, part, factors, thin, tiling); },
      tiling.takes_pairs(problem) && !factors.b.transposed);
}

}  // namespace

const TunedSchedule kHopperSchedule{"gemm_hopper", list_hopper_tilings, offers_hopper_tiling,
                                    run_hopper};

}  // namespace heddle::blas
