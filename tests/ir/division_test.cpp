// Division by constants, against the host's own division.
#include <gmock/gmock.h>

#include <limits>
#include <numeric>
#include <random>

#include <heddle/kernel.h>

#include "ir/emitter.h"
#include "ir/evaluate.h"
#include "ir/passes.h"
#include "support/devices.h"

namespace heddle::kernel {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

/// Small numbers, those around each power of two, and random ones of each size, with both signs.
template <class T>
std::vector<T> notable(int random_count) {
  std::mt19937_64 random(sizeof(T));
  std::vector<std::uint64_t> sizes{1, 3, 5, 6, 7, 10, 14, 19, 96, 641, 1000};
  for (int bit = 1; bit < 8 * static_cast<int>(sizeof(T)); ++bit) {
    for (const int offset : {-1, 0, 1}) sizes.push_back((std::uint64_t{1} << bit) + offset);
  }
  for (int i = 0; i < random_count; ++i) sizes.push_back(random() >> (random() % 64));
  std::vector<T> values;
  for (const std::uint64_t size : sizes) {
    if (static_cast<T>(size) == 0) continue;
    values.push_back(static_cast<T>(size));
    values.push_back(static_cast<T>(-size));
  }
  return values;
}

template <class T>
std::pair<T, T> divided(T x, T divisor) {
  // The lowest number over -1 wraps, where C++ would trap.
  if (std::is_signed_v<T> && divisor == static_cast<T>(-1)) {
    return {static_cast<T>(-static_cast<std::uint64_t>(x)), 0};
  }
  return {static_cast<T>(x / divisor), static_cast<T>(x % divisor)};
}

/// Each side of the multiples nearest to zero and to the ends of the range, where a reciprocal that
/// is too short fails first.
template <class T>
std::vector<T> hardest_dividends(T divisor, T mask) {
  std::vector<T> values;
  for (const T end :
       {std::numeric_limits<T>::min(), std::numeric_limits<T>::max(), mask, divisor}) {
    const auto multiple = static_cast<std::uint64_t>(end) - divided(end, divisor).second;
    for (const int offset : {-1, 0, 1}) values.push_back(static_cast<T>(multiple + offset));
    values.push_back(end);
  }
  return values;
}

/// Runs what the pass makes of `(x & mask) / divisor` and `%`, by the IR's reference semantics.
template <class T>
void expect_exact_on_host(T divisor, T mask, const std::vector<T>& dividends) {
  constexpr DType kType = dtype_of<T>;
  ir::Kernel kernel;
  ir::Emitter out(kernel, kernel.body);
  const ir::ValueId input = kernel.add_value(kType);
  const ir::ValueId x = out.binary(ir::Op::bit_and, input, out.constant(kType, mask));
  for (const ir::Op op : {ir::Op::divide, ir::Op::remainder}) {
    out.effect(ir::Op::print, {out.binary(op, x, out.constant(kType, divisor))});
  }
  ir::divide_by_constants(kernel);
  ASSERT_FALSE(contains(kernel.body, ir::Op::divide) || contains(kernel.body, ir::Op::remainder));

  std::vector<std::uint64_t> values(kernel.values.size());
  std::vector<std::uint64_t> operands;
  std::vector<T> printed;
  for (const T dividend : dividends) {
    values[input] = ir::integer_bits(kType, dividend);
    printed.clear();
    for (const ir::Node& node : kernel.body.nodes) {
      operands.clear();
      for (const ir::ValueId operand : node.operands) operands.push_back(values[operand]);
      if (node.op == ir::Op::print) {
        printed.push_back(static_cast<T>(operands[0]));
      } else if (node.op == ir::Op::constant) {
        values[node.result()] = node.attributes[0];
      } else {
        values[node.result()] = ir::evaluate(node.op, kernel.type(node.operands.back()).dtype,
                                             kernel.type(node.result()).dtype, operands);
      }
    }
    ASSERT_EQ(std::pair(printed[0], printed[1]), divided<T>(dividend & mask, divisor))
        << to_string(kType) << ": (" << +dividend << " & " << +mask << ") / " << +divisor;
  }
}

template <class T>
std::vector<T> every_value() {
  std::vector<T> values(std::size_t{1} << 8 * sizeof(T));
  std::iota(values.begin(), values.end(), T{0});
  return values;
}

template <class T>
void expect_exact_on_host(const std::vector<T>& divisors,
                          std::initializer_list<std::uint64_t> masks) {
  for (const T divisor : divisors) {
    if (divisor == 0) continue;
    for (const std::uint64_t bits : masks) {
      const auto mask = static_cast<T>(bits);
      if constexpr (sizeof(T) == 1) {
        expect_exact_on_host(divisor, mask, every_value<T>());
      } else {
        expect_exact_on_host(divisor, mask, hardest_dividends(divisor, mask));
      }
      if (testing::Test::HasFailure()) return;
    }
  }
}

TEST(DivisionPass, IsExactForEveryPairOfBytes) {
  expect_exact_on_host(every_value<std::int8_t>(), {0xff, 0x7f, 0x0f});
  expect_exact_on_host(every_value<std::uint8_t>(), {0xff, 0x7f, 0x0f});
}

TEST(DivisionPass, IsExactForEveryDivisorOfSixteenBits) {
  expect_exact_on_host(every_value<std::int16_t>(), {0xffff});
  expect_exact_on_host(every_value<std::uint16_t>(), {0xffff});
}

TEST(DivisionPass, IsExactForWiderDivisorsAndKnownRanges) {
  const std::initializer_list<std::uint64_t> masks{~0ULL, ~0ULL >> 1, 0x7fffffff, 0xfffff, 0x3ff};
  expect_exact_on_host(notable<std::int16_t>(50), {0xffff, 0x7fff, 0xff});
  expect_exact_on_host(notable<std::int32_t>(50), masks);
  expect_exact_on_host(notable<std::uint32_t>(50), masks);
  expect_exact_on_host(notable<std::int64_t>(50), masks);
  expect_exact_on_host(notable<std::uint64_t>(50), masks);
}

template <class T, class Body>
std::string text_of(Body body) {
  return Kernel{"k", [&](Val<T> n, InOut<T> x) { x[0] = body(n); }}.ir(Target{});
}

TEST(DivisionPass, UsesCheaperFormsForWhatIsNotNegative) {
  EXPECT_THAT(text_of<int>([](auto n) { return n / 7; }),
              AllOf(HasSubstr("multiply_high"), Not(HasSubstr("divide"))));
  EXPECT_EQ(text_of<int>([](auto) { return thread_index() / 32; }),
            text_of<int>([](auto) { return thread_index() >> 5; }));
  EXPECT_EQ(text_of<std::int64_t>([](auto) { return cast<std::int64_t>(block_index()) % 8; }),
            text_of<std::int64_t>([](auto) { return cast<std::int64_t>(block_index()) & 7; }));
  EXPECT_EQ(text_of<int>([](auto) { return thread_index() / 3; }), text_of<int>([](auto) {
              const auto product = thread_index() * 171;
              return product >> 9;
            }));
}

TEST(DivisionPass, ChangesFloatsOnlyWhereTheReciprocalIsExact) {
  EXPECT_EQ(text_of<float>([](auto x) { return x / -8; }),
            text_of<float>([](auto x) { return x * -0.125; }));
  for (const double divisor : {3.0, 0.0, 0x1p127, 0x1p-130}) {
    EXPECT_THAT(text_of<float>([&](auto x) { return x / divisor; }), HasSubstr("divide"));
  }
}

using Division = test::OnEachDevice;

template <class T>
void expect_exact(const Device& device, int lanes) {
  constexpr T kMost = std::numeric_limits<T>::max();
  const std::vector<T> divisors{3,
                                7,
                                14,
                                16,
                                96,
                                T(-1),
                                T(-7),
                                T(-16),
                                kMost / 3,
                                kMost,
                                T(std::uint64_t{1} << (8 * sizeof(T) - 1)),
                                T(std::uint64_t{kMost} / 2 + 1)};
  std::vector<T> dividends = notable<T>(50);
  for (const T divisor : divisors) {
    for (const T value : hardest_dividends(divisor, T{0})) dividends.push_back(value);
  }
  // The interpreter would take seconds over these.
  if constexpr (sizeof(T) <= 2) {
    if (device.target().backend != "check") dividends = every_value<T>();
  }
  dividends.resize(dividends.size() / 256 * 256 + 256);
  const Kernel divide{"divide", {.block = 64}, [&](In<T> x, Out<T> results) {
                        const auto i = global_index() * lanes;
                        const Value dividend = x.load(i, lanes);
                        for (int row = 0; const T divisor : divisors) {
                          results.store(i + x.size() * row++, dividend / divisor);
                          results.store(i + x.size() * row++, dividend % divisor);
                        }
                      }};
  const std::int64_t count = std::ssize(dividends);
  const auto results = device.allocate<T>(2 * count * std::ssize(divisors));
  divide.launch(device.stream(), {.threads = count / lanes}, device.upload(dividends), results);
  const std::vector<T> actual = results.download();
  for (const T* at = actual.data(); const T divisor : divisors) {
    for (const T dividend : dividends) {
      const auto [quotient, remainder] = divided(dividend, divisor);
      if (at[0] != quotient || at[count] != remainder) {
        FAIL() << to_string(dtype_of<T>) << ": " << +dividend << " / " << +divisor << " gave "
               << +at[0] << ", remainder " << +at[count];
      }
      ++at;
    }
    at += count;
  }
}

TEST_P(Division, ByConstantsIsExactInEveryWidth) {
  expect_exact<std::int8_t>(device(), 1);
  expect_exact<std::uint8_t>(device(), 4);
  expect_exact<std::int16_t>(device(), 2);
  expect_exact<std::uint16_t>(device(), 1);
  expect_exact<std::int32_t>(device(), 1);
  expect_exact<std::uint32_t>(device(), 2);
  expect_exact<std::int64_t>(device(), 1);
  expect_exact<std::uint64_t>(device(), 1);
}

HEDDLE_ON_EACH_DEVICE(Division);

}  // namespace
}  // namespace heddle::kernel
