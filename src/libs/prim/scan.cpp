// Reductions and scans as sweeps. Where a line is cut, its parts' totals are a shorter line.
#include <algorithm>

#include "base/fail.h"
#include "base/math.h"
#include "libs/checks.h"
#include "libs/prim/products.h"
#include "libs/prim/sweep.h"
#include "libs/views.h"

namespace heddle::prim {
namespace {

// A shorter line does not fill a subgroup.
constexpr std::int64_t kShortestAlong = 32;
// The blocks and the threads that fill a processor.
constexpr std::int64_t kFillingBlocks = 8;
constexpr std::int64_t kFillingThreads = 1024;
// The bounds of a thread's part. A core's is fixed, so its results do not depend on the threads.
constexpr std::int64_t kShortestPart = 32;
constexpr std::int64_t kLongestPart = 4096;
constexpr std::int64_t kMostPartTiles = 256;

/// How lines of some length are shared out.
struct Cut {
  Cut(const Target& target, const View& x, DType out, std::int64_t length, std::int64_t lines)
      : along(!target.has(Feature::serial_blocks) && length >= kShortestAlong &&
              (libs::fastest_axis(x) == x.rank() - 1 || lines < kShortestAlong)) {
    if (along) {
      const std::int64_t tile = tile_length(target, x, out, length);
      const std::int64_t wanted = ceil_div(target.processors * kFillingBlocks, lines);
      const std::int64_t fewest = length <= 2048 ? kMostPartTiles : 1;
      part_length = tile * std::clamp(ceil_div(length, tile * wanted), fewest, kMostPartTiles);
    } else if (!target.has(Feature::serial_blocks)) {
      const std::int64_t wanted = ceil_div(target.processors * kFillingThreads, lines);
      part_length = std::clamp(ceil_div(length, wanted), kShortestPart, kLongestPart);
    }
    parts = std::max<std::int64_t>(ceil_div(length, part_length), 1);
  }

  void run(const Stream& stream, const Sweep& sweep) const {
    (along ? sweep_along : sweep_across)(stream, sweep);
  }

  bool along;
  std::int64_t part_length = kLongestPart;
  std::int64_t parts;
};

/// The lines lie along the last axes.
void sweep_lines(const Stream& stream, View out, View x, Output output, const Operator& op) {
  if (libs::is_empty(out)) return;
  libs::merge_axes({&out, &x}, 1);
  const Target& target = stream.device().target();
  const DType wide = libs::wide_dtype(out.dtype());
  const Cut cut(target, x, wide, x.size(-1), element_count(libs::lines_shape(x)));
  Sweep sweep{out, x, output, op, cut.parts, cut.part_length};
  if (cut.parts == 1) return cut.run(stream, sweep);
  if (cut.along && output != Output::total && target.has(Feature::ordered_blocks)) {
    sweep.part_length = tile_length(target, x, wide, x.size(-1));
    sweep.parts = ceil_div(x.size(-1), sweep.part_length);
    sweep.chained = true;
    return cut.run(stream, sweep);
  }
  // Where threads lie across the lines, so do the totals.
  Shape shape = libs::resized(x.shape(), -1, cut.parts);
  const int fastest = cut.along ? x.rank() - 1 : libs::fastest_axis(x);
  std::swap(shape[fastest], shape.back());
  const View totals = libs::scratch(stream, wide, shape).transpose(fastest, -1);
  cut.run(stream, {totals, x, Output::total, op, cut.parts, cut.part_length});
  if (output == Output::total) return sweep_lines(stream, out, totals, output, op);
  sweep_lines(stream, totals, totals, Output::exclusive, op);
  sweep.carries = totals;
  cut.run(stream, sweep);
}

void check_result(const libs::Checks& check, std::string_view name, const View& out,
                  const Shape& shape) {
  check.numbers("the output", out, shape);
  HEDDLE_REQUIRE(out.dtype() != DType::boolean, "{}: the output cannot hold bool; use u8", name);
}

void scan(std::string_view name, const Stream& stream, const View& out, const View& x, int axis,
          Output output, const Operator& op) {
  const libs::Checks check(name, stream);
  check.reals("x", x);
  axis = check.axis(x, axis);
  check_result(check, name, out, x.shape());
  check.writable("the output", out, {}, x);
  View results = libs::moved_last(out, axis);
  View lines = libs::moved_last(x, axis);
  // One thread takes a shorter line, in order.
  if (op != kernel::Combine::multiply || !is_floating(out.dtype()) || x.size(axis) < kShortestAlong)
    return sweep_lines(stream, results, lines, output, op);
  libs::merge_axes({&results, &lines}, 1);
  scan_scaled(stream, results, lines, output == Output::exclusive,
              [&](const View& scaled) { sweep_lines(stream, scaled, scaled, output, op); });
}

}  // namespace

void reduce(const Stream& stream, const View& out, const View& x, int axis, const Operator& op) {
  const libs::Checks check("reduce", stream);
  check.reals("x", x);
  const View lines = libs::moved_last(x, check.axis(x, axis));
  check_result(check, "reduce", out, libs::lines_shape(lines));
  check.writable("the output", out, {&x});
  sweep_lines(stream, libs::with_axis(out, out.rank()), lines, Output::total, op);
}

void inclusive_scan(const Stream& stream, const View& out, const View& x, int axis,
                    const Operator& op) {
  scan("inclusive_scan", stream, out, x, axis, Output::inclusive, op);
}

void exclusive_scan(const Stream& stream, const View& out, const View& x, int axis,
                    const Operator& op) {
  scan("exclusive_scan", stream, out, x, axis, Output::exclusive, op);
}

void segment_reduce(const Stream& stream, const View& out, const View& x, const View& offsets,
                    int axis, const Operator& op) {
  const char* name = "segment_reduce";
  const libs::Checks check(name, stream);
  check.reals("x", x);
  axis = check.axis(x, axis);
  check.indices("the offsets", offsets, {libs::kAny});
  const std::int64_t segments = offsets.size(0) - 1;
  HEDDLE_REQUIRE(segments >= 0, "{}: the offsets are empty, and need one more than the segments",
                 name);
  check_result(check, name, out, libs::resized(x.shape(), axis, segments));
  check.writable("the output", out, {&x, &offsets});
  if (libs::is_empty(out)) return;

  Sweep sweep{libs::moved_last(out, axis), libs::moved_last(x, axis), Output::total, op, segments};
  libs::merge_axes({&sweep.out, &sweep.x}, 1);
  sweep.offsets = offsets;
  const DType wide = libs::wide_dtype(out.dtype());
  const Cut cut(stream.device().target(), sweep.x, wide, x.size(axis) / segments,
                element_count(out.shape()));
  if (cut.parts == 1) return cut.run(stream, sweep);
  const View result = sweep.out;
  sweep.parts = segments * cut.parts;
  sweep.out = libs::scratch(stream, wide, libs::resized(result.shape(), -1, sweep.parts));
  cut.run(stream, sweep);
  reduce(stream, result, libs::split_axis(sweep.out, result.rank() - 1, segments, cut.parts), -1,
         op);
}

}  // namespace heddle::prim
