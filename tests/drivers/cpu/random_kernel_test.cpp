// Random kernels with divergent control, barriers and exchanges, against the same statements run on
// the host one thread at a time.
#include <algorithm>
#include <functional>
#include <numeric>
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
using Threads = std::vector<int>;

constexpr int kVariables = 4;
constexpr int kTableSize = 4096;

/// Each part of a kernel exists twice: as IR, emitted when it is made, and as a host function.
class RandomKernel {
 public:
  RandomKernel(unsigned seed, std::array<int, 3> block, int width)
      : random_(seed), block_(block), threads_(block[0] * block[1] * block[2]), width_(width) {}

  void check(const Device& device) {
    for (int i = 0; i < kTableSize; ++i) table_.push_back(below(1000));
    for (int i = 0; i < kVariables; ++i) {
      variables_.push_back(out_.emit(Op::registers, DType::i32, {}, {1}));
    }
    thread_ = out_.i32(0);
    for (int axis = 2; axis >= 0; --axis) {
      const ValueId outer = out_.binary(Op::multiply, thread_, out_.i32(block_[axis]));
      thread_ = out_.binary(Op::add, outer, out_.emit(Op::thread_index, DType::i32, {}, {axis}));
    }
    const Statement body = statements(3, true);
    Values finals;
    for (int i = 0; i < kVariables; ++i) finals.push_back(variable(i).value);
    const ValueId place = out_.binary(Op::multiply, thread_, out_.i32(kVariables));
    out_.effect(Op::store, {results_, place, out_.concatenate(finals)}, {0});

    state_.assign(threads_ * kVariables, 0);
    Threads all(threads_);
    std::iota(all.begin(), all.end(), 0);
    body(all);

    ir::Kernel kernel = out_.finish();
    kernel.block = block_;
    for (const ValueId variable : variables_) kernel.values[variable].kind = ir::Kind::registers;
    kernel.shared.resize(1);
    for (const ValueId memory : {input_, results_}) {
      kernel.values[memory].kind = ir::Kind::global;
      kernel.parameters.push_back({.value = memory, .writable = true});
    }
    ir::optimize(kernel, {});
    const Buffer<int> results = device.allocate<int>(std::ssize(state_));
    const runtime::LaunchArgument arguments[] = {device.upload(table_), results};
    runtime::launch(device.stream(), runtime::compile(device, kernel), {1, 1, 1}, 0, arguments);
    ASSERT_EQ(results.download(), state_) << ir::to_string(kernel);
  }

 private:
  struct Expression {
    ValueId value;
    std::function<int(int thread)> host;
  };
  using Statement = std::function<void(const Threads&)>;

  int below(int limit) { return static_cast<int>(random_() % limit); }

  Expression constant(int value) {
    return {out_.i32(value), [=](int) { return value; }};
  }
  Expression variable(int index) {
    return {out_.emit(Op::read_register, DType::i32, {variables_[index]}, {0}),
            [=, this](int thread) { return state_[thread * kVariables + index]; }};
  }
  Expression binary(Op op, const Expression& a, const Expression& b) {
    const DType result = op == Op::less ? DType::boolean : DType::i32;
    return {out_.emit(op, result, {a.value, b.value}), [=](int thread) {
              const std::uint64_t operands[] = {static_cast<std::uint32_t>(a.host(thread)),
                                                static_cast<std::uint32_t>(b.host(thread))};
              return static_cast<int>(ir::evaluate(op, DType::i32, result, operands));
            }};
  }
  Expression masked(const Expression& value, int mask) {
    return binary(Op::bit_and, value, constant(mask));
  }
  Expression thread() {
    return {thread_, [](int thread) { return thread; }};
  }

  /// The sum of a short vector from the table.
  Expression load(const Expression& index, int lanes) {
    const ValueId place = below(2) == 0 ? index.value : out_.cast(index.value, DType::i64);
    const ValueId vector = out_.emit(Op::load, {DType::i32, lanes}, {input_, place}, {0});
    return {lanes == 1 ? vector : out_.reduce(Op::add, vector), [=, this](int thread) {
              const auto first = table_.begin() + index.host(thread);
              return std::accumulate(first, first + lanes, 0);
            }};
  }

  /// `agreed` asks for a value that is the same in the whole block.
  Expression expression(int depth, bool agreed = false) {
    const int kind = below(depth == 0 ? 4 : 9);
    if (kind == 0 && !counters_.empty()) {
      const auto& [counter, uniform] = counters_[below(static_cast<int>(counters_.size()))];
      if (uniform || !agreed) return counter;
    }
    if (kind < 4) {
      if (agreed || kind == 0) return constant(below(50));
      return kind == 1 ? thread() : variable(below(kVariables));
    }
    const Expression a = expression(depth - 1, agreed);
    if (kind < 6) {
      const int lanes = 1 << below(3);
      const Expression start = masked(a, 1023);
      if (agreed || kind == 4) return load(start, lanes);
      const Expression offset = binary(Op::multiply, thread(), constant(lanes));
      return load(binary(Op::add, offset, start), lanes);
    }
    constexpr Op kOperations[] = {Op::add, Op::subtract, Op::multiply, Op::bit_xor, Op::max};
    const Op op = kOperations[below(5)];
    return binary(op, a, expression(depth - 1, agreed));
  }

  /// Every thread reads before any writes.
  Statement assign(const Expression& value) {
    const int index = below(kVariables);
    const Expression sum = below(4) == 0 ? value : binary(Op::add, variable(index), value);
    out_.effect(Op::write_register, {variables_[index], sum.value}, {0});
    return [=, this](const Threads& active) {
      std::vector<int> values;
      for (const int thread : active) values.push_back(sum.host(thread));
      for (int i = 0; const int thread : active) state_[thread * kVariables + index] = values[i++];
    };
  }

  Statement exchange() {
    const Expression value = expression(1);
    const int shift = below(threads_);
    const Expression turned = binary(Op::add, thread(), constant(shift));
    const Expression other = binary(Op::remainder, turned, constant(threads_));
    out_.effect(Op::store, {shared_, thread_, value.value}, {0});
    out_.effect(Op::barrier, {});
    const ValueId received = out_.emit(Op::load, DType::i32, {shared_, other.value}, {0});
    out_.effect(Op::barrier, {});
    return assign({received, [=](int thread) { return value.host(other.host(thread)); }});
  }

  Statement subgroup_maximum() {
    const Expression value = expression(1);
    const auto op = static_cast<std::int64_t>(Op::max);
    return assign(
        {out_.emit(Op::subgroup_reduce, DType::i32, {value.value}, {op}), [=, this](int thread) {
           const int first = thread / width_ * width_;
           int most = value.host(first);
           for (int other = first; other < std::min(first + width_, threads_); ++other) {
             most = std::max(most, value.host(other));
           }
           return most;
         }});
  }

  static Threads where(Threads threads, const Expression& condition, bool wanted = true) {
    std::erase_if(threads, [&](int thread) { return (condition.host(thread) != 0) != wanted; });
    return threads;
  }

  Statement branch(int depth, bool agreed, bool together) {
    const Expression left = masked(expression(2, agreed), 7);
    const Expression condition = binary(Op::less, left, constant(4));
    std::array<Statement, 2> sides;
    std::vector<ir::Region> regions;
    regions.reserve(sides.size());
    for (Statement& side : sides) {
      regions.push_back(out_.region({}, [&](const Values&) {
        side = statements(depth - 1, together);
        return Values{};
      }));
    }
    out_.emit(Op::if_, {}, {condition.value}, {}, std::move(regions));
    return [=](const Threads& active) {
      const Threads others = where(active, condition, false);
      sides[0](where(active, condition));
      sides[1](others);
    };
  }

  /// A `for_`, or the `while_` that does the same.
  Statement loop(int depth, bool agreed, bool together) {
    const Expression begin = !agreed && below(3) == 0 ? thread() : masked(expression(1, agreed), 3);
    const Expression end = binary(Op::add, masked(expression(2, agreed), 7), constant(below(4)));
    const Expression step = constant(1 + below(3));
    const auto counts = std::make_shared<std::vector<int>>(threads_);
    Statement body;
    const auto emit_body = [&](ValueId counter) {
      counters_.emplace_back(Expression{counter, [=](int thread) { return (*counts)[thread]; }},
                             agreed);
      body = statements(depth - 1, together);
      counters_.pop_back();
    };
    std::vector<ir::Region> regions;
    if (below(2) == 0) {
      regions.push_back(out_.region({DType::i32}, [&](const Values& counter) {
        emit_body(counter[0]);
        return Values{};
      }));
      out_.emit(Op::for_, {}, {begin.value, end.value, step.value}, {0}, std::move(regions));
    } else {
      regions.push_back(out_.region({DType::i32}, [&](const Values& counter) {
        return Values{out_.compare(Op::less, counter[0], end.value), counter[0]};
      }));
      regions.push_back(out_.region({DType::i32}, [&](const Values& counter) {
        emit_body(counter[0]);
        return Values{out_.binary(Op::add, counter[0], step.value)};
      }));
      out_.emit(Op::while_, {DType::i32}, {begin.value}, {}, std::move(regions));
    }
    return [=, this](Threads active) {
      std::vector<int> ends(threads_);
      for (const int thread : active) {
        (*counts)[thread] = begin.host(thread);
        ends[thread] = end.host(thread);
      }
      while (true) {
        std::erase_if(active, [&](int thread) { return (*counts)[thread] >= ends[thread]; });
        if (active.empty()) return;
        body(active);
        for (const int thread : active) (*counts)[thread] += step.host(thread);
      }
    };
  }

  /// `together` says that every thread of the block is here.
  Statement statements(int depth, bool together) {
    std::vector<Statement> list;
    for (int count = 1 + depth / 2 + below(3); count > 0; --count) {
      const int kind = below(depth == 0 ? 4 : 7);
      const bool agreed = below(3) != 0;
      if (kind == 6) {
        list.push_back(branch(depth, agreed, together && agreed));
      } else if (kind >= 4) {
        list.push_back(loop(depth, agreed, together && agreed));
      } else if (kind >= 2 && together) {
        list.push_back(kind == 2 ? exchange() : subgroup_maximum());
      } else {
        list.push_back(assign(expression(2)));
      }
    }
    return [=](const Threads& active) {
      for (const Statement& statement : list) statement(active);
    };
  }

  std::mt19937 random_;
  std::array<int, 3> block_;
  int threads_;
  int width_;
  Emitter out_{ir::Kernel{.name = "random"}};
  ValueId shared_ = out_.scratch(DType::i32, threads_);
  // `check` makes parameters of these two.
  ValueId input_ = out_.scratch(DType::i32, 1);
  ValueId results_ = out_.scratch(DType::i32, 1);
  ValueId thread_ = 0;
  Values variables_;
  std::vector<std::pair<Expression, bool>> counters_;
  std::vector<int> table_;
  std::vector<int> state_;
};

using RandomKernels = test::OnEachToolchain;

TEST_P(RandomKernels, MatchTheHost) {
  constexpr std::array<int, 3> kBlocks[] = {
      {64, 1, 1}, {37, 1, 1}, {16, 3, 1}, {5, 3, 2}, {3, 1, 1}};
  const int width = device().target().subgroup_size;
  const unsigned first = 100 * width + (std::get<0>(GetParam()) == "gcc" ? 0 : 50);
  for (unsigned seed = first; seed < first + 10; ++seed) {
    SCOPED_TRACE(seed);
    ASSERT_NO_FATAL_FAILURE(RandomKernel(seed, kBlocks[seed % 5], width).check(device()));
  }
}

HEDDLE_ON_EACH_TOOLCHAIN(RandomKernels);

}  // namespace
}  // namespace heddle
