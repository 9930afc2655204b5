// Operators, casts and functions of each dtype, against the host's.
#include <cmath>
#include <limits>

#include "common.h"

namespace heddle::kernel {
namespace {

using Arithmetic = test::OnEachDevice;
using Results = std::function<std::vector<Value>(const Value&, const Value&)>;

/// Stores the `results` of each pair of elements one after another, cast to the type of `all`.
void evaluate(const AnyBuffer& a, const AnyBuffer& b, const AnyBuffer& all,
              const Results& results) {
  const Kernel kernel{"evaluate", [&](In<Dynamic> x, In<Dynamic> y, Out<Dynamic> out) {
                        const auto i = global_index();
                        if_(i < x.size(), [&] {
                          const std::vector<Value> values = results(x[i], y[i]);
                          for (int r = 0; r < std::ssize(values); ++r)
                            out[i * values.size() + r] = cast(values[r], out.dtype());
                        });
                      }};
  kernel.launch(a.device().stream(), {.threads = a.size()}, a, b, all);
}

template <class T>
void check_integers(const Device& device) {
  SCOPED_TRACE(to_string(dtype_of<T>));
  using Limits = std::numeric_limits<T>;
  const std::vector<T> a{0, 7, T(-7), 100, Limits::max(), Limits::min(), T(-1), 5};
  const std::vector<T> b{1, 2, 2, T(-3), 3, 5, Limits::max(), 5};
  std::vector<std::int64_t> expected;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const T x = a[i];
    const T y = b[i];
    const std::uint64_t p = static_cast<std::make_unsigned_t<T>>(x);
    const std::uint64_t q = static_cast<std::make_unsigned_t<T>>(y);
    const auto shift = q % (8 * sizeof(T));
    for (const T result :
         {T(p + q),       T(p - q),       T(p * q), T(x / y),        T(x % y),      T(-p),
          T(x & y),       T(x | y),       T(x ^ y), T(~p),           T(p << shift), T(x >> shift),
          std::min(x, y), std::max(x, y), T(x < y), T(x <= y),       T(x > y),      T(x >= y),
          T(x == y),      T(x != y),      T(!x),    x < y ? x : T(9)}) {
      expected.push_back(result);
    }
  }
  const auto out = device.allocate<std::int64_t>(std::ssize(expected));
  evaluate(device.upload(a), device.upload(b), out,
           [](const Value& x, const Value& y) -> std::vector<Value> {
             return {x + y,  x - y,  x * y,     x / y,     x % y,
                     -x,     x & y,  x | y,     x ^ y,     ~x,
                     x << y, x >> y, min(x, y), max(x, y), x<y, x <= y, x> y,
                     x >= y, x == y, x != y,    !x,        select(x < y, x, 9)};
           });
  EXPECT_EQ(out.download(), expected);
}

TEST_P(Arithmetic, IntegersWrapAndTruncate) {
  check_integers<std::int8_t>(device());
  check_integers<std::int16_t>(device());
  check_integers<std::int32_t>(device());
  check_integers<std::int64_t>(device());
  check_integers<std::uint8_t>(device());
  check_integers<std::uint16_t>(device());
  check_integers<std::uint32_t>(device());
  check_integers<std::uint64_t>(device());
}

template <class T>
void check_floats(const Device& device, double tolerance) {
  SCOPED_TRACE(to_string(dtype_of<T>));
  const std::vector<T> a{T(0.25), T(1.5), T(2.5), T(3.0), T(0.75)};
  const std::vector<T> b{T(-1.5), T(0.5), T(2.5), T(-0.75), T(3.5)};
  std::vector<double> expected;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double x = a[i];
    const double y = b[i];
    expected.insert(expected.end(), {x + y,
                                     x - y,
                                     x * y,
                                     x / y,
                                     -y,
                                     std::abs(y),
                                     std::fmin(x, y),
                                     std::fmax(x, y),
                                     x * y + x,
                                     std::pow(x, y),
                                     std::sqrt(x),
                                     1 / std::sqrt(x),
                                     std::exp(y),
                                     std::exp2(y),
                                     std::log(x),
                                     std::log2(x),
                                     std::sin(y),
                                     std::cos(y),
                                     std::tanh(y),
                                     std::erf(y),
                                     std::floor(y),
                                     std::ceil(y),
                                     std::nearbyint(y),
                                     x < y ? 1.0 : 0.0});
  }
  const auto out = device.allocate<double>(std::ssize(expected));
  evaluate(device.upload(a), device.upload(b), out,
           [](const Value& x, const Value& y) -> std::vector<Value> {
             return {x + y,     x - y,     x * y,        x / y,     -y,       abs(y),
                     min(x, y), max(x, y), fma(x, y, x), pow(x, y), sqrt(x),  rsqrt(x),
                     exp(y),    exp2(y),   log(x),       log2(x),   sin(y),   cos(y),
                     tanh(y),   erf(y),    floor(y),     ceil(y),   round(y), x < y};
           });
  const std::vector<double> actual = out.download();
  for (std::size_t i = 0; i < expected.size(); ++i) {
    // Rounding the reference covers the results that are subnormal in eight bits.
    const double rounded = T(expected[i]);
    EXPECT_NEAR(actual[i], rounded, tolerance * std::abs(rounded)) << "result " << i;
  }
}

TEST_P(Arithmetic, FloatsAreWithinAFewUnitsInTheLastPlace) {
  check_floats<double>(device(), 4 * 0x1p-52);
  check_floats<float>(device(), 4 * 0x1p-23);
  check_floats<Half>(device(), 0x1p-10);
  check_floats<BFloat16>(device(), 0x1p-7);
  check_floats<Float8E4M3>(device(), 0x1p-3);
  check_floats<Float8E5M2>(device(), 0x1p-2);
}

// Every f16 lies on or between the codes of each type, and some lie past its range.
template <class Narrow>
void check_rounding(const Device& device) {
  std::vector<Half> inputs(1 << 16);
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i].bits = i;
  const auto out = device.allocate<float>(std::ssize(inputs));
  const Kernel round_trip{"round_trip", [](In<Half> x, Out<float> y) {
                            y[global_index()] = cast<float>(cast<Narrow>(x[global_index()]));
                          }};
  round_trip.launch(device.stream(), {.threads = out.size()}, device.upload(inputs), out);
  const std::vector<float> results = out.download();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const float expected = Narrow(inputs[i]);
    ASSERT_TRUE(results[i] == expected || (std::isnan(expected) && std::isnan(results[i]))) << i;
  }
}

TEST_P(Arithmetic, NarrowFloatsRoundAsOnTheHost) {
  check_rounding<Float8E4M3>(device());
  check_rounding<Float8E5M2>(device());
  check_rounding<BFloat16>(device());
}

TEST_P(Arithmetic, NanLosesInMinAndMaxAndEqualsNothing) {
  const auto out = device().allocate<float>(5);
  evaluate(device().upload(std::vector{NAN}), device().upload(std::vector{2.0f}), out,
           [](const Value& x, const Value& y) -> std::vector<Value> {
             return {min(x, y), max(y, x), x == x, x != x,
                     x <= y};  // NOLINT(misc-redundant-expression)
           });
  EXPECT_EQ(out.download(), (std::vector<float>{2, 2, 0, 1, 0}));
}

TEST_P(Arithmetic, CastsRoundToNearestAndTruncateToIntegers) {
  const std::vector<float> a{0, 0.3f, 1.00390625f, 1.01171875f, 2.5f, 99.9f, 1e-6f};
  const std::vector<float> b{0, -0.3f, -1.9f, 1.9f, -2.5f, -99.9f, 127};
  std::vector<double> expected;
  for (std::size_t i = 0; i < a.size(); ++i) {
    expected.insert(expected.end(), {Half(a[i]), BFloat16(a[i]), Float8E4M3(a[i]), Float8E5M2(a[i]),
                                     a[i] != 0 ? 1.0 : 0.0});
    expected.insert(expected.end(), 4, std::trunc(a[i]));
    expected.insert(expected.end(), 4, std::trunc(b[i]));
    expected.push_back(static_cast<std::uint8_t>(static_cast<int>(b[i])));
  }
  const auto out = device().allocate<double>(std::ssize(expected));
  evaluate(device().upload(a), device().upload(b), out, [](const Value& x, const Value& y) {
    using enum DType;
    std::vector<Value> results;
    for (const DType to : {f16, bf16, f8_e4m3, f8_e5m2, boolean, u8, u16, u32, u64})
      results.push_back(cast(x, to));
    for (const DType to : {i8, i16, i32, i64}) results.push_back(cast(y, to));
    results.push_back(cast(cast(y, i32), u8));
    return results;
  });
  EXPECT_EQ(out.download(), expected);
}

HEDDLE_ON_EACH_DEVICE(Arithmetic);

}  // namespace
}  // namespace heddle::kernel
