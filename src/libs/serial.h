// What the schedules for `Feature::serial_blocks` share.
#pragma once

#include <heddle/kernel.h>

namespace heddle::libs {

inline constexpr int kCacheLine = 64;

/// A block's scratch, which starts on a cache line.
inline kernel::Shared<kernel::Dynamic> lines_of(DType dtype, int count) {
  return {dtype, count, {.alignment = kCacheLine}};
}
inline kernel::Shared<kernel::Dynamic> floats(int count) { return lines_of(DType::f32, count); }

/// `pick_lanes` for a result that may be far wider than `x`, which gcc would pass through memory.
inline kernel::Value spread_lanes(const kernel::Value& x, const std::vector<int>& lanes) {
  const int copies = static_cast<int>(lanes.size()) / x.lanes();
  if (copies <= 1) return pick_lanes(x, lanes);
  const int bytes = x.type().bytes();
  if (bytes > 8) return pick_lanes(kernel::concatenate(std::vector(copies, x)), lanes);
  const DType word = bytes == 8 ? DType::u64 : bytes == 4 ? DType::u32 : DType::u16;
  const kernel::Value all = kernel::splat(kernel::bitcast(x, word), copies);
  return pick_lanes(kernel::bitcast(all, {x.dtype(), copies * x.lanes()}), lanes);
}

/// Exchanges the rows and the lanes of a square of vectors.
inline std::vector<kernel::Value> transpose(std::vector<kernel::Value> rows) {
  const int count = static_cast<int>(rows.size());
  for (int round = 1; round < count; round *= 2) {
    std::vector<kernel::Value> next;
    for (int i = 0; i < count; ++i) {
      std::vector<int> lanes;
      lanes.reserve(count);
      for (int lane = 0; lane < count; ++lane)
        lanes.push_back((i % 2 * count + lane) / 2 + lane % 2 * count);
      next.push_back(pick_lanes(kernel::concatenate({rows[i / 2], rows[(i + count) / 2]}), lanes));
    }
    rows.swap(next);
  }
  return rows;
}

}  // namespace heddle::libs
