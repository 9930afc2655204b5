// Checks a `gemm` call and chooses its schedule.
#include <heddle/blas.h>
#include <heddle/dnn.h>

#include "base/fail.h"
#include "libs/blas/problem.h"
#include "libs/blas/tail.h"
#include "libs/checks.h"

namespace heddle::blas {
namespace {

constexpr std::int64_t kAny = libs::Checks::kAny;

/// Checks the heads, and gives the columns that go to the cache.
std::int64_t check_heads(const libs::Checks& check, const Problem& problem) {
  const Heads& heads = problem.fusion.heads;
  if (!heads.angles.defined() && !heads.cache.defined() && !heads.slots.defined()) return 0;
  check.array("the angles", heads.angles, {problem.m(), kAny}, {DType::f32});
  const std::int64_t size = heads.angles.size(1);
  check.floats("the cache", heads.cache, {kAny, kAny, kAny, size});
  check.array("the slots", heads.slots, {problem.m()}, {DType::i32});
  HEDDLE_REQUIRE(!problem.fusion.swiglu && !problem.fusion.residual.defined(),
                 "gemm: heads exclude swiglu and a residual");
  HEDDLE_REQUIRE(size > 0 && size % 2 == 0 && problem.n() % size == 0 && problem.n() < 1LL << 31,
                 "gemm: {} columns are not heads of the even size {}", problem.n(), size);
  const std::int64_t count = problem.n() / size;
  HEDDLE_REQUIRE(heads.rotated >= 0 && heads.rotated <= count && heads.cache.size(1) <= count,
                 "gemm: cannot turn {} and cache {} of {} heads", heads.rotated,
                 heads.cache.size(1), count);
  return heads.cache.size(1) * size;
}

void check_problem(const Stream& stream, const Problem& problem) {
  const auto& [out, a, b, fusion, tail] = problem;
  const libs::Checks check("gemm", stream);
  check.floats("a", a, {kAny, kAny});
  check.floats("b", b, {kAny, kAny});
  HEDDLE_REQUIRE(a.size(1) == b.size(0),
                 "gemm: cannot multiply {} by {}: the inner sizes {} and {} differ",
                 to_string(a.shape()), to_string(b.shape()), a.size(1), b.size(0));
  HEDDLE_REQUIRE(!fusion.swiglu || problem.n() % 2 == 0, "gemm: swiglu cannot halve {} columns",
                 problem.n());
  const std::int64_t columns =
      (problem.n() - check_heads(check, problem)) / (fusion.swiglu ? 2 : 1);
  check.floats("the output", out, {problem.m(), columns});
  if (fusion.norm_weight.defined())
    check.floats("the norm's weight", fusion.norm_weight, {problem.k()});
  if (fusion.bias.defined()) check.floats("the bias", fusion.bias, {problem.n()});
  if (fusion.residual.defined())
    check.floats("the residual", fusion.residual, {problem.m(), columns});
  const Heads& heads = fusion.heads;
  check.writable("the output", out,
                 {&a, &b, &fusion.norm_weight, &fusion.bias, &heads.angles, &heads.slots},
                 fusion.residual);
  check.writable("the cache", heads.cache,
                 {&out, &a, &b, &fusion.norm_weight, &fusion.bias, &heads.angles, &heads.slots});
}

View scratch(const Stream& stream, DType dtype, const Shape& shape) {
  return {stream.allocate(dtype, element_count(shape)), shape};
}

void run_tiled(const Stream& stream, const Target& target, const Problem& problem) {
  if (target.has(Feature::serial_blocks)) {
    gemm_cpu(stream, problem);
  } else if (suits_hopper(target, problem)) {
    gemm_hopper(stream, problem);
  } else {
    gemm_general(stream, problem);
  }
}

void run(const Stream& stream, Problem& problem) {
  if (problem.m() == 0 || problem.n() == 0) return;
  const Target& target = stream.device().target();
  if (problem.m() <= kMatvecRows && problem.k() > 0 && problem.b.stride(0) == 1) {
    (target.has(Feature::serial_blocks) ? matvec_cpu : matvec_gpu)(stream, problem);
    return;
  }
  if (Fusion& fusion = problem.fusion; fusion.norm_weight.defined()) {
    const View normalised = scratch(stream, problem.a.dtype(), problem.a.shape());
    dnn::rms_norm(stream, normalised, problem.a, fusion.norm_weight, fusion.norm_epsilon);
    problem.a = normalised;
    fusion.norm_weight = {};
  }
  if (!problem.paired()) {
    run_tiled(stream, target, problem);
    return;
  }
  const View sums = scratch(stream, DType::f32, {problem.m(), problem.n()});
  run_tiled(stream, target, {sums, problem.a, problem.b});
  run_epilogue(stream, problem, sums);
}

}  // namespace

void gemm(const Stream& stream, const View& out, const View& a, const View& b,
          const Fusion& fusion) {
  Problem problem{out, a, b, fusion};
  check_problem(stream, problem);
  run(stream, problem);
}

void gemm_with_tail(const Stream& stream, const View& out, const View& a, const View& b,
                    const View& bias, const BoundTail& tail) {
  Problem problem{out, a, b, {.bias = bias}, &tail};
  run(stream, problem);
}

}  // namespace heddle::blas
