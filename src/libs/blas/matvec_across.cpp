// A few rows of `a` times a matrix whose rows are contiguous, at the speed of memory.
//
// A thread takes a few columns for one part of K, and the epilogue's kernel adds the parts.
#include <algorithm>
#include <cmath>

#include "base/math.h"
#include "libs/blas/problem.h"
#include "libs/family.h"
#include "libs/pack.h"

namespace heddle::blas {

using namespace kernel;

namespace {

struct AcrossConfig {
  int rows;
  int width;    // Elements in one load.
  int vectors;  // A thread's loads from each row.
  bool ragged;  // Whether a load can cross the end of a row.

  friend bool operator==(const AcrossConfig&, const AcrossConfig&) = default;
};

constexpr int kRowLoads = 8;

void trace_across(const AcrossConfig& config, const libs::Inputs& inputs) {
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
  const int unrolled = std::max(1, kRowLoads / config.vectors);
  for (const Value first : range(begin, end, unrolled).unroll(1)) {
    // Every load is issued before the first is used.
    std::vector<Value> factors;
    for (int i = 0; i < unrolled * config.rows; ++i) {
      const Value k = first + i / config.rows;
      factors.push_back(inputs.array("a").load({i % config.rows, k}, 1, {.when = k < end}));
    }
    std::vector<Value> loaded;
    for (int i = 0; i < unrolled * config.vectors; ++i) {
      const Value k = first + i / config.vectors;
      const Access access{
          .when = inside(i % config.vectors) & (k < end), .aligned = true, .streaming = true};
      loaded.push_back(
          inputs.array("b").load({k, column(i % config.vectors)}, config.width, access));
    }
    for (int i = 0; i < std::ssize(loaded); ++i) {
      for (int row = 0; row < config.rows; ++row) {
        const Value x = cast(factors[i / config.vectors * config.rows + row], sums.dtype());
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
  static libs::Family<AcrossConfig> family("matvec_across", trace_across);
  const Target& target = stream.device().target();
  const bool serial = target.has(Feature::serial_blocks);
  const int rows = static_cast<int>(problem.m());
  const int whole =
      libs::has_whole_vectors(problem.b) ? 16 / std::max(2, size_of(problem.b.dtype())) : 1;
  const AcrossConfig config =
      serial ? AcrossConfig{rows, target.vector_bytes / size_of(problem.sum_dtype()),
                            target.vector_registers / 2 / rows, true}
             : AcrossConfig{rows, whole, 1, false};
  const int threads = serial ? 1 : 64;
  const std::int64_t across =
      ceil_div(problem.n(), std::int64_t{threads} * config.width * config.vectors);
  // The parts are added one after another too, so neither kernel's loop should be the longer by
  // far.
  const std::int64_t shortest = round_up(std::llround(std::sqrt(problem.k())), kRowLoads);
  const std::int64_t wanted =
      problem.options.splits == 1
          ? 1
          : ceil_div(std::int64_t{target.processors} * (serial ? 1 : 12), across);
  const std::int64_t depth = std::max(shortest, ceil_div(problem.k(), wanted));
  const std::int64_t parts = ceil_div(problem.k(), depth);
  const View sums = libs::scratch(stream, problem.sum_dtype(), {parts, rows, problem.n()});
  libs::Arguments arguments;
  arguments.out("sums", sums).in("a", problem.a).in("b", problem.b);
  arguments.size("n", problem.n()).size("k", problem.k()).size("part_depth", depth);
  arguments.scalar("blocks_across", DType::i32, across);
  family.launch(stream, config, {.block = threads, .resident_blocks = 1},
                {.blocks = parts * across}, arguments);
  run_epilogue(stream, problem, sums);
}

}  // namespace heddle::blas
