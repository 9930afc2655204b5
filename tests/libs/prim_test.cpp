#include <heddle/kernel.h>

#include <numeric>

#include "libs/harness.h"
#include "libs/prim/indexed.h"

namespace heddle::test {
namespace {

using enum DType;
using Prim = LibraryTest;

/// Maps `x -> a * x + b` on 16 bits, with `a` in the high half. They do not commute.
template <class Word>
Word composed(const Word& first, const Word& second) {
  return ((first >> 16) * (second >> 16)) << 16 | ((first * (second >> 16) + second) & 0xffff);
}

TEST_P(Prim, ScansAndReducesByAnOperatorOfOnesOwn) {
  static const prim::Operator compose(composed<kernel::Value>, 1 << 16);
  // Along long lines, and across them.
  for (const auto& [lines, length, layout] :
       {std::tuple{2, 20'011, Layout::dense}, {37, 301, Layout::transposed}}) {
    std::vector<double> maps;
    std::vector<double> before;
    std::vector<double> totals(lines, 1 << 16);
    for (const double fraction : uniform(std::int64_t{lines} * length)) {
      const std::uint32_t map = static_cast<std::uint32_t>((fraction + 1) * 0x1p31) | 1 << 16;
      double& total = totals[maps.size() / length];
      before.push_back(total);
      total = composed(static_cast<std::uint32_t>(total), map);
      maps.push_back(map);
    }
    const View x = make(u32, {lines, length}, maps, layout).view;
    const View reduced = poisoned(u32, {lines});
    prim::reduce(stream(), reduced, x, -1, compose);
    expect_close(reduced, totals);
    const View segments = poisoned(u32, {lines, 2});
    prim::segment_reduce(stream(), segments, x, make(i32, {3}, {0, 0, 1.0 * length}).view, 1,
                         compose);
    expect_close(segments.select(1, 0), std::vector<double>(lines, 1 << 16));
    expect_close(segments.select(1, 1), totals);
    prim::exclusive_scan(stream(), x, x, 1, compose);
    expect_close(x, before);
  }
}

TEST_P(Prim, SortsStablyAndSelects) {
  const Array keys = random(bf16, {7001}, Layout::padded);
  std::vector<double> order(keys.values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](double i) { return keys.values[static_cast<int>(i)]; });
  const View indices = poisoned(i64, {7001});
  prim::sort(stream(), {}, indices, keys.view, 0, true);
  expect_close(indices, order);
  const View first = poisoned(i32, {40});
  prim::topk(stream(), {}, first, keys.view, 0);
  expect_close(first, {order.begin(), order.begin() + 40});
}

TEST_P(Prim, FindsAndCountsDistinctKeys) {
  const View keys = make(i32, {7}, {3, 1, 3, 3, -2, 1, 0}, Layout::padded).view;
  const prim::Unique out{poisoned(i32, {7}), poisoned(i64, {7}), poisoned(i64, {7}),
                         poisoned(i64, {})};
  prim::unique(stream(), out, keys);
  expect_close(out.total, {4});
  expect_close(out.values.narrow(0, 0, 4), {-2, 0, 1, 3});
  expect_close(out.counts.narrow(0, 0, 4), {1, 1, 2, 3});
  expect_close(out.inverse, {3, 2, 3, 3, 0, 2, 1});
  const View bins = poisoned(i64, {3});
  prim::bincount(stream(), bins, keys);
  expect_close(bins, {1, 2, 0});
}

TEST_P(Prim, CompactsInOrder) {
  // Several parts on each schedule, the last of them short.
  const std::int64_t rows = device().target().has(Feature::serial_blocks) ? 661 : 45;
  for (const auto& [dtype, layout] : {std::pair{u8, Layout::dense}, {f16, Layout::transposed}}) {
    std::vector<double> marks(rows * 101);
    std::vector<double> coordinates;
    std::vector<double> kept;
    const Array values = random(f32, {rows, 101}, layout);
    for (int i = 0; i < std::ssize(marks); ++i) {
      const bool set = i < 2100 || (i > 4200 && values.values[i] > 0.9);
      marks[i] = set ? 2 : -0.0;
      if (!set) continue;
      const int row = i / 101;
      coordinates.insert(coordinates.end(), {1.0 * row, 1.0 * (i % 101)});
      kept.push_back(values.values[i]);
    }
    const View flags = make(dtype, {rows, 101}, marks, layout).view;
    const View count = poisoned(i64, {});
    const View places = poisoned(i64, {std::ssize(kept) + 1, 2});
    const View too_few = poisoned(f32, {std::ssize(kept) - 3}, Layout::padded);
    prim::nonzero(stream(), places, flags);
    prim::compact(stream(), too_few, values.view, flags, count);
    if (!runs()) continue;
    coordinates.insert(coordinates.end(), {-7, -7});  // As it was poisoned.
    EXPECT_EQ(read(places), coordinates);
    EXPECT_EQ(read(count)[0], std::ssize(kept));
    EXPECT_EQ(read(too_few), std::vector(kept.begin(), kept.end() - 3));
  }
}

TEST_P(Prim, CountsNothingAndRefusesWhatDoesNotFit) {
  const View count = poisoned(i64, {});
  const View flags = make(u8, {2}, {0, 1}).view;
  prim::count_nonzero(stream(), count, flags.narrow(0, 0, 0));
  expect_close(count, {0});
  EXPECT_THAT([&] { prim::nonzero(stream(), poisoned(i64, {2, 2}), flags); },
              fails_with<ValueError>("must have [any, 1]"));
  EXPECT_THAT([&] { prim::compact(stream(), flags, flags, flags); },
              fails_with<ValueError>("overlaps an input"));
}

TEST_P(Prim, ScattersWholeRowsAndTheLastWins) {
  constexpr int kRows = 300;
  for (const auto& [dtype, width] : {std::pair{i8, 3}, {f32, 8}}) {
    std::vector<double> rows(kRows);
    for (int i = 0; i < kRows; ++i) rows[i] = i * i % 97 - 97 * (i % 2);
    const Array values = random(dtype, {kRows, width}, Layout::dense, 100);
    const View table = make(dtype, {97, width}, std::vector<double>(97 * width)).view;
    const View by_position(table.buffer(), {97, kRows, width}, {width, 0, 1});
    const prim::Lookup lookup{
        .indices = {{make(i32, {kRows}, rows).view.buffer(), {kRows, width}, {1, 0}}},
        .wraps = true,
        .operation = "test"};
    std::vector<double> last(97 * width);
    for (int i = 0; i < kRows; ++i)
      std::copy_n(&values.values[i * width], width, &last[i * i % 97 * width]);
    prim::scatter(stream(), by_position, values.view, lookup);
    expect_close(table, last);
    if (dtype != f32) continue;
    const View gathered = poisoned(dtype, {kRows, width});
    prim::gather(stream(), gathered, by_position, lookup);
    std::vector<double> expected(kRows * width);
    for (int i = 0; i < kRows; ++i)
      std::copy_n(&last[i * i % 97 * width], width, &expected[i * width]);
    expect_close(gathered, expected);
    for (int i = 0; i < kRows * width; ++i)
      last[(i / width) * (i / width) % 97 * width + i % width] += values.values[i];
    prim::scatter_add(stream(), by_position, values.view, lookup);
    expect_close(table, last);
  }
}

HEDDLE_LIBRARY_TESTS(Prim);

}  // namespace
}  // namespace heddle::test
