// What WGSL lacks or leaves open, bit for bit against the cpu device.
#include <cmath>
#include <random>

#include "base/fail.h"
#include "drivers/webgpu/adapters.h"
#include "ir/emitter.h"
#include "ir/evaluate.h"
#include "support/devices.h"

namespace heddle::test {
namespace {

using namespace kernel;
using Words = std::vector<std::uint64_t>;
using Formulas = std::function<std::vector<Value>(const Value&, const Value&, const Value&)>;

constexpr int kCases = 1 << 15;

/// Three operands for each case: landmarks, any bits, and numbers that cancel or tie.
Words operands_of(DType dtype) {
  const int width = 8 * size_of(dtype);
  const std::uint64_t top = std::uint64_t{1} << (width - 1);
  const std::uint64_t all = top | (top - 1);
  Words marks{0, 1, 2, 3, top, top + 1, top - 1, all};
  if (is_floating(dtype)) {
    marks = {0, top, 1, top + 1};
    for (const double mark : {1.0, -1.0, 0.5, -2.5, 65520.0, HUGE_VAL, -HUGE_VAL, std::nan("")})
      marks.push_back(ir::real_bits(dtype, mark));
    marks.push_back(ir::real_bits(dtype, HUGE_VAL) - 1);
  }
  std::mt19937_64 random(width);
  const auto any = [&]() -> std::uint64_t {
    const std::uint64_t bits = random() & all;
    const std::uint64_t kind = random() % 6;
    if (kind == 0) return marks[random() % marks.size()];
    if (kind == 1) return bits >> random() % width;
    if (kind == 2 || !is_floating(dtype)) return bits;
    const auto digits = static_cast<std::int64_t>(random()) >> random() % 64;
    const double number = std::ldexp(digits, static_cast<int>(random() % 80) - 70);
    return ir::real_bits(dtype, number);
  };
  Words words;
  for (int i = 0; i < kCases; ++i) {
    std::array three{any(), any(), any()};
    if (is_floating(dtype) && i % 4 == 0) {
      const double product = ir::as_real(dtype, three[0]) * ir::as_real(dtype, three[1]);
      three[2] = (ir::real_bits(dtype, -product) + random() % 3) & all;
    }
    // Signalling NaNs are left out, as C does not say what `fmin` makes of them.
    for (std::uint64_t& bits : three) {
      if (is_floating(dtype) && std::isnan(ir::as_real(dtype, bits)))
        bits = ir::real_bits(dtype, NAN);
    }
    words.insert(words.end(), three.begin(), three.end());
  }
  return words;
}

/// The bits of an f32, or of a zero of its sign if its size is under that of the bits `least`.
Value zero_below(const Value& bits, std::uint32_t least) {
  return select((bits & 0x7fffffff) < least, bits & 0x80000000, bits);
}

/// The bits of each result, with all NaNs alike. With `flushed`, no f32 is subnormal, nor is a sum
/// of operands.
Words results_on(const Device& device, DType dtype, const Words& operands, const Formulas& formulas,
                 bool flushed) {
  constexpr std::uint32_t kLeastNormal = 1 << 23;
  constexpr int kMostResults = 20;
  const Kernel kernel{
      "formulas", [&](In<std::uint64_t> in, InOut<std::uint64_t> out) {
        const auto i = global_index();
        const auto operand = [&](int n) {
          const Value given = in[3 * i + n];
          const Value bits =
              flushed && dtype == DType::f32 ? zero_below(given, 25 * kLeastNormal) : given;
          return bitcast(cast(bits, ir::bits_of(dtype)), dtype);
        };
        if_(3 * i < in.size(), [&] {
          for (int n = 0; const Value& result : formulas(operand(0), operand(1), operand(2))) {
            const bool flag = result.dtype() == DType::boolean;
            const Value bits =
                cast(flag ? result : bitcast(result, ir::bits_of(result.dtype())), DType::u64);
            const Value same = result;  // NOLINT(performance-unnecessary-copy-initialization)
            const Value kept =
                flushed && result.dtype() == DType::f32 ? zero_below(bits, kLeastNormal) : bits;
            out[kMostResults * i + n++] = select(result == same, kept, 12345);
          }
        });
      }};
  const std::int64_t cases = std::ssize(operands) / 3;
  const auto out = device.upload(Words(kMostResults * cases));
  kernel.launch(device.stream(), {.threads = cases}, device.upload(operands), out);
  return out.download();
}

class WebGpuArithmetic : public testing::TestWithParam<std::string> {
 protected:
  static void expect_as_on_cpu(DType dtype, const Formulas& formulas, Words operands = {}) {
    if (operands.empty()) operands = operands_of(dtype);
    const Device adapter = webgpu_without(GetParam());
    const bool flushed = flushes_f32(adapter);
    const Words expected = results_on(Device("cpu"), dtype, operands, formulas, flushed);
    const Words actual = results_on(adapter, dtype, operands, formulas, flushed);
    const std::size_t each = 3 * expected.size() / operands.size();
    for (std::size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(actual[i], expected[i]) << fmt::format(
          "result {} of {} {:#x}, {:#x}, {:#x}", i % each, dtype, operands[i / each * 3],
          operands[i / each * 3 + 1], operands[i / each * 3 + 2]);
    }
  }
};

TEST_P(WebGpuArithmetic, FloatsRoundAndKeepTheirSpecialValues) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    expect_as_on_cpu(dtype, [](const Value& x, const Value& y, const Value& z) {
      return std::vector<Value>{
          x + y,    x - y, y * z,  x / y,  fma(x, y, z), sqrt(x),        floor(x),       ceil(x),
          round(x), x < y, x <= y, x == y, x != y,       abs(min(x, y)), abs(max(x, y)), -x};
    });
  }
}

TEST_P(WebGpuArithmetic, NoIdentityOfRealNumbersIsUsed) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    expect_as_on_cpu(dtype, [](const Value& x, const Value& y, const Value&) {
      const Value& same = x;
      const Value sum = x + y;
      return std::vector<Value>{
          x - same,    x / same, x * 0, x + 0,         (x + 0x1.8p23) - 0x1.8p23,
          (x + y) - y, x / 0,    0 / x, sum - (x + y), x - sum};
    });
  }
}

TEST_P(WebGpuArithmetic, NorIsOneUsedInALoop) {
  expect_as_on_cpu(DType::f32, [](const Value& x, const Value& y, const Value& z) {
    Variable whole = x;
    for (const Value trip : range(0, select(z < 0, 2, 3)).unroll(1))
      whole = ((whole - select(trip == 0, y, x)) + 0x1.8p23) - 0x1.8p23;
    return std::vector<Value>{whole};
  });
}

TEST_P(WebGpuArithmetic, AChoiceBetweenWhatWasComparedKeepsNanAndTheSignOfZero) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    expect_as_on_cpu(dtype, [](const Value& x, const Value& y, const Value&) {
      return std::vector<Value>{select(x < y, x, y), select(x <= y, y, x), select(x > 4, 4, x),
                                select(x == y, x, y), select(x < 0, -x, x)};
    });
  }
}

TEST_P(WebGpuArithmetic, AnFmaThatAlmostTiesIsRoundedOnce) {
  // The product is a tie, which an addend that is lost in f64 has to break.
  Words operands;
  for (const double a : {4097.0, 4099.0, -4097.0}) {
    for (const double c : {0x1p-60, -0x1p-60, 0.0}) {
      for (const double number : {a, 4097.0, c})
        operands.push_back(ir::real_bits(DType::f32, number));
    }
  }
  const auto fused = [](const Value& x, const Value& y, const Value& z) {
    return std::vector<Value>{fma(x, y, z)};
  };
  expect_as_on_cpu(DType::f32, fused, operands);
}

TEST_P(WebGpuArithmetic, IntegersDivideAndShiftAtEveryEdge) {
  for (const DType dtype : {DType::i8, DType::u16, DType::i32, DType::i64, DType::u64}) {
    expect_as_on_cpu(dtype, [](const Value& x, const Value& y, const Value&) {
      const Value divisor = select(y == 0, 1, y);  // Zero gives any value, even on cpu.
      return std::vector<Value>{
          x + y,  x - y,  x * y, x / divisor, x % divisor,         x / 7,
          x << y, x >> y, x < y, abs(x),      cast(x, DType::f32), cast(x, DType::f64)};
    });
  }
}

TEST_P(WebGpuArithmetic, FloatsConvert) {
  using enum DType;
  for (const DType dtype : {f8_e4m3, f16, f32, f64}) {
    expect_as_on_cpu(dtype, [](const Value& x, const Value&, const Value&) {
      std::vector<Value> results;
      for (const DType to : {boolean, f8_e4m3, f8_e5m2, f16, bf16, f32, f64})
        results.push_back(cast(x, to));
      // Past an integer's range, any result is right.
      const Value wide = cast(x, f64);
      results.push_back(cast(select(abs(wide) < 0x1p63, wide, 0), i64));
      results.push_back(cast(select(abs(wide) < 0x1p32, abs(wide), 0), u32));
      return results;
    });
  }
}

// In turn: the adapter as it is, f32 divided in f64 as on most GPUs, and everything in integers.
INSTANTIATE_TEST_SUITE_P(, WebGpuArithmetic,
                         testing::Values("", "division", "division,f16,i64,f64"));

}  // namespace
}  // namespace heddle::test
