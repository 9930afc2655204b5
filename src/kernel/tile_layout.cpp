#include "kernel/tile_layout.h"

#include <heddle/kernel/threads.h>

#include <algorithm>
#include <optional>

#include "base/math.h"

namespace heddle::kernel {
namespace {

std::vector<Value> series(const Value& first, std::int64_t count, int step) {
  std::vector<Value> values;
  values.reserve(count);
  for (int i = 0; i < count; ++i) values.push_back(first + i * step);
  return values;
}

Spread fragments(Spread::Unit unit, std::vector<Value> row_starts,
                 std::vector<Value> column_starts) {
  Spread spread{unit, {}, {}, std::move(row_starts), std::move(column_starts)};
  for (const Value& start : spread.row_starts) {
    for (const int half : {0, 8}) spread.rows.push_back(start + (lane_index() >> 2) + half);
  }
  for (const Value& start : spread.column_starts) {
    for (const int next : {0, 1}) spread.columns.push_back(start + (lane_index() & 3) * 2 + next);
  }
  return spread;
}

Spread squares(std::vector<Value> row_starts, std::vector<Value> column_starts) {
  Spread spread{Spread::Unit::square, {}, {}, std::move(row_starts), std::move(column_starts)};
  const bool wide = target().has(Feature::wave64_matrix);
  for (const Value& start : spread.row_starts) {
    const Value first = (lane_index() >> 4) * (wide ? 4 : 1);
    std::ranges::copy(series(start + first, wide ? 4 : 8, wide ? 1 : 2),
                      std::back_inserter(spread.rows));
  }
  for (const Value& start : spread.column_starts)
    spread.columns.push_back(start + (lane_index() & 15));
  return spread;
}

std::optional<Spread> for_matrix_instructions(int rows, int columns) {
  const int warps = thread_count() / target().subgroup_size;
  const int breadth = has_square_matrices() ? 16 : 8;  // The columns of one instruction.
  if (thread_count() % target().subgroup_size != 0 || rows % 16 != 0 || columns % breadth != 0)
    return std::nullopt;
  if (target().has(Feature::warpgroup_matrix) && warps % 4 == 0 && rows % (16 * warps) == 0 &&
      columns <= 256) {
    return fragments(Spread::Unit::warpgroup,
                     series(subgroup_index() * 16, rows / (16 * warps), 16 * warps),
                     series(constant(DType::i32, 0), columns / 8, 8));
  }
  // Of the grids of warps that divide the tile, the one whose parts are squarest loads least.
  int best = 0;
  const auto loads = [&](int down) { return rows / down + columns / (warps / down); };
  for (int down = 1; down <= warps; ++down) {
    const bool divides =
        warps % down == 0 && rows % (16 * down) == 0 && columns % (breadth * (warps / down)) == 0;
    if (divides && (best == 0 || loads(down) < loads(best))) best = down;
  }
  if (best == 0) return std::nullopt;
  const int across = warps / best;
  std::vector<Value> row_starts =
      series(subgroup_index() / across * (rows / best), rows / best / 16, 16);
  std::vector<Value> column_starts =
      series(subgroup_index() % across * (columns / across), columns / across / breadth, breadth);
  if (has_square_matrices()) return squares(std::move(row_starts), std::move(column_starts));
  return fragments(Spread::Unit::subgroup, std::move(row_starts), std::move(column_starts));
}

}  // namespace

int thread_count() { return block_size(0) * block_size(1) * block_size(2); }

Value thread_number() {
  if (thread_count() == block_size()) return thread_index();
  const Value first = subgroup_index() * target().subgroup_size;
  return first + lane_index();
}

bool has_square_matrices() {
  return target().has(Feature::wave64_matrix) || target().has(Feature::wave32_matrix);
}

Spread spread_tile(int rows, int columns, DType dtype) {
  if (dtype == DType::f32 && (target().has(Feature::subgroup_matrix) || has_square_matrices())) {
    if (auto spread = for_matrix_instructions(rows, columns)) return *std::move(spread);
  }
  // A subgroup shares its rows and has consecutive columns: one broadcast and one plain load.
  const int width = target().subgroup_size;
  const bool whole = thread_count() % width == 0;
  const int across = whole ? width : thread_count();
  const int down = thread_count() / across;
  std::vector<Value> own_rows =
      series(whole ? Value(subgroup_index()) : constant(DType::i32, 0), ceil_div(rows, down), down);
  return {Spread::Unit::thread, std::move(own_rows),
          series(whole ? Value(lane_index()) : thread_number(), ceil_div(columns, across), across)};
}

}  // namespace heddle::kernel
