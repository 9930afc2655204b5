#include "libs/blas/walk.h"

#include <limits>

#include "base/fail.h"
#include "base/math.h"
#include "libs/nest.h"

namespace heddle::blas {

using namespace kernel;

std::int64_t TileShape::count(const Problem& problem) const {
  std::int64_t down = ceil_div(problem.m(), rows);
  if (problem.grouping == Grouping::rows)
    down = std::min(problem.m(), down + problem.offsets.size(0) / 2);
  return problem.matrices() * down * ceil_div(problem.n(), columns);
}

std::int64_t Walk::bind(const Stream& stream, libs::Arguments& arguments, const Problem& problem,
                        const TileShape& shape) {
  std::int64_t down = ceil_div(problem.m(), shape.rows);
  if (problem.grouping == Grouping::rows) {
    const View plan = plan_groups(stream, problem.offsets, problem.m(), shape.rows);
    arguments.in("row_groups", plan).scalar("groups", DType::i32, problem.offsets.size(0));
    arguments.size("past_k", round_up(problem.k(), shape.depth));
    down = plan.size(0) - 1;
  } else if (problem.grouping == Grouping::depth) {
    arguments.in("depth_groups", plan_groups(stream, problem.offsets, problem.k(), 0));
  }
  const std::int64_t across = ceil_div(problem.n(), shape.columns);
  const double tiles = static_cast<double>(problem.matrices()) * static_cast<double>(down * across);
  HEDDLE_REQUIRE(tiles < 0x1p30, "gemm: a result of shape {} has more than 2^30 tiles",
                 to_string(problem.out.shape()));
  for (int axis = 0; axis + 2 < problem.out.rank(); ++axis)
    arguments.scalar("matrices", DType::i32, problem.out.size(axis));
  if (problem.parts > 1)
    arguments.size("part_depth", round_up(ceil_div(problem.k(), problem.parts), shape.depth));
  arguments.size("k", problem.k())
      .size("tile_height", shape.rows)
      .size("tile_width", shape.columns);
  arguments.scalar("tiles_down", DType::i32, down).scalar("tiles_across", DType::i32, across);
  arguments.scalar("band", DType::i32, std::min<std::int64_t>(shape.band, down));
  return static_cast<std::int64_t>(tiles);
}

Value Walk::tile_rows() const {
  return inputs_.has("row_groups") ? inputs_.array("row_groups").load({0, 0})
                                   : inputs_.scalar("tiles_down");
}

Value Walk::count() const {
  Variable count = tile_rows() * inputs_.scalar("tiles_across");
  for (const Value& size : inputs_.scalars("matrices")) count *= size;
  return count;
}

/// Tiles go down bands of a few rows, column by column, so that those in progress at any time share
/// their operands in the L2 cache.
Work Walk::at(const Value& index) const {
  const Value down = tile_rows();
  const Value across = inputs_.scalar("tiles_across");
  std::vector<Value> sizes = inputs_.scalars("matrices");
  sizes.push_back(down * across);
  std::vector<Value> out = libs::coordinates_at(sizes, index);
  const Value tile = out.back();
  out.pop_back();

  const Value band_rows = inputs_.scalar("band");
  const Value band = tile / (band_rows * across);
  const Value within = tile - band * band_rows * across;
  const Value height = min(band_rows, down - band * band_rows);
  const Value step = within / height;
  const Value tile_row = band * band_rows + within - step * height;
  // Every other band runs backwards, and starts on the columns that are still cached.
  const Value column =
      cast(select((band & 1) == 0, step, across - 1 - step), dtype_) * size("tile_width");

  const auto entry = [&](std::string_view plan, const Value& row, int field) {
    return inputs_.array(plan).load({row + 1, field});
  };
  if (inputs_.has("row_groups")) {
    const Value group = entry("row_groups", tile_row, 0);
    const Value real = group < inputs_.scalar("groups");
    return {.b = {group},
            .row = cast(entry("row_groups", tile_row, 1), dtype_),
            .column = column,
            .row_end = cast(entry("row_groups", tile_row, 2), dtype_),
            .k_begin = select(real, 0, size("past_k")),
            .k_end = select(real, size("k"), size("past_k"))};
  }
  const Value row = cast(tile_row, dtype_) * size("tile_height");
  if (inputs_.has("depth_groups")) {
    return {.out = out,
            .row = row,
            .column = column,
            .row_end = size("m"),
            .k_begin = cast(entry("depth_groups", out[0], 1), dtype_),
            .k_end = cast(entry("depth_groups", out[0], 2), dtype_)};
  }
  if (!inputs_.has("part_depth"))
    return {out, out, out, row, column, size("m"), constant(dtype_, 0), size("k")};
  const std::vector<Value> batch(out.begin() + 1, out.end());
  const Value begin = cast(out[0], dtype_) * size("part_depth");
  const Value end = max(begin, min(begin + size("part_depth"), size("k")));
  return {batch, batch, out, row, column, size("m"), begin, end};
}

}  // namespace heddle::blas
