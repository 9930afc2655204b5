#include <gmock/gmock.h>

#include "drivers/cpu/toolchains.h"
#include "ir/passes.h"
#include "ir/term.h"
#include "kernel/common.h"
#include "kernel/functions/accuracy.h"
#include "support/rewriting_driver.h"

namespace heddle::test {
namespace {

using namespace kernel;
using testing::HasSubstr;
using testing::Not;

void expect_all_within_bounds(const Device& device, DType dtype, int lanes = 1) {
  expect_within_bounds(device, dtype, lanes, primitive_functions());
  expect_within_bounds(device, dtype, lanes, composed_functions());
}

using Functions = OnEachDevice;

TEST_P(Functions, OfF32AreWithinTheirBounds) { expect_all_within_bounds(device(), DType::f32); }

TEST_P(Functions, OfF64AreWithinTheirBounds) { expect_all_within_bounds(device(), DType::f64); }

TEST_P(Functions, OfNarrowFloatsAndVectorsAreRoundedOnce) {
  expect_all_within_bounds(device(), DType::f16, 2);
  // The other types go the same way through f32, so those that look at bits, and a few more, do.
  std::vector<Function> last = composed_functions();
  last.erase(last.begin(), last.end() - 9);
  for (const DType dtype : {DType::bf16, DType::f8_e4m3, DType::f8_e5m2}) {
    expect_within_bounds(device(), dtype, 1, last);
  }
}

/// A fast function, on operands up to `limit` in size. With `absolute`, results below 1 are
/// measured in the last place of 1.
struct Fast {
  Function function;
  double limit;
  bool positive = false;
  bool absolute = false;
};

#define HEDDLE_FAST(name, ...) HEDDLE_FORMULA(#name, fast::name(x), std::name(x), __VA_ARGS__)

TEST_P(Functions, FastOnesAreCloseOnModerateOperands) {
  const Fast cases[] = {
      {HEDDLE_FAST(sqrt, 2, 0.501), 1e30, true},
      {HEDDLE_FORMULA("rsqrt", fast::rsqrt(x), 1 / std::sqrt(x), 2.5, 1.5), 1e30, true},
      {HEDDLE_FORMULA("reciprocal", fast::reciprocal(x), 1 / x, 1.5, 0.501), 1e30},
      {HEDDLE_FORMULA("divide", fast::divide(x, y), x / y, 3.5, 0.501), 1e15},
      {HEDDLE_FAST(exp2, 2.5, 1.5), 120},
      {HEDDLE_FAST(exp, 16, 1.5), 10},
      {HEDDLE_FAST(log2, 4, 2), 1e3, true, true},
      {HEDDLE_FAST(log, 6, 1.5), 1e3, true, true},
      {HEDDLE_FORMULA("pow", fast::pow(x, y), std::pow(x, y), 64, 1.5), 2, true, true},
      {HEDDLE_FAST(sin, 6, 2.5), 3.14, false, true},
      {HEDDLE_FAST(cos, 6, 2.5), 3.14, false, true},
      {HEDDLE_FAST(tanh, 8192, 2), 10},
  };
  constexpr int kCount = 512;
  for (const DType dtype : {DType::f16, DType::f32, DType::f64}) {
    std::vector<Function> functions;
    std::vector<Operands> operands;
    for (const Fast& each : cases) {
      functions.push_back(each.function);
      Operands& own = operands.emplace_back();
      const double limit = std::min(each.limit, dtype == DType::f16 ? 10.0 : INFINITY);
      const auto spread = [&](int i) {
        const double share = (i % kCount + 0.5) / kCount;
        return ir::real_bits(dtype, limit * (each.positive ? share : 2 * share - 1));
      };
      for (int i = 0; i < kCount; ++i) {
        own.x.push_back(spread(i));
        own.y.push_back(spread(i * 37));
      }
    }
    const std::vector<Bits> results = compute(device(), dtype, 1, functions, operands);
    for (std::size_t f = 0; f < functions.size(); ++f) {
      const Function& function = functions[f];
      for (int i = 0; i < kCount; ++i) {
        const double x = ir::as_real(dtype, operands[f].x[i]);
        const Real exact = function.exact(x, ir::as_real(dtype, operands[f].y[i]));
        double error = ulps(dtype, results[f][i], exact);
        if (dtype == DType::f32 && cases[f].absolute && std::abs(exact) < 1) {
          error = static_cast<double>(std::abs(ir::as_real(dtype, results[f][i]) - exact)) * 0x1p23;
        }
        const double bound = dtype == DType::f64   ? function.f64_ulps
                             : dtype == DType::f32 ? function.f32_ulps
                                                   : 0.5 + function.f32_ulps * 0x1p-13;
        ASSERT_LE(error, bound) << "fast::" << function.name << " of " << to_string(dtype) << ' '
                                << x;
      }
    }
  }
}

TEST_P(Functions, ClampTakesIntegersAndWidens) {
  const Kernel limit{"limit", [](Val<std::int64_t> high, In<int> x, Out<std::int64_t> y) {
                       const auto i = global_index();
                       if_(i < y.size(), [&] { y[i] = clamp(x[i], -2, high); });
                     }};
  const auto y = device().allocate<std::int64_t>(4);
  limit.launch(stream(), {.threads = 4}, 5, device().upload(std::vector{-9, -2, 4, 7}), y);
  EXPECT_THAT(y.download(), testing::ElementsAre(-2, -2, 4, 5));
}

HEDDLE_ON_EACH_DEVICE(Functions);

using CpuFunctions = OnEachToolchain;

TEST_P(CpuFunctions, AreWithinTheirBounds) {
  expect_all_within_bounds(device(), DType::f32);
  expect_within_bounds(device(), DType::f64, 1, primitive_functions());
}

HEDDLE_ON_EACH_TOOLCHAIN(CpuFunctions);

/// What a GPU's approximation may give at worst, on one side: `sign` is 1 or -1.
std::optional<ir::Term> worst_approximation(ir::Op op, ir::Term x, int sign) {
  if (ir::info(op).signature != ir::Signature::fast) return std::nullopt;
  const auto flushed = [](ir::Term value) {
    return select(abs(value) < 0x1p-126, value * 0.0, value);
  };
  const ir::Term wide = flushed(x).cast(DType::f64);
  const auto off_by = [&](ir::Term exact, int steps) {
    const ir::Term rounded = flushed(exact.cast(DType::f32));
    const ir::Term moved = (rounded.as_signed() + sign * steps).as_float();
    // The error is in the last place of the exact result, and that changes with the exponent.
    const auto exponent = [](ir::Term value) { return value.as_unsigned() >> 52; };
    const ir::Term crosses = exponent(moved.cast(DType::f64)) != exponent(exact);
    const ir::Term normal = (abs(rounded) > 0.0) & (abs(rounded) <= 0x1.fffffep127);
    return select(normal & ~crosses & (rounded.cast(DType::f64) != exact), moved, rounded);
  };
  if (op == ir::Op::fast_exp2) return off_by(apply(ir::Op::exp2, {wide}), 2);
  if (op == ir::Op::fast_reciprocal) return off_by(1.0 / wide, 1);
  return off_by(1.0 / apply(ir::Op::sqrt, {wide}), 2);
}

/// The formulas that `expand_math` gives a GPU, run on the cpu device.
TEST(GpuFormulas, AreWithinTheirBoundsWithTheWorstApproximations) {
  for (const int sign : {1, -1}) {
    const auto expand = [sign](ir::Kernel& kernel) {
      ir::expand_math(kernel);
      ir::verify(kernel);
      using enum ir::Op;
      for (const ir::Op op : {exp, exp2, log, log2, sin, cos, tanh, erf, pow, rsqrt, remainder}) {
        EXPECT_FALSE(ir::contains(kernel.body, op)) << ir::info(op).name;
      }
      ir::substitute(kernel, [&](const ir::Node& node, std::span<const ir::Term> operands) {
        return worst_approximation(node.op, operands[0], sign);
      });
    };
    // One side is compiled without fused multiply-adds.
    const ScopedVariable set("HEDDLE_CPU_ISA", sign > 0 ? "" : "portable");
    const Device device = runtime::open_device(
        sign > 0 ? "high" : "low",
        std::make_unique<RewritingDriver>(drivers::cpu_backend().open(0), expand));
    expect_all_within_bounds(device, DType::f32, sign > 0 ? 2 : 1);
    expect_within_bounds(device, DType::f64, 1, primitive_functions());

    // No f64 is nearer to a multiple of pi / 2. The expected value is from mpmath.
    const Kernel cosine{"cosine", {.block = 1}, [](InOut<double> x) { x[0] = cos(x[0]); }};
    const auto x = device.upload(std::vector{0x1.6ac5b262ca1ffp849});
    cosine.launch(device.stream(), {.blocks = 1}, x);
    EXPECT_NEAR(x.download()[0], -0x1.14ae72e6ba22fp-61, 0x1p-112);
  }
}

TEST(FunctionTracing, FastOnesUseTheHardwareExceptInF64) {
  const Kernel half{"half", [](InOut<Half> x) { x[0] = fast::exp(x[1]); }};
  EXPECT_THAT(half.ir(Target{}), HasSubstr("fast_exp2"));
  const Kernel wide{"wide", [](InOut<double> x) { x[0] = fast::exp(x[1]); }};
  EXPECT_THAT(wide.ir(Target{}), Not(HasSubstr("fast")));
}

TEST(FunctionTracing, AnIntegerIsRefusedAtTheCallersLine) {
  const int line = __LINE__ + 1;
  const Kernel wrong{"wrong", [](InOut<int> x) { x[0] = atan(x[1]); }};
  EXPECT_THAT([&] { wrong.ir(Target{}); },
              fails_with("functions_test.cpp:" + std::to_string(line) +
                         ": atan takes floats, not i32; cast it first"));
}

}  // namespace
}  // namespace heddle::test
