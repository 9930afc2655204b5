// The largest of `logit + temperature * Gumbel noise` is a draw from the softmax, so sampling is
// one argmax: blocks find the best of their parts of a row, and a second kernel the best of those.
#include <heddle/rng.h>

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "base/math.h"
#include "libs/checks.h"
#include "libs/rng/variates.h"

namespace heddle::rng {

using namespace kernel;
using libs::kAny;

namespace {

constexpr int kThreads = 256;
constexpr int kWordsPerDraw = 4;
constexpr int kMostParts = 128;
constexpr std::uint32_t kNanRank = 0xffffffff;
constexpr std::uint32_t kMinusInfinityRank = 0x007fffff;

/// `-log(-log(1 - u))`. Large noise comes from small `u`, where a float has all 32 bits to give.
Value gumbel(const Value& word) {
  const Value u = open_fraction(word);
  const Value series = u * fma(u, fma(u, 1 / 3.0F, 0.5F), 1);
  return minus_log(select(u < 0x1p-7F, series, minus_log(1 - u)));
}

/// A u64 that orders as the score does, NaN above all, and then by the lower index.
Value rank(const Value& score, const Value& index) {
  const Value bits = bitcast(score + 0.0F, DType::u32);
  const Value ordered = select(score < 0, ~bits, bits | 0x80000000U);
  const Value high = cast(select(score != score, kNanRank, ordered), DType::u64)
                     << 32;  // NOLINT(misc-redundant-expression)
  return high | cast(~cast(index, DType::u32), DType::u64);
}

void trace_parts(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const Value parts = inputs.scalar("parts");
  const Value row = block_index() / parts;
  const Value part = block_index() % parts;
  const Value count = inputs.scalar("count");
  const Value temperature = inputs.array("temperatures").load({row});
  const Value seed = inputs.array("seeds").load({row});
  const Value draw = inputs.array("draws").load({row});
  Variable best = std::uint64_t{0};
  for (const Value first : range((part * kThreads + thread_index()) * kWordsPerDraw, count,
                                 parts * (kThreads * kWordsPerDraw))) {
    std::vector<Variable> scores;
    scores.reserve(kWordsPerDraw);
    for (int i = 0; i < kWordsPerDraw; ++i) {
      scores.emplace_back(
          inputs.array("logits").load_f32({row, first + i}, 1, {.when = first + i < count}));
    }
    if_(temperature > 0, [&] {
      const std::array words = Philox(seed, draw).words(first / kWordsPerDraw);
      // Either term may be scaled. Scaling down never overflows.
      for (int i = 0; i < kWordsPerDraw; ++i) {
        scores[i] = fma(min(temperature, 1), gumbel(words.at(i)), scores[i] / max(temperature, 1));
      }
    });
    for (int i = 0; i < kWordsPerDraw; ++i)
      best = max(best, select(first + i < count, rank(scores[i], first + i), 0));
  }
  const Value winner = block_reduce(best, Combine::max);
  inputs.array("best").store({row, part}, winner, {.when = thread_index() == 0});
}

void trace_winner(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const Value row = block_index();
  const Value own = inputs.array("best").load({row, thread_index()}, 1,
                                              {.when = thread_index() < inputs.scalar("parts")});
  const Value best = block_reduce(own, Combine::max);
  const Value score = cast(best >> 32, DType::u32);
  const Value token =
      select((score > kMinusInfinityRank) & (score < kNanRank), ~cast(best, DType::i32), -1);
  inputs.array("tokens").store({row}, token, {.when = thread_index() == 0});
}

}  // namespace

void sample(const Stream& stream, const View& tokens, const View& logits,
            const Sampling& sampling) {
  const libs::Checks check("sample", stream);
  check.floats("the logits", logits, {kAny, kAny});
  const std::int64_t rows = logits.size(0);
  const std::int64_t count = logits.size(1);
  HEDDLE_REQUIRE(count >= 1 && count <= 1 << 30,
                 "sample: a row must have from 1 to 2^30 logits, not {}", count);
  check.array("the tokens", tokens, {rows}, {DType::i32});
  check.array("the temperatures", sampling.temperatures, {rows}, {DType::f32});
  check.array("the seeds", sampling.seeds, {rows}, {DType::i64});
  check.array("the draws", sampling.draws, {rows}, {DType::i32});
  check.writable("the tokens", tokens, {});

  const std::int64_t parts =
      std::min<std::int64_t>(ceil_div(count, std::int64_t{kThreads} * kWordsPerDraw), kMostParts);
  const View best(stream.allocate(DType::u64, rows * kMostParts), {rows, kMostParts});
  static libs::Family<> parts_family("sample_parts", trace_parts);
  libs::Arguments first;
  first.out("best", best)
      .in("logits", logits)
      .scalar("parts", DType::i32, parts)
      .scalar("count", DType::i32, count);
  first.in("temperatures", sampling.temperatures)
      .in("seeds", sampling.seeds)
      .in("draws", sampling.draws);
  parts_family.launch(stream, {}, {.block = kThreads}, {.blocks = rows * parts}, first);

  static libs::Family<> winner_family("sample_winner", trace_winner);
  libs::Arguments second;
  second.out("tokens", tokens).in("best", best).scalar("parts", DType::i32, parts);
  winner_family.launch(stream, {}, {.block = kMostParts}, {.blocks = rows}, second);
}

}  // namespace heddle::rng
