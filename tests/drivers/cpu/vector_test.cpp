// Each operation on vectors of each type, against the IR's reference semantics and the C library.
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "codegen/cpu/emitter.h"
#include "drivers/cpu/toolchains.h"
#include "ir/evaluate.h"
#include "ir/passes.h"

namespace heddle {
namespace {

using codegen::cpu::Emitter;
using codegen::cpu::Values;
using ir::Op;
using ir::ValueId;
using Bits = std::vector<std::uint64_t>;

constexpr DType kTypes[] = {DType::boolean, DType::i8,  DType::u8,  DType::i16,
                            DType::u16,     DType::i32, DType::u32, DType::i64,
                            DType::u64,     DType::f32, DType::f64};

/// Edge values first, each paired with each in operands 0 and 1, and then random ones.
Bits samples(DType dtype, int operand, int count) {
  constexpr double kReals[] = {0, 1, -1, 2.5, -3.5, 1e-40, INFINITY, NAN};
  const std::int64_t lowest = std::numeric_limits<std::int64_t>::min() >> (64 - 8 * size_of(dtype));
  const std::int64_t integers[] = {0, 1, -1, 2, 7, -128, lowest, ~lowest};
  std::mt19937_64 random(operand);
  Bits bits;
  for (int i = 0; i < count; ++i) {
    const int edge = operand == 0 ? i % 8 : i / 8 % 8;
    const auto any = static_cast<std::int64_t>(random()) >> (random() % 64);
    if (is_floating(dtype)) {
      bits.push_back(ir::real_bits(dtype, i < 64 ? kReals[edge] : double(any % 100000) / 1024));
    } else {
      bits.push_back(dtype == DType::boolean
                         ? any & 1
                         : ir::integer_bits(dtype, i < 64 ? integers[edge] : any));
    }
  }
  return bits;
}

/// A one-thread kernel that is built together with its buffers. Block `b` handles element
/// `b * lanes` onwards.
class Bench {
 public:
  Bench(const Device& device, int count, int lanes)
      : device_(device), count_(count), lanes_(lanes) {
    index =
        out.binary(Op::multiply, out.emit(Op::block_index, DType::i32, {}, {0}), out.i32(lanes));
  }

  ValueId buffer(DType dtype, const Bits& bits) {
    std::vector<std::byte> bytes(bits.size() * size_of(dtype));
    for (std::size_t i = 0; i < bits.size(); ++i) {
      std::memcpy(&bytes[i * size_of(dtype)], &bits[i], size_of(dtype));
    }
    const ValueId value = out.scratch(dtype, 1);  // `run` makes a parameter of it.
    buffers_[value] = device_.upload(dtype, bytes.data(), std::ssize(bits));
    return value;
  }
  ValueId input(DType dtype, const Bits& bits) {
    return out.emit(Op::load, {dtype, lanes_}, {buffer(dtype, bits), index}, {0});
  }
  ValueId output(ValueId value) {
    const ValueId memory = buffer(out.type(value).dtype, Bits(count_));
    out.effect(Op::store, {memory, index, value}, {0});
    return memory;
  }

  void run() {
    ir::Kernel kernel = out.finish();
    kernel.shared.clear();
    std::vector<runtime::LaunchArgument> arguments;
    for (const auto& [value, buffer] : buffers_) {
      kernel.values[value].kind = ir::Kind::global;
      kernel.parameters.push_back({.value = value, .writable = true});
      arguments.emplace_back(buffer);
    }
    ir::optimize(kernel, {});
    runtime::launch(device_.stream(), runtime::compile(device_, kernel), {count_ / lanes_, 1, 1}, 0,
                    arguments);
  }

  Bits read(ValueId memory) const {
    const AnyBuffer& buffer = buffers_.at(memory);
    const auto bytes = Buffer<std::uint8_t>(buffer.reinterpret(DType::u8)).download();
    const int size = size_of(buffer.dtype());
    Bits bits(bytes.size() / size);
    for (std::size_t i = 0; i < bits.size(); ++i) std::memcpy(&bits[i], &bytes[i * size], size);
    return bits;
  }

  Emitter out{ir::Kernel{.name = "vectors"}};
  ValueId index;

 private:
  Device device_;
  int count_;
  int lanes_;
  std::map<ValueId, AnyBuffer> buffers_;
};

bool same(DType dtype, std::uint64_t a, std::uint64_t b) {
  if (!is_floating(dtype)) return a == b;
  const double x = ir::as_real(dtype, a);
  const double y = ir::as_real(dtype, b);
  return x == y || (std::isnan(x) && std::isnan(y));
}

/// The operations on `dtype` whose results are fixed to the bit.
std::vector<Op> exact_operations(DType dtype) {
  using enum Op;
  std::vector<Op> ops{equal, not_equal, less, less_equal, select};
  if (dtype != DType::boolean) {
    ops.insert(ops.end(), {add, subtract, multiply, divide, remainder, min, max, negate, abs});
  }
  if (is_integer(dtype)) ops.insert(ops.end(), {shift_left, shift_right});
  if (is_floating(dtype)) {
    ops.insert(ops.end(), {fma, sqrt, floor, ceil, round});
  } else {
    ops.insert(ops.end(), {bit_and, bit_or, bit_xor, bit_not});
  }
  return ops;
}

int arity(Op op) {
  using enum ir::Signature;
  const ir::Signature signature = ir::info(op).signature;
  if (signature == float3 || signature == select) return 3;
  return signature == number1 || signature == bits1 || signature == float1 || signature == cast ? 1
                                                                                                : 2;
}

/// Whether the IR leaves the result open.
bool unspecified(Op op, DType input, DType result, const Bits& operands) {
  if (op == Op::divide || op == Op::remainder) return is_integer(input) && operands[1] == 0;
  if (op != Op::cast || !is_floating(input) || !is_integer(result)) return false;
  const double value = ir::as_real(input, operands[0]);
  return !(value < 128 && value > (is_signed_integer(result) ? -128 : -1));
}

class Vectors : public test::OnEachToolchain {
 protected:
  /// A register's worth of 32-bit lanes, as in vectorised kernels.
  int width() const { return device().target().subgroup_size; }

  void check_lanewise(int lanes, std::span<const DType> dtypes) {
    constexpr int kCount = 256;
    struct Case {
      Op op;
      DType input;
      DType result;
      std::vector<Bits> operands;
      ValueId output;
    };
    Bench bench(device(), kCount, lanes);
    std::vector<Case> cases;
    const Bits conditions = samples(DType::boolean, 2, kCount);
    const ValueId condition = bench.input(DType::boolean, conditions);
    for (const DType dtype : dtypes) {
      std::vector<Bits> data;
      Values inputs;
      for (int i = 0; i < 3; ++i) {
        data.push_back(samples(dtype, i, kCount));
        inputs.push_back(bench.input(dtype, data.back()));
      }
      const auto add = [&](Op op, DType result) {
        Case next{op, dtype, result, {data.begin(), data.begin() + arity(op)}};
        Values operands(inputs.begin(), inputs.begin() + arity(op));
        if (op == Op::select)
          std::tie(next.operands[0], operands[0]) = std::pair(conditions, condition);
        next.output = bench.output(bench.out.emit(op, {result, lanes}, operands));
        cases.push_back(std::move(next));
      };
      for (const Op op : exact_operations(dtype)) {
        add(op, ir::info(op).signature == ir::Signature::compare ? DType::boolean : dtype);
      }
      for (const DType result : dtypes) add(Op::cast, result);
    }
    bench.run();
    for (const Case& next : cases) {
      const Bits results = bench.read(next.output);
      for (int i = 0; i < kCount; ++i) {
        Bits operands;
        for (const Bits& operand : next.operands) operands.push_back(operand[i]);
        if (unspecified(next.op, next.input, next.result, operands)) continue;
        const std::uint64_t expected = ir::evaluate(next.op, next.input, next.result, operands);
        ASSERT_TRUE(same(next.result, results[i], expected))
            << ir::info(next.op).name << ' ' << to_string(next.input) << " to "
            << to_string(next.result) << " of " << testing::PrintToString(operands) << " gave "
            << results[i] << ", not " << expected;
      }
    }
  }
};

TEST_P(Vectors, ScalarsFollowTheReference) { check_lanewise(1, kTypes); }
TEST_P(Vectors, RegistersFollowTheReference) { check_lanewise(width(), kTypes); }
TEST_P(Vectors, ShortAndLongOnesFollowTheReference) {
  check_lanewise(2, std::array{DType::boolean, DType::i8, DType::f32, DType::f64});
  check_lanewise(4 * width(), std::array{DType::u8, DType::f32});
}

TEST_P(Vectors, SmallFloatsConvertExactly) {
  constexpr int kCount = 1 << 16;
  constexpr DType kSmall[] = {DType::f16, DType::bf16, DType::f8_e4m3, DType::f8_e5m2};
  // Every small pattern; and for narrowing, ties and their neighbours at every exponent.
  Bits narrow;
  Bits wide;
  for (std::uint32_t i = 0; i < kCount; ++i) {
    const std::uint32_t fraction = i % 16 << (i & 16 ? 19 : 12) | (i & 32 ? 0x7e0000 : 0);
    narrow.push_back(i);
    wide.push_back((i >> 7 << 23 | fraction) + (i & 64 ? i % 2 * 2 - 1 : 0));
  }
  for (const int lanes : {1, 4, width()}) {
    Bench bench(device(), kCount, lanes);
    Values outputs;
    for (const DType dtype : kSmall) {
      outputs.push_back(bench.output(bench.out.cast(bench.input(dtype, narrow), DType::f32)));
      outputs.push_back(bench.output(bench.out.cast(bench.input(DType::f32, wide), dtype)));
    }
    bench.run();
    for (int next = 0; const DType dtype : kSmall) {
      const Bits widened = bench.read(outputs[next++]);
      const Bits narrowed = bench.read(outputs[next++]);
      for (int i = 0; i < kCount; ++i) {
        const double small = ir::as_real(dtype, i % (1 << 8 * size_of(dtype)));
        ASSERT_TRUE(same(DType::f32, widened[i], ir::real_bits(DType::f32, small)))
            << to_string(dtype) << " from " << i;
        const double large = ir::as_real(DType::f32, wide[i]);
        ASSERT_TRUE(same(dtype, narrowed[i], ir::real_bits(dtype, large)))
            << to_string(dtype) << " of " << large;
      }
    }
  }
}

TEST_P(Vectors, SelectsThatAreATableOrNearlyOne) {
  constexpr int kCount = 256;
  constexpr int kEntries = 16;
  const std::array data{samples(DType::i32, 0, kCount), samples(DType::i32, 1, kCount)};
  Bench bench(device(), kCount, width());
  Emitter& out = bench.out;
  const Values inputs{bench.input(DType::i32, data[0]), bench.input(DType::i32, data[1])};
  const auto entry = [](std::uint64_t place) { return ir::real_bits(DType::f32, 0.5 + place); };
  // The bits that are set in `others` come from the second input.
  const std::function<ValueId(int, int, int)> tree = [&](int first, int count, int others) {
    const Type type(DType::i32, width());
    if (count == 1) return out.constant({DType::f32, width()}, std::int64_t(entry(first)));
    const int bit = count / 2;
    const ValueId masked =
        out.binary(Op::bit_and, inputs[(others & bit) != 0 ? 1 : 0], out.constant(type, bit));
    const ValueId is_set =
        out.emit(Op::not_equal, {DType::boolean, width()}, {masked, out.constant(type, 0)});
    const ValueId low = tree(first, bit, others);
    return out.select(is_set, tree(first + bit, bit, others), low);
  };
  std::map<int, ValueId> outputs;
  for (const int others : {0, 1, 4, 8}) outputs[others] = bench.output(tree(0, kEntries, others));
  bench.run();
  for (const auto& [others, output] : outputs) {
    const Bits found = bench.read(output);
    for (int i = 0; i < kCount; ++i)
      ASSERT_EQ(found[i], entry(((data[0][i] & ~others) | (data[1][i] & others)) % kEntries));
  }
}

TEST_P(Vectors, MaskedAndIndexedAccessesTouchOnlyTheirLanes) {
  constexpr int kCount = 256;
  Bits active = samples(DType::boolean, 0, kCount);
  std::fill_n(active.begin(), 32, 1);
  std::fill_n(active.begin() + 32, 32, 0);
  // A reversal, with wild indices in the lanes that are off.
  Bits places;
  for (int i = 0; i < kCount; ++i) places.push_back(active[i] != 0 ? kCount - 1 - i : 0x7fffff00);

  Bench bench(device(), kCount, width());
  const ValueId mask = bench.input(DType::boolean, active);
  std::vector<std::tuple<ValueId, Bits>> expectations;
  for (const DType dtype : {DType::boolean, DType::u8, DType::i16, DType::f32, DType::f64}) {
    const Bits data = samples(dtype, 0, kCount);
    const ValueId memory = bench.buffer(dtype, data);
    const ValueId value = bench.input(dtype, data);
    for (const ValueId index :
         {bench.index, bench.input(DType::i32, places), bench.input(DType::i64, places)}) {
      Bits loaded(kCount);
      Bits stored(kCount, 1);
      const ValueId target = bench.buffer(dtype, stored);
      for (int i = 0; i < kCount; ++i) {
        if (active[i] == 0) continue;
        const std::uint64_t place = index == bench.index ? i : places[i];
        loaded[i] = data[place];
        stored[place] = data[i];
      }
      const ValueId load = bench.out.emit(Op::load, {dtype, width()}, {memory, index, mask}, {0});
      bench.out.effect(Op::store, {target, index, value, mask}, {0});
      expectations.emplace_back(bench.output(load), loaded);
      expectations.emplace_back(target, stored);
    }
  }
  bench.run();
  for (const auto& [memory, expected] : expectations) EXPECT_EQ(bench.read(memory), expected);
}

HEDDLE_ON_EACH_TOOLCHAIN(Vectors);

}  // namespace
}  // namespace heddle
