// The passes before direct PTX change no result: `check` runs each kernel with and without them.
#include "codegen/ptx/passes.h"

#include <heddle/kernel.h>

#include <limits>
#include <set>

#include "drivers/check/driver.h"
#include "ir/passes.h"
#include "runtime/program.h"
#include "support/errors.h"
#include "support/rewriting_driver.h"

namespace heddle::kernel {
namespace {

using ir::Op;

constexpr int kThreads = 96;
constexpr int kLargest = std::numeric_limits<int>::max();

class PtxPasses : public testing::Test {
 protected:
  /// Expects the same value from each thread both ways, for each of the scalars.
  void compare(const std::function<Value(const Value& scalar, const In<int>& table)>& body,
               std::initializer_list<int> scalars) {
    const Kernel kernel{
        "passes", {.block = kThreads}, [&](Val<int> scalar, In<int> table, Out<std::int64_t> out) {
          out.store(global_index(), cast(body(scalar, table), DType::i64));
        }};
    const Device plain("check");
    const auto lowering = [this](bool small) {
      const auto lower = [this, small](ir::Kernel& edited) {
        for (ir::Parameter& parameter : edited.parameters) parameter.small = small;
        codegen::ptx::lower(edited);
        ir::verify(edited);
        lowered_ = edited;
      };
      return runtime::open_device("lowering", std::make_unique<test::RewritingDriver>(
                                                  drivers::check_backend().open(0), lower));
    };
    const std::array devices{lowering(false), lowering(true)};
    std::vector<int> squares(1024);
    for (int i = 0; i < std::ssize(squares); ++i) squares[i] = i * i;
    for (const int scalar : scalars) {
      const auto run = [&](const Device& device) {
        const auto out = device.allocate<std::int64_t>(2 * kThreads);
        kernel.launch(device.stream(), {.blocks = 2}, scalar, device.upload(squares), out);
        return out.download();
      };
      for (const Device& device : devices) EXPECT_EQ(run(device), run(plain)) << "for " << scalar;
    }
  }

  int count(Op op, std::optional<DType> dtype = std::nullopt) const {
    int found = 0;
    ir::walk(lowered_.body, [&](const ir::Node& node) {
      found += node.op == op && (!dtype || lowered_.type(node.operands.back()) == *dtype) ? 1 : 0;
    });
    return found;
  }

  const ir::Kernel& lowered() const { return lowered_; }

 private:
  ir::Kernel lowered_;
};

/// Depends on every counter, and on their order.
Value digest(const Value& begin, const Value& end, const Value& step, int unroll) {
  Variable hash = 1;
  for (const Value i : range(begin, end, step).unroll(unroll)) {
    hash = hash * 31 + i;
    if_((i & 1) == 0, [&] { hash ^= 5; });
  }
  return hash;
}

TEST_F(PtxPasses, UnrollAShortLoopWholly) {
  compare([](auto n, auto) { return digest(2, 9, 3, 0) + digest(5, 5, 1, 0) + n; }, {0});
  EXPECT_EQ(count(Op::for_), 0);
  compare([](auto, auto) { return digest(2, 9, 3, 1) + digest(0, 1000, 1, 0); }, {0});
  EXPECT_EQ(count(Op::for_), 2);
}

TEST_F(PtxPasses, UnrollInGroupsWithAnyRemainder) {
  compare([](auto step, auto) { return digest(thread_index() - 20, 40, step, 4); }, {1, 3, 100});
  EXPECT_EQ(count(Op::for_), 2);
  // The loop itself never overflows, though a group of its steps would.
  compare([](auto step, auto) { return digest(-kLargest, thread_index() - 200, step, 4); },
          {1 << 29, 1 << 30, kLargest});
  compare([](auto step, auto) { return digest(-kLargest, thread_index() - kLargest, step, 8); },
          {1, 9});
}

TEST_F(PtxPasses, DivideWithoutASignOnlyWhereThereIsNone) {
  compare(
      [](auto n, auto) {
        const Value wide = cast(thread_index(), DType::i64);
        return wide / cast((n & 7) | 1, DType::i64) + wide % cast((n & 3) | 1, DType::i64);
      },
      {1, 6, -1});
  EXPECT_EQ(count(Op::divide, DType::i64) + count(Op::remainder), 0);
  compare(
      [](auto n, auto) {
        const Value wraps = thread_index() * (1 << 26);
        return (thread_index() - 50) / n + wraps / n + wraps % n + (thread_index() - 9) % n;
      },
      {1, 4, -7});
}

TEST_F(PtxPasses, DecideOnlyTheComparisonsThatBoundsDecide) {
  const auto bit = [](const Value& condition, int place) {
    return cast(condition, DType::i32) << place;
  };
  compare(
      [&](auto, auto) {
        return bit(thread_index() < kThreads, 0) + bit(thread_index() > kThreads, 1);
      },
      {0});
  EXPECT_EQ(count(Op::less), 0);
  compare(
      [&](auto n, auto) {
        return bit(thread_index() < kThreads - 1, 0) + bit(thread_index() >= kThreads - 1, 12) +
               bit(thread_index() > 0, 13) + bit(thread_index() + kLargest > 0, 1) +
               bit((thread_index() ^ 32) < kThreads, 2) + bit((n & -2) >= 0, 3) +
               bit(cast(thread_index() * 3, DType::i8) >= 0, 4) + ((thread_index() & 63) << 5);
      },
      {-1, 1});
}

TEST_F(PtxPasses, GiveNeighbouringAccessesOneNarrowAddress) {
  compare(
      [](auto n, const In<int>& table) {
        // The offset cancels, after wrapping in 32 bits.
        const Value far = cast(n, DType::i64) << 20;
        Variable sum = 0;
        for (const int k : {1, 2, 3}) sum += table[(global_index() + far + k) * 4 - far * 4 - 1];
        return Value(sum);
      },
      {0, kLargest, -3});
  std::vector<const ir::Node*> definitions(lowered().values.size());
  std::set<ir::ValueId> bases;
  ir::walk(lowered().body, [&](const ir::Node& node) {
    for (const ir::ValueId result : node.results) definitions[result] = &node;
    if (node.op == Op::load) bases.insert(definitions[node.operands[1]]->operands.at(0));
  });
  EXPECT_EQ(count(Op::load, DType::i32), 3);
  EXPECT_EQ(bases.size(), 1);
}

}  // namespace
}  // namespace heddle::kernel
