// The schedule for any GPU: tiles through shared memory, and plain arithmetic.
#include "base/math.h"
#include "libs/blas/epilogue.h"

namespace heddle::blas {

using namespace kernel;

namespace {

constexpr int kTile = 64;  // A block's rows and columns.
constexpr int kDepth = 16;
constexpr int kPatch = 4;  // A thread's rows and columns.
constexpr int kThreads = (kTile / kPatch) * (kTile / kPatch);
// The padding spreads a column over the banks and keeps rows aligned.
constexpr int kPitch = kTile + kPatch;
constexpr int kLoads = kTile * kDepth / kThreads;

/// Moves kTile x kDepth pieces of a matrix [rows, K] into shared memory, as f32 with K outermost.
class Loader {
 public:
  Loader(const libs::Array& matrix, const Value& first_row, const Value& rows, const Value& k)
      : matrix_(matrix),
        first_row_(first_row),
        rows_(rows),
        k_(k),
        tile_(DType::f32, std::int64_t{kDepth} * kPitch),
        fetched_(DType::f32, kLoads) {}

  void fetch(const Value& start) const {
    for (int i = 0; i < kLoads; ++i) {
      const auto [row, depth] = place(i);
      const Value inside = (first_row_ + row < rows_) & (start + depth < k_);
      fetched_.set(i, matrix_.load_f32({first_row_ + row, start + depth}, 1, {.when = inside}));
    }
  }

  void publish() const {
    for (int i = 0; i < kLoads; ++i) {
      const auto [row, depth] = place(i);
      tile_.store(depth * kPitch + row, fetched_.get(i));
    }
  }

  Value patch(const Value& row, int depth) const {
    return tile_.load(depth * kPitch + row, kPatch, {.aligned = true});
  }

 private:
  /// Neighbouring threads take neighbours in memory.
  std::array<Value, 2> place(int i) const {
    const Value n = thread_index() + i * kThreads;
    if (matrix_.has_unit_stride(1)) return {n / kDepth, n % kDepth};
    return {n % kTile, n / kTile};
  }

  libs::Array matrix_;
  Value first_row_;
  Value rows_;
  Value k_;
  Shared<Dynamic> tile_;
  Registers fetched_;
};

void trace_general(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  const Value k = inputs.scalar("k");
  const Value tile_rows = inputs.scalar("tile_rows");
  const Value first_row = cast(block_index() % tile_rows, DType::i64) * kTile;
  const Value first_column = cast(block_index() / tile_rows, DType::i64) * kTile;
  const Value row = thread_index() / (kTile / kPatch) * kPatch;
  const Value column = thread_index() % (kTile / kPatch) * kPatch;
  const std::array loaders{
      Loader(inputs.array("a"), first_row, inputs.scalar("m"), k),
      Loader(inputs.array("b_transposed"), first_column, inputs.scalar("n"), k)};
  std::vector<Variable> sums(kPatch, Variable(constant({DType::f32, kPatch}, 0)));

  for (const Loader& loader : loaders) loader.fetch(0);
  for (const Value start : range(0, k, kDepth).unroll(1)) {
    for (const Loader& loader : loaders) loader.publish();
    barrier();
    for (const Loader& loader : loaders) loader.fetch(start + kDepth);
    for (int depth = 0; depth < kDepth; ++depth) {
      const Value a = loaders[0].patch(row, depth);
      const Value b = loaders[1].patch(column, depth);
      for (int i = 0; i < kPatch; ++i) sums[i] = fma(lane(a, i), b, sums[i]);
    }
    barrier();
  }

  const Epilogue epilogue(inputs);
  const Value columns_inside =
      first_column + column + iota(DType::i32, kPatch) < inputs.scalar("n");
  for (int i = 0; i < kPatch; ++i) {
    const Value inside = columns_inside & (first_row + row + i < inputs.scalar("m"));
    epilogue.prepare(first_row + row + i, first_column + column, kPatch,
                     {.when = inside})({sums[i]});
  }
}

}  // namespace

void gemm_general(const Stream& stream, const Problem& problem) {
  static libs::Family<> family("gemm_general", trace_general);
  const std::int64_t tile_rows = ceil_div(problem.m(), kTile);
  libs::Arguments arguments;
  arguments.in("a", problem.a)
      .in("b_transposed", problem.b.transpose(0, 1))
      .size("k", problem.k())
      .scalar("tile_rows", DType::i32, tile_rows);
  Epilogue::bind(arguments, problem);
  family.launch(stream, {}, {.block = kThreads},
                {.blocks = tile_rows * ceil_div(problem.n(), kTile)}, arguments);
}

}  // namespace heddle::blas
