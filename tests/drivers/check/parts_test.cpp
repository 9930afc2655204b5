// The interpreter's fast forms against plain ones.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "drivers/check/clock.h"
#include "drivers/check/lanewise.h"
#include "ir/evaluate.h"

namespace heddle::drivers::check {
namespace {

using ir::Op;
using ir::Signature;
using Bits = std::vector<std::uint64_t>;

constexpr int kDTypes = static_cast<int>(DType::f64) + 1;

/// Edges, ties of rounding and random bits.
Bits samples(DType dtype, int count, std::mt19937_64& random) {
  const int width = 8 * size_of(dtype);
  const std::uint64_t sign = 1ULL << (width - 1);
  const Bits edges{0, 1, ~0ULL, sign, sign - 1, 31, 32, 64, 0x7f800000, 0x477ff000, 0x33000000};
  Bits values(count);
  for (std::uint64_t& value : values) {
    const Bits choices{random(), random() & ~0xfffULL, edges[random() % edges.size()]};
    value = choices.at(random() % 3) & (dtype == DType::boolean ? 1 : ~0ULL >> (64 - width));
  }
  return values;
}

void expect_reference(Op op, DType input, DType result, int arity, int count) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::array<Bits, 3> operands;
  std::array<std::vector<std::byte>, 3> packed;
  for (int i = 0; i < 3; ++i) {
    const DType dtype = op == Op::select && i == 0 ? DType::boolean : input;
    operands.at(i) = i < arity ? samples(dtype, count, random) : operands.at(i - 1);
    for (const std::uint64_t& value : operands.at(i)) {
      const auto* bytes = reinterpret_cast<const std::byte*>(&value);
      packed.at(i).insert(packed.at(i).end(), bytes, bytes + size_of(dtype));
    }
  }
  std::vector<std::byte> out(count * size_of(result));
  Lanewise(op, input, result)(out.data(), packed[0].data(), packed[1].data(), packed[2].data(),
                              count);
  for (int i = 0; i < count; ++i) {
    const std::array lane{operands[0][i], operands[1][i], operands[2][i]};
    const std::uint64_t expected = ir::evaluate(op, input, result, std::span(lane).first(arity));
    std::uint64_t actual = 0;
    std::memcpy(&actual, &out[i * size_of(result)], size_of(result));
    const auto is_nan = [&](std::uint64_t bits) {
      return is_floating(result) && std::isnan(ir::as_real(result, bits));
    };
    // Either of two zeros may be the smaller.
    const bool tie = (op == Op::min || op == Op::max) && is_floating(result) &&
                     ir::as_real(result, actual) == ir::as_real(result, expected);
    ASSERT_TRUE(actual == expected || tie || (is_nan(actual) && is_nan(expected)))
        << ir::info(op).name << " from " << to_string(input) << " to " << to_string(result)
        << std::hex << " of " << lane[0] << ", " << lane[1] << ": " << actual << ", not "
        << expected;
  }
}

/// How many operands of that type an operation takes: 0 if it takes none such.
int arity_on(Signature signature, DType dtype) {
  const bool number = dtype != DType::boolean;
  const std::map<Signature, std::pair<int, bool>> table{
      {Signature::number1, {1, number}},
      {Signature::number2, {2, number}},
      {Signature::bits1, {1, !is_floating(dtype)}},
      {Signature::bits2, {2, !is_floating(dtype)}},
      {Signature::integer1, {1, is_integer(dtype)}},
      {Signature::integer2, {2, is_integer(dtype)}},
      {Signature::float1, {1, is_floating(dtype)}},
      {Signature::float2, {2, is_floating(dtype)}},
      {Signature::float3, {3, is_floating(dtype)}},
      {Signature::fast, {1, dtype == DType::f32}},
      {Signature::compare, {2, true}},
      {Signature::select, {3, true}}};
  const auto row = table.find(signature);
  return row != table.end() && row->second.second ? row->second.first : 0;
}

TEST(Lanewise, GivesWhatTheReferenceDoes) {
  for (int i = 0; i < kDTypes; ++i) {
    const auto dtype = static_cast<DType>(i);
    for (int to = 0; to < kDTypes; ++to)
      expect_reference(Op::cast, dtype, static_cast<DType>(to), 1,
                       dtype == DType::f32 ? 20'000 : 300);
    for (int number = 0; number <= static_cast<int>(Op::select); ++number) {
      const auto op = static_cast<Op>(number);
      const Signature signature = ir::info(op).signature;
      if (const int arity = arity_on(signature, dtype); arity > 0)
        expect_reference(op, dtype, signature == Signature::compare ? DType::boolean : dtype, arity,
                         300);
    }
  }
}

TEST(Clock, AgreesWithAMapThroughRaisesJoinsAndCopies) {
  std::mt19937_64 random(2);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  Bits agents{0, 1, 2, 3, ~0ULL, 1ULL << 63};
  while (agents.size() < 40) agents.push_back(random() & 0x8000'0003'0007'0021);
  std::array<Clock, 6> clocks;
  std::array<std::map<std::uint64_t, Time>, 6> maps;
  for (Time round = 1; round < 3000; ++round) {
    const std::size_t a = random() % 6;
    const std::size_t b = random() % 6;
    if (round % 17 == 0) {
      clocks.at(a) = {};
      maps.at(a).clear();
    } else if (round % 4 == 0) {
      clocks.at(a).join(clocks.at(b));
      for (const auto& [agent, time] : maps.at(b))
        maps.at(a)[agent] = std::max(maps.at(a)[agent], time);
    } else {
      const std::uint64_t agent = agents[random() % agents.size()];
      const Time time = random() % round;
      clocks.at(a).raise(agent, time);
      maps.at(a)[agent] = std::max(maps.at(a)[agent], time);
    }
    for (const std::uint64_t agent : agents) ASSERT_EQ(clocks.at(b).at(agent), maps.at(b)[agent]);
  }
}

}  // namespace
}  // namespace heddle::drivers::check
