// Triangular solves. Halving the matrix leaves all but the blocks on its diagonal to `gemm`.
#include "base/fail.h"
#include "base/math.h"
#include "libs/blas/problem.h"
#include "libs/checks.h"
#include "libs/nest.h"

namespace heddle::blas {

using namespace kernel;

namespace {

constexpr std::int64_t kLargestBlock = 32;

/// A thread substitutes along one column of one matrix.
void trace_substitution(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  return_if(global_index() >= inputs.scalar("count"));
  const std::vector<Value> place = libs::coordinates_at(inputs.scalars("columns"), global_index());
  const std::span batch = std::span(place).first(place.size() - 1);
  const libs::Array a = inputs.array("a").select(batch);
  const libs::Array x = inputs.array("x").select(batch);
  const Value size = inputs.scalar("size");
  const auto row = [&](const Value& step) { return inputs.has("upper") ? size - 1 - step : step; };
  for (const Value i : range(size)) {
    Variable rest = x.load({row(i), place.back()});
    for (const Value j : range(i).unroll(4))
      rest -= a.load({row(i), row(j)}) * x.load({row(j), place.back()});
    if (!inputs.has("unitriangular")) rest /= a.load({row(i), row(i)});
    x.store({row(i), place.back()}, rest);
  }
}

void substitute(const Stream& stream, const View& x, const View& a, const Triangle& triangle) {
  static libs::Family<> family("trsm", trace_substitution);
  const std::int64_t count = element_count(x.shape()) / x.size(-2);
  libs::Arguments arguments;
  arguments.out("x", x).in("a", a).size("count", count).scalar("size", DType::i32, x.size(-2));
  for (int axis = 0; axis + 2 < x.rank(); ++axis) arguments.size("columns", x.size(axis));
  arguments.size("columns", x.size(-1));
  arguments.flag("upper", triangle.upper).flag("unitriangular", triangle.unitriangular);
  family.launch(stream, {}, {.block = 64}, {.threads = count}, arguments);
}

void solve(const Stream& stream, const View& x, const View& a, const Triangle& triangle) {
  const std::int64_t size = x.size(-2);
  if (size <= kLargestBlock) return substitute(stream, x, a, triangle);
  const std::int64_t cut = round_up(size / 2, kLargestBlock);
  const auto half = [&](const View& view, int axis, bool solved_first) {
    return solved_first != triangle.upper ? view.narrow(axis, 0, cut)
                                          : view.narrow(axis, cut, size - cut);
  };
  const View known = half(x, -2, true);
  const View rest = half(x, -2, false);
  solve(stream, known, half(half(a, -2, true), -1, true), triangle);
  run("trsm", stream,
      {rest, half(half(a, -2, false), -1, true), known, {.alpha = -1, .residual = rest}});
  solve(stream, rest, half(half(a, -2, false), -1, false), triangle);
}

}  // namespace

void trsm(const Stream& stream, const View& x, const View& a, const Triangle& triangle) {
  const libs::Checks check("trsm", stream);
  check.reals("x", x);
  HEDDLE_REQUIRE(x.rank() >= 2, "trsm: x has the shape {}, and needs two or more axes",
                 to_string(x.shape()));
  check.array("x", x, x.shape(), {DType::f32, DType::f64});
  Shape square = x.shape();
  square.back() = x.size(-2);
  check.array("a", a, square, {x.dtype()});
  check.writable("x", x, {&a});
  if (element_count(x.shape()) > 0) solve(stream, x, a, triangle);
}

}  // namespace heddle::blas
