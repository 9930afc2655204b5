// A few rows of `a` times a matrix whose rows are contiguous, at the speed of memory.
//
// A thread takes a few columns for one part of K, and the epilogue's kernel adds the parts.
#include <algorithm>

#include "base/math.h"
#include "libs/blas/problem.h"
#include "libs/family.h"
#include "libs/pack.h"

namespace heddle::blas {

using namespace kernel;

namespace {

struct Config {
  int rows;
  int width;    // Elements in one load.
  int vectors;  // A thread's loads from each row.
  bool ragged;  // Whether a load can cross the end of a row.

  friend bool operator==(const Config&, const Config&) = default;
};

constexpr int kLoadsInFlight = 8;

void trace_across(const Config& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const libs::Array sums = inputs.array("sums");
  const Value n = inputs.scalar("n");
  const Value part = block_index() / inputs.scalar("blocks_across");
  const Value block = cast(block_index() % inputs.scalar("blocks_across"), DType::i64);
  const auto column = [&](int i) {
    return ((block * config.vectors + i) * block_size() + thread_index()) * config.width;
  };
  const auto inside = [&](int i) {
    return config.ragged ? column(i) + iota(DType::i32, config.width) < n : column(i) < n;
  };
  const Registers totals({sums.dtype(), config.width}, config.rows * config.vectors);
  const Value begin = part * inputs.scalar("part_depth");
  const Value end = min(begin + inputs.scalar("part_depth"), inputs.scalar("k"));
  const int unrolled = std::max(1, kLoadsInFlight / config.vectors);
  for (const Value first : range(begin, end, unrolled).unroll(1)) {
    std::vector<Value> loaded;
    for (int i = 0; i < unrolled * config.vectors; ++i) {
      const Value k = first + i / config.vectors;
      const Access access{.when = inside(i % config.vectors) & (k < end), .aligned = true};
      loaded.push_back(
          inputs.array("b").load({k, column(i % config.vectors)}, config.width, access));
    }
    for (int i = 0; i < std::ssize(loaded); ++i) {
      const Value k = first + i / config.vectors;
      for (int row = 0; row < config.rows; ++row) {
        const Value x = cast(inputs.array("a").load({row, k}, 1, {.when = k < end}), sums.dtype());
        const int total = row * config.vectors + i % config.vectors;
        totals.set(total, totals.get(total) + cast(loaded[i], sums.dtype()) * x);
      }
    }
  }
  for (int i = 0; i < totals.size(); ++i) {
    sums.store({part, i / config.vectors, column(i % config.vectors)}, totals.get(i),
               {.when = inside(i % config.vectors), .aligned = true});
  }
}

}  // namespace

void matvec_across(const Stream& stream, const Problem& problem) {
  static libs::Family<Config> family("matvec_across", trace_across);
  const Target& target = stream.device().target();
  const bool serial = target.has(Feature::serial_blocks);
  const int rows = static_cast<int>(problem.m());
  const int whole =
      libs::has_whole_vectors(problem.b) ? 16 / std::max(2, size_of(problem.b.dtype())) : 1;
  const Config config = serial ? Config{rows, target.vector_bytes / size_of(problem.sum_dtype()),
                                        target.vector_registers / 2 / rows, true}
                               : Config{rows, whole, 1, false};
  const int threads = serial ? 1 : 64;
  const std::int64_t across =
      ceil_div(problem.n(), std::int64_t{threads} * config.width * config.vectors);
  // A part reads this many rows at least for each that it writes.
  constexpr std::int64_t kShortestPart = 64;
  const std::int64_t wanted =
      problem.options.splits == 1
          ? 1
          : ceil_div(std::int64_t{target.processors} * (serial ? 1 : 12), across);
  const std::int64_t depth = std::max(kShortestPart, ceil_div(problem.k(), wanted));
  const std::int64_t parts = ceil_div(problem.k(), depth);
  const View sums = libs::scratch(stream, problem.sum_dtype(), {parts, rows, problem.n()});
  libs::Arguments arguments;
  arguments.out("sums", sums).in("a", problem.a).in("b", problem.b);
  arguments.size("n", problem.n()).size("k", problem.k()).size("part_depth", depth);
  arguments.scalar("blocks_across", DType::i32, across);
  family.launch(stream, config, {.block = threads}, {.blocks = parts * across}, arguments);
  run_epilogue(stream, problem, sums);
}

}  // namespace heddle::blas
