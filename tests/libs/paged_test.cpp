#include "libs/harness.h"

namespace heddle::test {
namespace {

using enum DType;

class Paged : public LibraryTest {
 protected:
  static constexpr std::int64_t kPageSize = 16;

  struct Case {
    DType dtype;
    std::int64_t heads, key_heads, size;
    std::vector<double> positions;  // Queries take sequences 0 and 1 in turn.
  };

  void check(const Case& c) {
    SCOPED_TRACE(std::string(to_string(c.dtype)) + to_string(Shape{c.heads, c.key_heads, c.size}));
    const auto count = std::ssize(c.positions);
    const auto length = static_cast<std::int64_t>(std::ranges::max(c.positions)) + 1;
    const std::int64_t pages = length / kPageSize + 1;
    // The two sequences' pages are interleaved, and run backwards.
    const auto page_of = [&](std::int64_t sequence, std::int64_t key) {
      return 2 * (pages - 1 - key / kPageSize) + sequence;
    };
    std::vector<double> table;
    table.reserve(2 * pages);
    for (std::int64_t i = 0; i < 2 * pages; ++i)
      table.push_back(static_cast<double>(page_of(i / pages, i % pages * kPageSize)));
    std::vector<double> sequences;
    sequences.reserve(count);
    for (std::int64_t i = 0; i < count; ++i) sequences.push_back(static_cast<double>(i % 2));

    const Shape cache_shape{2 * pages, 2 * c.key_heads, kPageSize, c.size};
    std::vector<double> stored = random(c.dtype, cache_shape).values;
    for (std::int64_t i = 0; i < 2 * element_count(cache_shape) / cache_shape[0]; ++i) {
      if (i / c.size % kPageSize >= length % kPageSize)
        stored[i] = NAN;  // Slots that no query reaches.
    }
    const Array cache = make(c.dtype, cache_shape, stored);
    const Array queries = random(c.dtype, {count, c.heads, c.size}, Layout::dense, 8);
    const View out = poisoned(c.dtype, queries.view.shape());
    const double scale = 1 / std::sqrt(c.size);
    dnn::paged_attention(
        stream(), out, queries.view,
        {cache.view, make(i32, {2, pages}, table).view, make(i32, {count}, sequences).view,
         make(i32, {count}, c.positions).view});
    if (!runs()) return;

    std::vector<double> expected(queries.values.size());
    for (std::int64_t task = 0; task < count * c.heads; ++task) {
      const std::int64_t query = task / c.heads;
      const std::int64_t head = task % c.heads / (c.heads / c.key_heads);
      double total = 0;
      for (std::int64_t key = 0; key <= static_cast<std::int64_t>(c.positions[query]); ++key) {
        const double* row =
            &cache.values[((page_of(query % 2, key) * 2 * c.key_heads + head) * kPageSize +
                           key % kPageSize) *
                          c.size];
        double score = 0;
        for (std::int64_t d = 0; d < c.size; ++d)
          score += queries.values[task * c.size + d] * row[d];
        const double weight = std::exp(score * scale);
        total += weight;
        for (std::int64_t d = 0; d < c.size; ++d)
          expected[task * c.size + d] += weight * row[c.key_heads * kPageSize * c.size + d];
      }
      for (std::int64_t d = 0; total > 0 && d < c.size; ++d) expected[task * c.size + d] /= total;
    }
    // The tensor cores take rounded weights.
    expect_close(out, expected, tensor_core_schedules().empty() ? 1 : 3);
  }
};

TEST_P(Paged, Decodes) {
  for (const double position : {0, 15, 16, 300, 512, 2500}) check({bf16, 8, 2, 64, {position}});
  check({f16, 4, 4, 128, {700, 3}});
  check({f32, 9, 3, 256, {530}});
  check({bf16, 2, 1, 64, {1100}});  // So few heads that a cluster shares each even on `check`.
}

TEST_P(Paged, TakesManyQueriesAndAnyHeadSize) {
  std::vector<double> positions{-1};
  for (int i = 0; i < 40; ++i) positions.push_back(i * 3);
  check({bf16, 6, 2, 80, positions});
  check({f32, 3, 1, 10, positions});
  check({f16, 2, 1, 1, {40}});
}

TEST_P(Paged, NeverReadsOutsideItsTables) {
  const View cache = make(f32, {2, 2, 2, 4}, std::vector<double>(32, 1)).view;
  // A good query, then a bad page, a bad sequence and a position past the table.
  const dnn::PagedKeys keys{cache, make(i32, {2, 2}, {1, 0, 0, 9}).view,
                            make(i32, {4}, {0, 1, 5, 0}).view, make(i32, {4}, {1, 2, 0, 4}).view};
  const View out = random(f32, {4, 1, 4}).view;
  dnn::paged_attention(stream(), out, random(f32, {4, 1, 4}).view, keys, {.validate = false});
  std::vector<double> expected(16, NAN);
  std::fill_n(expected.begin(), 4, 1);
  expect_close(out, expected);

  const View slots = poisoned(i32, {4});
  dnn::cache_slots(stream(), slots, keys);
  expect_close(slots, {3, -1, -1, -1});
}

TEST_P(Paged, NamesWhatIsWrong) {
  const auto attend = [&](const Shape& cache) {
    const View one = make(i32, {1}, {0}).view;
    dnn::paged_attention(stream(), poisoned(f32, {1, 3, 4}), random(f32, {1, 3, 4}).view,
                         {random(f32, cache).view, make(i32, {1, 1}, {0}).view, one, one});
  };
  EXPECT_THAT([&] { attend({1, 4, 2, 4}); }, fails_with("3 query heads cannot share a cache of 4"));
  EXPECT_THAT([&] { attend({1, 2, 3, 4}); }, fails_with("page size 3 is not a power of two"));
  EXPECT_THAT([&] { attend({1, 2, 2, 8}); }, fails_with("must have [any, any, any, 4]"));
}

HEDDLE_LIBRARY_TESTS(Paged);

}  // namespace
}  // namespace heddle::test
