// Bit operations against <bit>, and every dtype as a scalar, an element and a vector.
#include <bit>
#include <bitset>
#include <cstring>
#include <random>

#include "common.h"

namespace heddle::kernel {
namespace {

using Bits = test::OnEachDevice;

__extension__ using Int128 = __int128;
__extension__ using Unsigned128 = unsigned __int128;

template <class T>
std::array<T, 7> on_host(T a, T b) {
  using U = std::make_unsigned_t<T>;
  using Wide = std::conditional_t<std::is_signed_v<T>, Int128, Unsigned128>;
  constexpr int kWidth = 8 * sizeof(T);
  const U bits = a;
  std::string digits = std::bitset<kWidth>(bits).to_string();
  std::ranges::reverse(digits);
  const int count = static_cast<U>(b) % kWidth;
  return {T(std::popcount(bits)),    T(std::countl_zero(bits)),
          T(std::countr_zero(bits)), T(std::bitset<kWidth>(digits).to_ullong()),
          T(std::rotl(bits, count)), T(std::rotr(bits, count)),
          T(Wide(a) * b >> kWidth)};
}

template <class T>
void expect_like_host(const Device& device) {
  constexpr int kCount = 256;
  std::mt19937_64 generator(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<T> x{0, 1, T(-1), std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
  while (x.size() <= kCount) x.push_back(T(generator() >> x.size() % 64 << x.size() % 5));
  std::vector<T> expected(7 * kCount);
  for (int i = 0; i < kCount; ++i) {
    for (int f = 0; f < 7; ++f) expected[f * kCount + i] = on_host(x[i], x[i + 1]).at(f);
  }
  for (const auto& [lanes, threads] : {std::pair{1, 1}, {1, 64}, {4, 32}}) {
    const Kernel kernel{"bits", {.block = threads}, [n = lanes](In<Dynamic> in, Out<Dynamic> out) {
                          const Value i = global_index() * n;
                          const Value a = in.load(i, n);
                          const Value b = in.load(i + 1, n);
                          const std::array results{
                              popcount(a), countl_zero(a), countr_zero(a),     reverse_bits(a),
                              rotl(a, b),  rotr(a, b),     multiply_high(a, b)};
                          for (int f = 0; f < 7; ++f) out.store(i + f * kCount, results.at(f));
                        }};
    const auto out = device.allocate<T>(7 * kCount);
    kernel.launch(device.stream(), {.threads = kCount / lanes}, device.upload(x), out);
    EXPECT_EQ(out.download(), expected) << to_string(Type(dtype_of<T>, lanes)) << " by " << threads;
  }
}

TEST_P(Bits, AreCountedReversedRotatedAndMultiplied) {
  expect_like_host<std::int8_t>(device());
  expect_like_host<std::uint8_t>(device());
  expect_like_host<std::int16_t>(device());
  expect_like_host<std::uint16_t>(device());
  expect_like_host<std::int32_t>(device());
  expect_like_host<std::uint32_t>(device());
  expect_like_host<std::int64_t>(device());
  expect_like_host<std::uint64_t>(device());
}

TEST_P(Bits, EveryDtypeIsAScalarAnElementAndAVector) {
  const AnyKernel fill("fill", {.block = 4}, [](const Parameters& parameters) {
    const auto scalar = parameters.get<Value>(0);
    const auto elements = parameters.get<Out<Dynamic>>(1);
    const Shared<Dynamic> staged(elements.dtype(), 16);
    const Value first = thread_index() * 4;
    const Value counts = cast(iota(DType::i32, 4), elements.dtype());
    staged.store(first, select(iota(DType::i32, 4) == thread_index(), scalar, counts));
    barrier();
    elements.store(first, staged.load(first, 4, {.aligned = true}), {.aligned = true});
  });
  const Kernel read{"read", [](In<Dynamic> elements, Out<double> out) {
                      const auto i = thread_index();
                      out.store(i, cast(elements[i], DType::f64));
                    }};
  for (int number = 0; number <= static_cast<int>(DType::f64); ++number) {
    const auto dtype = static_cast<DType>(number);
    const int marker = dtype == DType::boolean ? 0 : 7;
    const AnyBuffer elements = stream().allocate(dtype, 16);
    fill.launch(stream(), {.blocks = 1},
                std::array{Argument::scalar(dtype, marker), Argument::buffer(elements, true)});
    const auto out = device().allocate<double>(16);
    read.launch(stream(), {.blocks = 1, .block = 16}, elements, out);
    EXPECT_EQ(out.download(), test::tabulate<double>(
                                  16,
                                  [&](int i) {
                                    return i % 4 == i / 4
                                               ? marker
                                               : std::min(i % 4, dtype == DType::boolean ? 1 : 3);
                                  }))
        << to_string(dtype);
  }
}

template <class H>
void expect_packed_like_host(const Device& device) {
  constexpr int kCount = 512;
  std::mt19937 generator(11);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<H> x{H(0.0F), H(-0.0F), H(-0.0F), H(0.0F), H(6e-8F), H(6e4F), H(6e4F), H(-1.0F)};
  while (x.size() < kCount + 2) x.push_back(H(std::normal_distribution<float>(0, 4)(generator)));
  const Kernel kernel{"packed", [](In<H> in, Out<H> out) {
                        const auto i = global_index() * 2;
                        const auto a = in.template load<2>(i);
                        const auto b = in.template load<2>(i + 2);
                        out.store(i, a + b);
                        out.store(i + kCount, a - b);
                        out.store(i + 2 * kCount, a * b);
                        out.store(i + 3 * kCount, a * b + a);
                        out.store(i + 4 * kCount, fma(a, 2, b));
                      }};
  const auto out = device.allocate<H>(5 * kCount);
  kernel.launch(device.stream(), {.threads = kCount / 2}, device.upload(x), out);
  const std::vector<H> actual = out.download();
  for (int i = 0; i < kCount; ++i) {
    const auto a = static_cast<float>(x[i]);
    const auto b = static_cast<float>(x[i + 2]);
    const std::array expected{H(a + b), H(a - b), H(a * b), H(static_cast<float>(H(a * b)) + a),
                              H(2 * a + b)};
    for (int f = 0; f < 5; ++f) {
      EXPECT_EQ(std::bit_cast<std::uint16_t>(actual[f * kCount + i]),
                std::bit_cast<std::uint16_t>(expected.at(f)))
          << "formula " << f << " of " << a << " and " << b;
    }
  }
}

TEST_P(Bits, PackedHalvesRoundAfterEachOperation) {
  expect_packed_like_host<Half>(device());
  expect_packed_like_host<BFloat16>(device());
}

HEDDLE_ON_EACH_DEVICE(Bits);

}  // namespace
}  // namespace heddle::kernel
