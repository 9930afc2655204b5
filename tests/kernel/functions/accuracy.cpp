#include "kernel/functions/accuracy.h"

#include <gtest/gtest.h>

#include <cstring>
#include <numbers>
#include <random>

#include "base/fail.h"
#include "base/settings.h"
#include "ir/emitter.h"
#include "ir/evaluate.h"
#include "support/devices.h"

namespace heddle::test {
namespace {

using namespace kernel;

constexpr int kBlock = 64;

struct Format {
  int digits;
  int min_exponent;
  int max_exponent;
};

Format format_of(DType dtype) {
  // In the order of the floating dtypes.
  constexpr Format kFormats[] = {{4, -6, 8},     {3, -14, 15},    {11, -14, 15},
                                 {8, -126, 127}, {24, -126, 127}, {53, -1022, 1023}};
  return kFormats[static_cast<int>(dtype) - static_cast<int>(DType::f8_e4m3)];
}

/// Zeros, infinities, the ends of the range, and the places where formulas change or cancel.
std::vector<double> landmarks(DType dtype) {
  const auto [digits, least, most] = format_of(dtype);
  const double largest = std::ldexp(2 - std::ldexp(2, -digits), most);
  const double smallest = std::ldexp(2, least - digits);
  return {0, INFINITY, NAN, 1, 2, 3, 0.5, 2.5, largest, smallest, std::ldexp(1, least),
          std::ldexp(1, digits) - 1, std::ldexp(1, digits),
          // The rest are not paired with one another.
          std::log(largest), std::log(largest) + std::numbers::ln2, std::log(smallest),
          least * std::numbers::ln2, most + 1.0, 1.0 * least, 1.0 * least - digits, 0.4, 0.625, 4,
          6, std::numbers::sqrt2, std::numbers::pi / 4, 0x1p19, 0x1p28, 0x1p40,
          // The f32 that is nearest to a multiple of pi / 2.
          0x1.f37c8ap95};
}
constexpr int kPairedLandmarks = 13;

class Sampler {
 public:
  explicit Sampler(DType dtype) : dtype_(dtype), landmarks_(landmarks(dtype)) {}

  Operands operands(const std::string& function, std::size_t count) {
    Operands all;
    const auto add = [&](std::uint64_t x, std::uint64_t y) {
      all.x.push_back(x);
      all.y.push_back(y);
    };
    for (std::size_t i = 0; i < 2 * landmarks_.size(); ++i) {
      const int partners = i / 2 < kPairedLandmarks ? 2 * kPairedLandmarks : 1;
      for (int j = 0; j < partners; ++j) add(landmark(i), landmark(j));
    }
    while (all.x.size() < count) {
      const std::uint64_t x = sample();
      add(x, function == "pow" && random_() % 4 != 0 ? exponent_for(x) : sample());
    }
    return all;
  }

 private:
  std::uint64_t bits(double value) const { return ir::real_bits(dtype_, value); }
  std::uint64_t wrapped(std::uint64_t raw) const {
    return raw & ~0ULL >> (64 - 8 * size_of(dtype_));
  }
  std::uint64_t landmark(std::size_t i) const {
    return bits(i % 2 == 0 ? landmarks_[i / 2] : -landmarks_[i / 2]);
  }
  double uniform(double limit) { return std::uniform_real_distribution(-limit, limit)(random_); }
  double magnitude(double binades) { return std::exp2(uniform(binades)); }

  /// C does not say what functions make of a signalling NaN, and this makes it quiet.
  std::uint64_t sample() {
    const std::uint64_t found = any_bits();
    const double value = ir::as_real(dtype_, found);
    return std::isnan(value) ? bits(std::copysign(NAN, value)) : found;
  }

  std::uint64_t any_bits() {
    switch (random_() % 8) {
      case 0:
        return wrapped(random_());
      case 1: {
        const auto distance = static_cast<std::int64_t>(uniform(magnitude(20) + 2));
        return wrapped(landmark(random_() % (2 * landmarks_.size())) + distance);
      }
      case 2:
        return bits(std::round(uniform(magnitude(20) * 1e6)) * (std::numbers::pi / 2));
      case 3:
        return bits(uniform(magnitude(30)));
      case 4:
        return bits(uniform(format_of(dtype_).max_exponent * 1.2));
      case 5:
        return bits(uniform(28));
      case 6:
        return bits(uniform(4));
      default:
        return bits(uniform(1.5));
    }
  }

  /// One that puts the power anywhere in the range, or a little outside. Half are integers.
  std::uint64_t exponent_for(std::uint64_t x) {
    const double binades = uniform(format_of(dtype_).max_exponent * 1.2);
    const double y = binades / std::log2(std::abs(ir::as_real(dtype_, x)));
    return bits(random_() % 2 == 0 ? y : std::round(y));
  }

  DType dtype_;
  std::vector<double> landmarks_;
  std::mt19937_64 random_{1};
};

}  // namespace

double bound(Function function, DType dtype, const Device& device) {
  // NVRTC brings CUDA's own pow.
  if (device.description().find("NVRTC") != std::string::npos && function.name == "pow") {
    function.f32_ulps = 4.5;
    function.f64_ulps = 2.5;
  }
  if (dtype == DType::f64) return function.f64_ulps;
  if (dtype == DType::f32 || function.f32_ulps == 0) return function.f32_ulps;
  // Narrow floats are computed in f32, and rounded once more.
  return 0.5 + std::ldexp(function.f32_ulps, format_of(dtype).digits - 24);
}

std::vector<Bits> compute(const Device& device, DType dtype, int lanes,
                          const std::vector<Function>& functions,
                          const std::vector<Operands>& operands) {
  const std::int64_t count = std::ssize(operands[0].x);
  Operands joined;
  for (const Operands& each : operands) {
    joined.x.insert(joined.x.end(), each.x.begin(), each.x.end());
    joined.y.insert(joined.y.end(), each.y.begin(), each.y.end());
  }
  const DType word = ir::bits_of(dtype);
  using Words = std::uint64_t;
  const Kernel all{"functions", {.block = kBlock}, [&](In<Words> x, In<Words> y, Out<Words> out) {
                     const auto each = out.size() / std::ssize(functions);
                     for (int i = 0; const Function& function : functions) {
                       const auto at = global_index() * lanes + each * i++;
                       const Value first = bitcast(cast(x.load(at, lanes), word), {dtype, lanes});
                       const Value second = bitcast(cast(y.load(at, lanes), word), {dtype, lanes});
                       const Value result = cast(function.traced(first, second), dtype);
                       out.store(at, cast(bitcast(result, {word, lanes}), DType::u64));
                     }
                   }};
  const auto out = device.allocate<Words>(std::ssize(joined.x));
  all.launch(device.stream(), {.threads = count / lanes}, device.upload(joined.x),
             device.upload(joined.y), out);
  const Bits flat = out.download();
  std::vector<Bits> results;
  results.reserve(functions.size());
  for (auto first = flat.begin(); first != flat.end(); first += count) {
    results.emplace_back(first, first + count);
  }
  return results;
}

double ulps(DType dtype, std::uint64_t bits, Real exact) {
  const auto [digits, least, most] = format_of(dtype);
  const Real actual = ir::as_real(dtype, bits);
  if (std::isnan(actual)) {
    // What overflows e4m3 is a NaN too.
    return std::isnan(ir::as_real(dtype, ir::real_bits(dtype, static_cast<double>(exact))))
               ? 0
               : INFINITY;
  }
  if (std::isnan(exact) || std::signbit(actual) != std::signbit(exact)) return INFINITY;
  if (exact == 0 || std::isinf(exact)) return actual == exact ? 0 : INFINITY;
  // Infinity counts as the next number after the largest.
  const Real beyond = std::ldexp(1.0L, most + 1);
  const Real distance = std::min(std::abs(actual), beyond) - std::min(std::abs(exact), beyond);
  const int exponent = std::clamp(std::ilogb(exact), least, most);
  return static_cast<double>(std::ldexp(std::abs(distance), digits - 1 - exponent));
}

void expect_within_bounds(const Device& device, DType dtype, int lanes,
                          const std::vector<Function>& functions) {
  const std::optional<std::string> asked = setting("HEDDLE_TEST_SAMPLES");
  const bool brief = device.target().backend == "check" || ir::is_small_float(dtype);
  const std::size_t count = asked ? std::stoul(*asked) / 1024 * 1024 : brief ? 2048 : 16384;
  Sampler sampler(dtype);
  std::vector<Operands> operands;
  operands.reserve(functions.size());
  for (const Function& function : functions) {
    operands.push_back(sampler.operands(function.name, count));
  }
  const std::vector<Bits> results = compute(device, dtype, lanes, functions, operands);
  // Such an adapter has no subnormal f32, and the least normal numbers may round to one.
  const bool flushes = dtype != DType::f64 && flushes_f32(device);
  const auto is_tiny = [](Real x) { return x != 0 && std::abs(x) < 0x1.001p-126L; };
  for (std::size_t f = 0; f < functions.size(); ++f) {
    double worst = 0;
    std::string where;
    for (std::size_t i = 0; i < count; ++i) {
      const double x = ir::as_real(dtype, operands[f].x[i]);
      const double y = ir::as_real(dtype, operands[f].y[i]);
      const Real exact = functions[f].exact(x, y);
      if (flushes && (is_tiny(x) || is_tiny(y) || is_tiny(exact))) continue;
      const double error = ulps(dtype, results[f][i], exact);
      if (error <= worst) continue;
      worst = error;
      where = fmt::format("x = {:a}, y = {:a}: {:a} for {:a}", x, y,
                          ir::as_real(dtype, results[f][i]), static_cast<double>(exact));
    }
    const std::string title = fmt::format("{} of {}", functions[f].name, dtype);
    EXPECT_LE(worst, bound(functions[f], dtype, device)) << title << " at " << where;
    if (asked) fmt::print("{}: {}: {:.2f} ulps\n", device.name(), title, worst);
  }
}

}  // namespace heddle::test
