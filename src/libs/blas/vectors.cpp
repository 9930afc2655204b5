// Dot products, norms and scaling of vectors.
#include <algorithm>
#include <cmath>

#include <heddle/blas.h>

#include "base/fail.h"
#include "base/math.h"
#include "ir/operations.h"
#include "libs/checks.h"
#include "libs/family.h"
#include "libs/pack.h"

namespace heddle::blas {

using namespace kernel;

namespace {

constexpr int kVectorLoads = 4;

struct VectorConfig {
  int width;  // Elements in one access.
  friend bool operator==(const VectorConfig&, const VectorConfig&) = default;
};

/// How a launch shares a vector: each block takes one stretch of it.
struct Stretches {
  Stretches(const Stream& stream, std::initializer_list<const View*> vectors) {
    const Target& target = stream.device().target();
    const bool serial = target.has(Feature::serial_blocks);
    const View& first = **vectors.begin();
    const bool wide = !serial && std::ranges::all_of(vectors, [](const View* vector) {
      return libs::has_whole_vectors(*vector);
    });
    threads = serial ? target.subgroup_size : 256;
    int widest = 2;
    for (const View* vector : vectors) widest = std::max(widest, size_of(vector->dtype()));
    config = {wide ? 16 / widest : 1};
    const std::int64_t round = std::int64_t{threads} * config.width * kVectorLoads;
    constexpr std::int64_t kShortest = 4096;
    const std::int64_t share = ceil_div(first.size(0), std::int64_t{target.processors} * 8);
    const std::int64_t length = round_up(std::max(share, kShortest), round);
    blocks = std::max<std::int64_t>(1, ceil_div(first.size(0), length));
    arguments.size("size", first.size(0)).size("stretch", length);
  }

  int threads = 0;
  VectorConfig config{};
  std::int64_t blocks = 0;
  libs::Arguments arguments;
};

/// Calls `visit` with a few places at once, and for each whether it is inside.
void for_each_round(
    const VectorConfig& config, const libs::Inputs& inputs,
    const std::function<void(const std::vector<std::pair<Value, Access>>&)>& visit) {
  release_next();
  await_previous();
  const Value begin = block_index() * inputs.scalar("stretch");
  const Value end = min(begin + inputs.scalar("stretch"), inputs.scalar("size"));
  const int sweep = block_size() * config.width;
  for (const Value first : range(begin, end, sweep * kVectorLoads).unroll(1)) {
    std::vector<std::pair<Value, Access>> places;
    for (int i = 0; i < kVectorLoads; ++i) {
      const Value place = first + i * sweep + thread_index() * config.width;
      places.emplace_back(place, Access{.when = place < end, .aligned = true});
    }
    visit(places);
  }
}

/// Squares of numbers above `large` or below its inverse are summed apart, scaled into range (Blue,
/// 1978).
struct Ranges {
  explicit Ranges(DType dtype)
      : large(dtype == DType::f64 ? 0x1p470 : 0x1p40),
        scale(dtype == DType::f64 ? 0x1p570 : 0x1p90) {}
  double large;
  double scale;
};

void trace_sums(const VectorConfig& config, const libs::Inputs& inputs) {
  const libs::Array sums = inputs.array("sums");
  const DType dtype = sums.dtype();
  const Registers totals({dtype, config.width}, inputs.has("y") ? 1 : 3);
  const auto add = [&](int i, const Value& term) { totals.set(i, totals.get(i) + term); };
  for_each_round(config, inputs, [&](const auto& places) {
    for (const auto& [place, access] : places) {
      const Value x = cast(inputs.array("x").load({place}, config.width, access), dtype);
      if (inputs.has("y")) {
        add(0, x * cast(inputs.array("y").load({place}, config.width, access), dtype));
        continue;
      }
      const Ranges ranges(dtype);
      const Value large = abs(x) > ranges.large;
      const Value small = abs(x) < 1 / ranges.large;
      const Value scaled =
          select(large, x * (1 / ranges.scale), select(small, x * ranges.scale, x));
      add(0, select(large | small, 0, scaled * scaled));
      add(1, select(large, scaled * scaled, 0));
      add(2, select(small, scaled * scaled, 0));
    }
  });
  for (int i = 0; i < totals.size(); ++i) {
    sums.store({block_index(), i}, block_reduce(reduce_lanes(totals.get(i))),
               {.when = thread_index() == 0});
  }
}

void trace_total(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const libs::Array sums = inputs.array("sums");
  const auto total = [&](int kind) {
    Variable sum = constant(sums.dtype(), 0);
    for (const Value i : range(thread_index(), inputs.scalar("blocks"), block_size()))
      sum += sums.load({i, kind});
    return block_reduce(sum);
  };
  Variable result = total(0);
  if (inputs.has("norm")) {
    const Ranges ranges(sums.dtype());
    const Value large = sqrt(total(1)) * ranges.scale;
    const Value small = sqrt(total(2)) * (1 / ranges.scale);
    const Value usual = sqrt(result);
    // `hypot` of infinity and NaN is infinity, and a norm is NaN there.
    result = select(isnan(usual), usual, hypot(large, hypot(usual, small)));
  }
  inputs.array("out").store({}, result, {.when = thread_index() == 0});
}

void trace_update(const VectorConfig& config, const libs::Inputs& inputs) {
  const Value alpha = inputs.scalar("alpha");
  const libs::Array y = inputs.array("y");
  for_each_round(config, inputs, [&](const auto& places) {
    std::vector<Value> results;
    for (const auto& [place, access] : places) {
      const Value old = cast(y.load({place}, config.width, access), alpha.dtype());
      results.push_back(inputs.has("x") ? old + alpha * cast(inputs.array("x").load(
                                                                 {place}, config.width, access),
                                                             alpha.dtype())
                                        : old * alpha);
    }
    for (int i = 0; const auto& [place, access] : places) y.store({place}, results[i++], access);
  });
}

/// Checks a vector or a result that goes with `first`.
void check_like(const libs::Checks& check, std::string_view name, const View& view,
                const Shape& shape, const View& first) {
  if (first.defined() && first.dtype() == DType::f64)
    return check.array(name, view, shape, {DType::f64});
  check.floats(name, view, shape);
}

void sum(const char* name, const Stream& stream, const View& out, const View& x, const View* y) {
  static libs::Family<VectorConfig> sums_kernel("vector_sums", trace_sums);
  static libs::Family<> total_kernel("vector_total", trace_total);
  const libs::Checks check(name, stream);
  check_like(check, "x", x, {libs::kAny}, x);
  if (y != nullptr) check_like(check, "y", *y, x.shape(), x);
  check_like(check, "the output", out, {}, x);
  const View& other = y != nullptr ? *y : x;
  check.writable("the output", out, {&x, &other});

  Stretches work(stream, {&x, &other});
  const View sums = libs::scratch(stream, ir::sum_dtype(x.dtype()), {work.blocks, 3});
  work.arguments.out("sums", sums).in("x", x).in("y", y != nullptr ? *y : View());
  sums_kernel.launch(stream, work.config, {.block = work.threads}, {.blocks = work.blocks},
                     work.arguments);
  libs::Arguments arguments;
  arguments.out("out", out).in("sums", sums).scalar("blocks", DType::i32, work.blocks);
  total_kernel.launch(stream, {}, {.block = work.threads}, {.blocks = 1},
                      arguments.flag("norm", y == nullptr));
}

void update(const Stream& stream, const View& y, double alpha, const View& x) {
  static libs::Family<VectorConfig> family("vector_update", trace_update);
  Stretches work(stream, {&y, x.defined() ? &x : &y});
  work.arguments.out("y", y).in("x", x).scalar("alpha", ir::sum_dtype(y.dtype()), alpha);
  family.launch(stream, work.config, {.block = work.threads}, {.blocks = work.blocks},
                work.arguments);
}

}  // namespace

void dot(const Stream& stream, const View& out, const View& x, const View& y) {
  sum("dot", stream, out, x, &y);
}

void nrm2(const Stream& stream, const View& out, const View& x) {
  sum("nrm2", stream, out, x, nullptr);
}

void axpy(const Stream& stream, const View& y, double alpha, const View& x) {
  const libs::Checks check("axpy", stream);
  check_like(check, "y", y, {libs::kAny}, y);
  check_like(check, "x", x, y.shape(), y);
  check.writable("y", y, {}, x);
  update(stream, y, alpha, x);
}

void scal(const Stream& stream, const View& x, double alpha) {
  const libs::Checks check("scal", stream);
  check_like(check, "x", x, {libs::kAny}, x);
  check.writable("x", x, {});
  update(stream, x, alpha, {});
}

}  // namespace heddle::blas
