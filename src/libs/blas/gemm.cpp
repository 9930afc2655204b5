// Checks the arguments of `gemm` and `gemv`.
#include <cmath>

#include <heddle/blas.h>

#include "base/fail.h"
#include "libs/blas/problem.h"
#include "libs/blas/tail.h"
#include "libs/checks.h"

namespace heddle::blas {
namespace {

using libs::kAny;
constexpr int kMostSplits = 1024;

Shape batch_shape(const View& view) { return {view.shape().begin(), view.shape().end() - 2}; }

/// Checks the heads, and gives the columns that go to the cache.
std::int64_t check_heads(std::string_view name, const libs::Checks& check, const Problem& problem) {
  const Heads& heads = problem.fusion.heads;
  if (!heads.angles.defined() && !heads.cache.defined() && !heads.slots.defined()) return 0;
  check.array("the angles", heads.angles, {problem.m(), kAny}, {DType::f32});
  const std::int64_t size = heads.angles.size(1);
  check.floats("the cache", heads.cache, {kAny, kAny, kAny, size});
  check.array("the slots", heads.slots, {problem.m()}, {DType::i32});
  HEDDLE_REQUIRE(!problem.fusion.swiglu && !problem.fusion.residual.defined(),
                 "{}: heads exclude swiglu and a residual", name);
  HEDDLE_REQUIRE(size > 0 && size % 2 == 0 && problem.n() % size == 0 && problem.n() < 1LL << 31,
                 "{}: {} columns are not heads of the even size {}", name, problem.n(), size);
  const std::int64_t count = problem.n() / size;
  HEDDLE_REQUIRE(heads.rotated >= 0 && heads.rotated <= count && heads.cache.size(1) <= count,
                 "{}: cannot turn {} and cache {} of {} heads", name, heads.rotated,
                 heads.cache.size(1), count);
  return heads.cache.size(1) * size;
}

/// What is added to the sums may have the output's dtype, or be any float that f32 holds.
void check_addend(const libs::Checks& check, std::string_view name, const View& addend,
                  const Shape& shape, DType out) {
  if (!addend.defined()) return;
  if (is_integer(out) || out == DType::f64) return check.array(name, addend, shape, {out});
  check.floats(name, addend, shape);
}

void check_low_rank(const libs::Checks& check, const Problem& problem) {
  const LowRank& thin = problem.fusion.low_rank;
  check.floats("the low-rank a", thin.a, {problem.m(), kAny});
  check.floats("the low-rank b", thin.b, {thin.a.size(1), problem.n()});
}

bool is_whole(double number) { return std::abs(number) < 0x1p31 && number == std::floor(number); }

}  // namespace

void check_dtypes(std::string_view name, DType a, DType b, DType out) {
  const auto is_narrow = [](DType dtype) { return is_floating(dtype) && dtype != DType::f64; };
  const bool float_out = is_narrow(out) && size_of(out) > 1;
  const bool fits = a == DType::f64 ? b == a && out == a
                    : is_integer(a) ? b == a && (is_integer(out) || float_out)
                                    : is_narrow(a) && is_narrow(b) && float_out;
  HEDDLE_REQUIRE(
      fits,
      "{}: a, b and the output hold {}, {} and {}; the factors must both be f64, one "
      "integer dtype or narrower floats, and the output f64, an integer, or f16, bf16 or "
      "f32 to match",
      name, a, b, out);
}

void check_factors(std::string_view name, const Stream& stream, const Problem& problem) {
  const libs::Checks check(name, stream);
  check.reals("a", problem.a);
  check.reals("b", problem.b);
  check.reals("the output", problem.out);
  check_dtypes(name, problem.a.dtype(), problem.b.dtype(), problem.out.dtype());
  HEDDLE_REQUIRE(problem.options.splits >= 0 && problem.options.splits <= kMostSplits,
                 "{}: K cannot be split into {} parts; give 0 to {}", name, problem.options.splits,
                 kMostSplits);
}

void check_fusion(std::string_view name, const Stream& stream, const Problem& problem) {
  const Fusion& fusion = problem.fusion;
  const View& out = problem.out;
  const libs::Checks check(name, stream);
  HEDDLE_REQUIRE(!fusion.swiglu || problem.n() % 2 == 0, "{}: swiglu cannot halve {} columns", name,
                 problem.n());
  HEDDLE_REQUIRE(fusion.activation <= Activation::silu, "{}: there is no activation number {}",
                 name, static_cast<int>(fusion.activation));
  Shape shape = problem.a.shape();
  shape.back() = (problem.n() - check_heads(name, check, problem)) / (fusion.swiglu ? 2 : 1);
  check.array("the output", out, shape, {out.dtype()});
  const bool has_low_rank = fusion.low_rank.a.defined() || fusion.low_rank.b.defined();
  if (fusion.norm_weight.defined() || has_low_rank || problem.paired()) {
    HEDDLE_REQUIRE(out.rank() == 2, "{}: a batch takes no norm, low-rank product, swiglu or heads",
                   name);
    check.floats("a", problem.a, {kAny, kAny});
  }
  if (fusion.norm_weight.defined())
    check.floats("the norm's weight", fusion.norm_weight, {problem.k()});
  if (has_low_rank) check_low_rank(check, problem);
  if (fusion.row_scales.defined())
    check.array("the row scales", fusion.row_scales, {problem.m()}, {DType::f32});
  if (fusion.column_scales.defined())
    check.array("the column scales", fusion.column_scales, {problem.n()}, {DType::f32});
  check_addend(check, "the bias", fusion.bias, {problem.n()}, out.dtype());
  check_addend(check, "the residual", fusion.residual, shape, out.dtype());
  HEDDLE_REQUIRE(
      !is_integer(out.dtype()) ||
          (is_whole(fusion.alpha) && is_whole(fusion.beta) && !fusion.bias.defined() &&
           !fusion.row_scales.defined() && !fusion.column_scales.defined() &&
           fusion.activation == Activation::none),
      "{}: an output of {} takes only a residual, and an alpha and a beta that i32 holds", name,
      out.dtype());

  const Heads& heads = fusion.heads;
  const QuantizedWeights weights = problem.weights.value_or(QuantizedWeights());
  const auto reads = {&problem.a,        &problem.b,         &weights.codes,
                      &weights.scales,   &weights.zeros,     &fusion.norm_weight,
                      &fusion.bias,      &fusion.row_scales, &fusion.column_scales,
                      &heads.angles,     &heads.slots,       &fusion.low_rank.a,
                      &fusion.low_rank.b};
  check.writable("the output", out, reads, fusion.residual);
  if (fusion.halves.defined()) {
    HEDDLE_REQUIRE(fusion.swiglu, "{}: there are halves only with swiglu", name);
    check.array("the halves", fusion.halves, {problem.m(), problem.n()}, {out.dtype()});
    check.writable("the halves", fusion.halves, reads);
    check.writable("the halves", fusion.halves, {&out, &fusion.residual});
  }
  check.writable("the cache", heads.cache, reads);
  check.writable("the cache", heads.cache, {&out});
}

void gemm(const Stream& stream, const View& out, const View& a, const View& b, const Fusion& fusion,
          const Options& options) {
  Problem problem{out, a, b, fusion, options};
  check_factors("gemm", stream, problem);
  HEDDLE_REQUIRE(a.rank() >= 2 && b.rank() == a.rank() && batch_shape(a) == batch_shape(b),
                 "gemm: the shapes {} and {} are not [..., M, K] and [..., K, N]",
                 to_string(a.shape()), to_string(b.shape()));
  HEDDLE_REQUIRE(a.size(-1) == b.size(-2),
                 "gemm: cannot multiply {} by {}: the inner sizes {} and {} differ",
                 to_string(a.shape()), to_string(b.shape()), a.size(-1), b.size(-2));
  check_fusion("gemm", stream, problem);
  run("gemm", stream, std::move(problem));
}

void gemm_with_tail(const Stream& stream, const View& out, const View& a, const View& b,
                    const View& bias, const Options& options, const BoundTail& tail) {
  run("gemm", stream, {out, a, b, {.bias = bias}, options, &tail});
}

void gemv(const Stream& stream, const View& y, const View& a, const View& x, double alpha,
          double beta) {
  const libs::Checks check("gemv", stream);
  check.reals("a", a);
  check.reals("x", x);
  check.reals("y", y);
  check.array("a", a, {kAny, kAny}, {a.dtype()});
  check.array("x", x, {a.size(1)}, {x.dtype()});
  check.array("y", y, {a.size(0)}, {y.dtype()});
  const auto row = [](const View& v) { return View(v.buffer(), {1, v.size(0)}, {0, v.stride(0)}); };
  Problem problem{
      row(y), row(x), a.transpose(0, 1), {.alpha = alpha, .residual = row(y), .beta = beta}};
  check_factors("gemv", stream, problem);
  check_fusion("gemv", stream, problem);
  run("gemv", stream, std::move(problem));
}

}  // namespace heddle::blas
