// Attention and scoring on tensor cores. All of a query's heads share its keys, so the heads are
// one side of each product and the gathered rows the other.
#include <algorithm>

#include "base/math.h"
#include "libs/blocks.h"
#include "libs/dnn/compressed/tiles.h"
#include "libs/dnn/parts.h"
#include "libs/dnn/softmax.h"

namespace heddle::dnn::compressed {

using namespace kernel;
using libs::kWarp;
using libs::kWarpRows;

namespace {

/// A subgroup's 16 rows of `x` from `first`, times `y` transposed.
void multiply_tiles(const Tiling& tiling, const Accumulator& out, const SharedTile& x,
                    const Value& first, const SharedTile& y) {
  if (!tiling.by_warpgroups) return multiply_rows({out}, x, first, y);
  out.fence();
  out.wgmma(x, y, false);
  Accumulator::commit();
  out.wait(0);
}

void add_values(const Tiling& tiling, const Accumulator& sums, const Registers& weights,
                const SharedTile& keys, const Value& first_column) {
  if (!tiling.by_warpgroups) return add_weighted({sums}, {weights}, keys, first_column);
  const std::vector<Value> operands = as_operands(weights, keys.layout().dtype);
  sums.fence();
  sums.wgmma(operands, keys.columns(first_column, 2 * sums.size()), true, true);
  Accumulator::commit();
  sums.wait(0);
}

/// The subgroups that share a strip of heads each take a part of the values.
void trace_general_attend(const Tiling& tiling, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const int columns = Tiling::padded(tiling.value_size) / tiling.sharers;
  const Value first_head = block_index(2) * tiling.heads;
  const Value own_row = subgroup_index() % tiling.strips() * kWarpRows;
  const Value own_column =
      tiling.sharers == 1 ? Value(0) : subgroup_index() / tiling.strips() * columns;
  const SharedTile queries = fetch_heads(inputs, "queries", tiling.size, first_head, tiling.heads);
  const KeyTiles tiles(tiling, inputs);
  const Parts parts(inputs);
  const Accumulator sums(columns);
  RunningSoftmax softmax({inputs.scalar("scale") * kLog2E});
  const auto [begin, end] = parts.share(0, tiles.list().steps(), 1);
  tiles.each_step(begin, end, [&](const Value& step, const SharedTile& keys) {
    const Accumulator scores(tiling.keys);
    multiply_tiles(tiling, scores, queries, own_row, keys);
    for (int i = 0; i < scores.size(); i += 4) {
      const Value present = tiles.rows(step, Accumulator::column(i), 2) >= 0;
      for (const int pair : {i, i + 2})
        libs::set_vector(scores, pair,
                         select(present, libs::get_vector(scores, pair, 2), -kInfinity));
    }
    scale_rows(sums, softmax.step(scores));
    add_values(tiling, sums, scores, keys, own_column);
  });
  const auto head_of = [&](int half) {
    return first_head + own_row + libs::fragment_row(2 * half);
  };
  const auto result =
      softmax.finish_rows({sink_of(inputs, head_of(0)), sink_of(inputs, head_of(1))});
  for (int half = 0; half < 2; ++half) {
    const Value head = head_of(half);
    const Value exists = head < inputs.scalar("heads");
    store_log_total(inputs, block_index(), head, result.log_total.at(half),
                    exists & (own_column + Accumulator::column(0) == 0));
    for (int i = 2 * half; i < sums.size(); i += 4) {
      const Value column = own_column + Accumulator::column(i);
      parts.store(block_index(), head, column, result.apply(sums, i),
                  {.when = exists & (column < tiling.value_size), .aligned = true});
    }
  }
}

/// Here the keys are the rows, so that a thread sums over most of the heads by itself.
void trace_general_scores(const Tiling& tiling, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const SharedTile queries = fetch_heads(inputs, "queries", tiling.size, 0, tiling.heads);
  const KeyTiles tiles(tiling, inputs);
  ScoreSink sink(inputs, tiling.keys);
  std::vector<HeadWeight> weights;
  weights.reserve(tiling.heads / 4);
  for (int i = 0; i < tiling.heads / 4; ++i)
    weights.emplace_back(inputs, block_index(), Accumulator::column(i / 2 * 4 + i % 2));
  const Value own_row = subgroup_index() * kWarpRows;
  const auto [begin, end] = sink.share(tiles.list().steps());
  tiles.each_step(begin, end, [&](const Value& step, const SharedTile& keys) {
    const Accumulator products(tiling.heads);
    multiply_tiles(tiling, products, keys, own_row, queries);
    std::vector<Variable> sums(2, Variable(0.0F));
    for (int i = 0; i < products.size(); ++i)
      sums[row_of(i)] += weights[i / 4 * 2 + i % 2].of(products.get(i));
    // Of the four threads that share two keys, the first two each end with one key's sum.
    const Value is_second = (lane_index() & 1) != 0;
    const Value sent = shuffle_xor(select(is_second, sums[0], sums[1]), 1);
    const Value half = select(is_second, sums[1], sums[0]) + sent;
    const Value score = half + shuffle_xor(half, 2);
    const Value slot = own_row + libs::fragment_row(0) + (lane_index() & 1) * 8;
    sink.take(step, slot, score, tiles.rows(step, slot) >= 0, (lane_index() & 2) == 0);
    sink.end_step();
  });
  sink.finish(tiles.list().steps());
}

std::optional<Tiling> tile_attend(const Job& job) {
  // A thread keeps half of its subgroup's columns in registers.
  constexpr int kMostColumns = 256;
  const int columns = Tiling::padded(job.value_size);
  const int sharers = columns <= kMostColumns ? 1 : columns <= 2 * kMostColumns ? 2 : 4;
  if (job.by_warpgroups && (sharers > 2 || columns % (64 * sharers) != 0)) return std::nullopt;
  const auto needed = static_cast<int>(ceil_div(job.pass.heads(), kWarpRows));
  const int fewest = job.by_warpgroups ? 4 : 1;
  for (int strips = std::clamp(needed, fewest, std::min(4, 8 / sharers)); strips >= fewest;
       --strips) {
    const int keys = strips > 1 && job.pass.size() <= 128 ? 64 : 32;
    for (const int stages : {3, 2}) {
      const Tiling tiling{job.pass.size(), job.value_size, strips * kWarpRows, keys,
                          stages,          sharers,        job.by_warpgroups};
      if (tiling.shared_bytes() <= job.target().shared_bytes) return tiling;
    }
  }
  return std::nullopt;
}

std::optional<Tiling> tile_scores(const Job& job) {
  const auto heads = static_cast<int>(round_up(job.pass.heads(), kWarpRows));
  if (heads > 128) return std::nullopt;
  for (int keys = 64; keys >= (job.by_warpgroups ? 64 : kWarpRows); keys /= 2) {
    const Tiling tiling{job.pass.size(), 0, heads, keys, 2, 1, job.by_warpgroups};
    if (tiling.shared_bytes() + job.other_bytes <= job.target().shared_bytes) return tiling;
  }
  return std::nullopt;
}

void launch_general_attend(const Job& job, libs::Arguments& arguments) {
  static libs::Family<Tiling> family("gathered_general", trace_general_attend);
  const Tiling tiling = tile_attend(job).value();
  family.launch(
      job.stream, tiling, {.block = tiling.strips() * tiling.sharers * kWarp, .resident_blocks = 1},
      {.blocks = {job.queries(), job.parts, ceil_div(job.pass.heads(), tiling.heads)}}, arguments);
}

void launch_general_scores(const Job& job, libs::Arguments& arguments) {
  static libs::Family<Tiling> family("gathered_general_scores", trace_general_scores);
  const Tiling tiling = tile_scores(job).value();
  family.launch(
      job.stream, tiling,
      {.block = tiling.keys / kWarpRows * kWarp, .resident_blocks = tiling.heads <= 64 ? 3 : 1},
      {.blocks = {job.queries(), job.parts}}, arguments);
}

}  // namespace

const GatheringKernel kGeneralAttend{[](const Job& job) { return tile_attend(job).has_value(); },
                                     launch_general_attend};
const GatheringKernel kGeneralScores{[](const Job& job) { return tile_scores(job).has_value(); },
                                     launch_general_scores};

}  // namespace heddle::dnn::compressed
