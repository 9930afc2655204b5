// Every portable operation on every dtype that it takes, found by trying them all on the verifier.
// Both compilers assemble them for each architecture, and the exact ones run where they can.
#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "ir/emitter.h"
#include "ir/evaluate.h"
#include "ir/passes.h"
#include "support/compile_only.h"
#include "support/devices.h"

namespace heddle::test {
namespace {

using ir::Op;
using ir::ValueId;
using ir::Values;

constexpr int kDTypes = static_cast<int>(DType::f64) + 1;
constexpr int kSamples = 16;
constexpr int kElements = kSamples * kSamples;

constexpr std::array kOperations{
#define OPERATION(name, ...) Op::name,
#include <heddle/ir/operations.def>
#undef OPERATION
};

/// Operand `which` of element `i`. The first two go through all pairs of the samples.
std::uint64_t operand_bits(DType dtype, int which, int i) {
  const int sample = std::array{i, i / kSamples, 5 * i + i / kSamples}.at(which) % kSamples;
  if (is_floating(dtype)) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    // Ties of rounding to an integer, to bf16 and to f16; the ends of e4m3 and f16; subnormals.
    constexpr std::array<double, kSamples> kReals{
        0,    -0.0, 1,   -1.5,  2.5,     1.0 / 3,  1 + 0x1p-8, 1 + 0x3p-11,
        -100, 464,  470, 65520, 0x3p-10, 0x3p-140, -kInfinity, NAN};
    return ir::real_bits(dtype, kReals.at(sample));
  }
  const std::int64_t top = INT64_MAX >> (64 - 8 * size_of(dtype));
  const std::array<std::int64_t, kSamples> integers{
      0, 1, -1, 2, 3, -7, 8, 17, 33, 100, -128, top, -top - 1, top / 3, -top / 5, 0x1000001};
  return ir::integer_bits(dtype, integers.at(sample));
}

bool is_approximate(Op op) {
  return op == Op::pow || (op >= Op::rsqrt && op <= Op::erf) ||
         ir::info(op).signature == ir::Signature::fast;
}

/// A kernel that loads operands of one dtype, and stores each result in a row of its own.
class Sweep {
 public:
  Sweep(DType dtype, int threads) : dtype_(dtype), out_(kernel_, kernel_.body) {
    kernel_.name = fmt::format("sweep_{}", dtype);
    kernel_.block[0] = threads;
    kernel_.resident_blocks = 1;  // Else ptxas may spill a little to fit more.
    for (int i = 0; i <= kDTypes; ++i) {
      const DType element = i < kDTypes ? static_cast<DType>(i) : dtype;
      kernel_.parameters.push_back({kernel_.add_value(element, ir::Kind::global), true, true});
    }
    thread_ = out_.emit(Op::thread_index, DType::i32, {}, {0});
  }

  /// The approximate ones are long and alike in every lane, so they get one.
  void add_arithmetic(int lanes, bool approximate) {
    const Values in = load_operands(lanes);
    for (const Op op : kOperations) {
      const bool long_one = is_approximate(op) || (op == Op::remainder && is_floating(dtype_));
      if (!ir::is_lanewise(op) || (is_approximate(op) && !approximate)) continue;
      if (long_one && (lanes > 1 || ir::is_small_float(dtype_))) continue;
      for (int to = 0; to < kDTypes; ++to) {
        const Type result(static_cast<DType>(to), lanes);
        if (op != Op::cast && result.dtype != dtype_ && result.dtype != DType::boolean) continue;
        for (int count = 1; count <= 3; ++count)
          attempt(op, result, {in.begin(), in.begin() + count});
      }
      if (op == Op::select && dtype_ != DType::boolean)
        attempt(op, {dtype_, lanes}, {out_.cast(in[0], DType::boolean), in[1], in[2]});
    }
  }

  void add_lane_moves(int lanes) {
    const Values in = load_operands(lanes);
    for (const DType to : {DType::i8, DType::f16, DType::f32, DType::u64}) {
      if (const int count = size_of(dtype_) * lanes / size_of(to); count > 0)
        attempt(Op::bitcast, {to, count}, {in[0]});
    }
    attempt(Op::splat, {dtype_, 4}, {in[0]});
    attempt(Op::concatenate, {dtype_, 2 * lanes}, {in[0], in[1]});
    attempt(Op::pick_lanes, {dtype_, 2}, {in[0]}, {lanes - 1, 0});
    attempt(Op::reduce_lanes, dtype_, {in[0]}, {static_cast<int>(Op::max)});
  }

  void add_subgroup_operations() {
    const ValueId x = load_operands(1)[0];
    attempt(Op::shuffle, dtype_, {x, thread_});
    attempt(Op::shuffle_xor, dtype_, {x, out_.i32(1)});
    attempt(Op::ballot, DType::u64, {x});
    for (const Op op : kOperations)
      attempt(Op::subgroup_reduce, dtype_, {x}, {static_cast<int>(op)});
    out_.effect(Op::subgroup_barrier, {});
  }

  void add_accesses(int lanes) {
    const ValueId own = kernel_.add_value(dtype_, ir::Kind::local);
    kernel_.local.push_back({own, 8});
    const Values in = load_operands(lanes);
    const ValueId masks = out_.cast(in[1], DType::boolean);
    const ValueId scattered = out_.cast(in[2], DType::i64);
    const ValueId mask = out_.pick(masks, {0});
    for (const ValueId memory : {input(), out_.scratch(dtype_, kElements), own}) {
      out_.effect(Op::store, {memory, scattered, in[0], masks}, {0});
      out_.effect(Op::store, {memory, thread_, in[0], mask}, {ir::kAligned});
      out_.effect(Op::barrier, {});
      attempt(Op::load, {dtype_, lanes}, {memory, scattered, masks}, {0});
      attempt(Op::load, {dtype_, lanes}, {memory, thread_, mask}, {ir::kAligned | ir::kStreaming});
      for (int kind = 0; kind <= static_cast<int>(ir::Atomic::bit_xor); ++kind) {
        const ir::Attributes form{kind, kind % 4, kind % 3};
        attempt(Op::atomic, dtype_, {memory, thread_, in[0]}, form);
        attempt(Op::atomic, dtype_, {memory, thread_, in[0], in[1]}, form);
      }
    }
    out_.effect(Op::prefetch, {input(), thread_}, {64 * lanes});
    out_.effect(Op::fence, {}, {lanes % 3});
  }

  std::shared_ptr<const runtime::Program> compile(const Device& device) const {
    ir::Kernel kernel = kernel_;
    ir::optimize(kernel, device.target());
    return runtime::compile(device, kernel);
  }

  void expect_exact_results(const Device& device) const {
    std::vector<runtime::LaunchArgument> buffers;
    buffers.reserve(kDTypes + 1);
    for (int i = 0; i < kDTypes; ++i) {
      const std::vector<std::uint64_t> zeros(rows_[i].size() * kElements + 1);
      buffers.emplace_back(device.upload(zeros).reinterpret(static_cast<DType>(i)));
    }
    std::vector<std::uint8_t> bytes(3 * kElements * size_of(dtype_));
    for (int i = 0; i < 3 * kElements; ++i) {
      const std::uint64_t bits = operand_bits(dtype_, i / kElements, i % kElements);
      std::memcpy(&bytes[i * size_of(dtype_)], &bits, size_of(dtype_));
    }
    buffers.emplace_back(device.upload(bytes).reinterpret(dtype_));
    runtime::launch(device.stream(), compile(device), {1, 1, 1}, 0, buffers);
    for (int i = 0; i < kDTypes; ++i) {
      bytes =
          Buffer<std::uint8_t>(std::get<AnyBuffer>(buffers[i]).reinterpret(DType::u8)).download();
      const int row_bytes = kElements * size_of(static_cast<DType>(i));
      for (std::size_t row = 0; row < rows_[i].size(); ++row)
        expect_row(rows_[i][row], &bytes[row * row_bytes], flushes_f32(device));
    }
  }

 private:
  struct Row {
    Op op;
    Type result;
    std::size_t operands;
  };

  ValueId input() const { return kernel_.parameters.back().value; }
  ValueId first_element(int lanes) { return out_.binary(Op::multiply, thread_, out_.i32(lanes)); }

  Values load_operands(int lanes) {
    const ValueId first = out_.binary(Op::bit_and, first_element(lanes), out_.i32(kElements - 1));
    Values operands(3);
    for (int i = 0; i < 3; ++i) {
      operands[i] = out_.emit(Op::load, {dtype_, lanes},
                              {input(), out_.offset(first, i * kElements)}, {ir::kAligned});
    }
    return operands;
  }

  /// Adds the operation if the IR has it for these types.
  void attempt(Op op, Type result, const Values& operands, const ir::Attributes& attributes = {}) {
    const ir::Node node{op, operands, attributes, {kernel_.add_value(result)}};
    try {
      ir::verify_node(kernel_, node);
    } catch (const ValueError&) {
      return;
    }
    out_.keep(node);
    std::vector<Row>& rows = rows_.at(static_cast<int>(result.dtype));
    const ValueId first = first_element(result.lanes);
    out_.effect(Op::store,
                {kernel_.parameters[static_cast<int>(result.dtype)].value,
                 out_.offset(first, std::ssize(rows) * kElements), node.result(),
                 out_.compare(Op::less, first, out_.i32(kElements))},
                {ir::kAligned});
    rows.push_back({op, result, operands.size()});
  }

  /// Whether the IR leaves the result open.
  bool is_open(const Row& row, const std::array<std::uint64_t, 3>& in) const {
    if (!is_floating(dtype_))
      return (row.op == Op::divide || row.op == Op::remainder) && in[1] == 0;
    const double a = ir::as_real(dtype_, in[0]);
    if (row.op == Op::min || row.op == Op::max) return a == 0 && ir::as_real(dtype_, in[1]) == 0;
    if (row.op == Op::fma) return size_of(dtype_) == 2 && row.result.is_vector();
    if (row.op != Op::cast || !is_integer(row.result.dtype)) return false;
    const double limit = std::ldexp(1, 8 * size_of(row.result.dtype));
    return !(is_signed_integer(row.result.dtype) ? std::abs(a) < limit / 2 : a > -1 && a < limit);
  }

  void expect_row(const Row& row, const std::uint8_t* bytes, bool flushes) const {
    const DType to = row.result.dtype;
    const auto is_nan = [&](auto bits) {
      return is_floating(to) && std::isnan(ir::as_real(to, bits));
    };
    const auto is_flushed = [&](std::uint64_t bits) {
      return flushes && dtype_ == DType::f32 &&
             std::fpclassify(static_cast<float>(ir::as_real(dtype_, bits))) == FP_SUBNORMAL;
    };
    for (int i = 0; i < kElements; ++i) {
      std::array in{operand_bits(dtype_, 0, i), operand_bits(dtype_, 1, i),
                    operand_bits(dtype_, 2, i)};
      if (std::ranges::any_of(std::span(in).first(row.operands), is_flushed)) continue;
      if (row.op == Op::select) in[0] = ir::evaluate(Op::cast, dtype_, DType::boolean, in);
      const std::uint64_t expected = ir::evaluate(row.op, dtype_, to, in);
      std::uint64_t actual = 0;
      std::memcpy(&actual, bytes + i * size_of(to), size_of(to));
      if (actual == expected || is_open(row, in) || (is_nan(actual) && is_nan(expected))) continue;
      FAIL() << fmt::format("{} of {} {:#x} gave {} {:#x}, not {:#x}", ir::info(row.op).name,
                            dtype_, fmt::join(in, ", "), to_string(row.result), actual, expected);
    }
  }

  DType dtype_;
  ir::Kernel kernel_;
  ir::Emitter out_;
  ValueId thread_;
  std::array<std::vector<Row>, kDTypes> rows_;  // For each dtype of result.
};

using EveryOperation = OnEachDevice;

TEST_P(EveryOperation, IsExact) {
  if (GetParam() == "cpu") GTEST_SKIP() << "a C compiler takes a minute over these kernels";
  for (int dtype = 0; dtype < kDTypes; ++dtype) {
    Sweep sweep(static_cast<DType>(dtype), kElements);
    for (const int lanes : {1, 2, 4}) sweep.add_arithmetic(lanes, false);
    sweep.expect_exact_results(device());
  }
}

HEDDLE_ON_EACH_DEVICE(EveryOperation);

using EveryCompiler = testing::TestWithParam<std::string>;

TEST_P(EveryCompiler, AssemblesEveryOperation) {
  const auto device = compile_only_device(GetParam());
  if (!device) GTEST_SKIP() << "the compiler is absent";
  for (int i = 0; i < kDTypes; ++i) {
    // Half of the blocks end in a part of a warp.
    Sweep sweep(static_cast<DType>(i), i % 2 == 0 ? 64 : 48);
    for (const int lanes : {1, size_of(static_cast<DType>(i)) == 1 ? 4 : 2}) {
      sweep.add_arithmetic(lanes, true);
      sweep.add_lane_moves(lanes);
      sweep.add_accesses(lanes);
    }
    sweep.add_subgroup_operations();
    EXPECT_NO_THROW(sweep.compile(*device)) << to_string(static_cast<DType>(i));
  }
}

INSTANTIATE_TEST_SUITE_P(, EveryCompiler, testing::ValuesIn(compile_only_names()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace heddle::test
