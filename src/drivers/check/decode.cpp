// Flattens a kernel's regions into jumps, and finds how it uses memory.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/math.h"
#include "drivers/check/operations.h"
#include "drivers/check/steering.h"

namespace heddle::drivers::check {
namespace {

using ir::Kind;
using ir::Node;
using ir::Op;
using ir::ValueId;

class Decoder {
 public:
  explicit Decoder(Program& program)
      : program_(program), kernel_(program.kernel), slots_(kernel_.values.size()) {}

  void run() {
    for (const ir::Parameter& parameter : kernel_.parameters) {
      if (kernel_.kind(parameter.value) == Kind::data) {
        slots_[parameter.value] = add_constant(kernel_.type(parameter.value));
      } else {
        add_memory(parameter.value);
      }
      program_.parameters.push_back(slots_[parameter.value]);
    }
    for (const ir::SharedArray& array : kernel_.shared) add_memory(array.value);
    for (const ir::LocalArray& array : kernel_.local) add_memory(array.value);
    ir::walk(kernel_.body, [&](const Node& node) { survey(node); });
    trips_.push_back(constant(DType::u64, 0));
    decode(kernel_.body);
    emit({Form::end});
    assign_registers(program_, sizes_);
  }

 private:
  static Slot shaped(Type type) {
    return {.elements = type.lanes,
            .bytes = static_cast<std::uint8_t>(size_of(type.dtype)),
            .dtype = type.dtype};
  }

  Slot add_variable(Type type) {
    Slot slot = shaped(type);
    slot.variable = static_cast<int>(sizes_.size());
    sizes_.push_back(type.bytes() * program_.width);
    return slot;
  }
  Slot define(ValueId value) { return slots_[value] = add_variable(kernel_.type(value)); }

  Slot add_constant(Type type) {
    Slot slot = shaped(type);
    slot.bank = Bank::constants;
    slot.offset = program_.constants.size();
    program_.constants.resize(slot.offset + round_up(type.bytes() * program_.width, 16));
    return slot;
  }

  Slot constant(Type type, std::uint64_t bits) {
    const auto [known, is_new] = constants_.try_emplace({type.dtype, type.lanes, bits});
    if (!is_new) return known->second;
    const Slot slot = known->second = add_constant(type);
    const Frame frame{{nullptr, program_.constants.data()}, program_.width};
    for (int i = 0; i < type.lanes * frame.width; ++i) frame.set(slot, i, bits);
    return slot;
  }

  void add_memory(ValueId value) {
    slots_[value] = shaped(kernel_.type(value));
    slots_[value].bank = Bank::memories;
    slots_[value].offset = program_.memories.size();
    program_.memories.push_back({value});
  }

  /// The bytes that the node's accesses to its `operand` are sure to come in.
  int granule(const Node& node, std::size_t operand) const {
    const int element = kernel_.type(node.operands[operand]).bytes();
    if (node.op == Op::copy_async) return static_cast<int>(node.attributes[0]);
    if (node.op == Op::atomic || node.op == Op::cluster_send) return element;
    if (node.op != Op::load && node.op != Op::store)
      return is_mbarrier(node, operand) ? element : MemoryUse::kWidestGranule;
    const bool loading = node.op == Op::load;
    const bool lane_masks =
        node.operands.size() == (loading ? 3 : 4) && kernel_.type(node.operands.back()).is_vector();
    const bool whole = (node.attributes[0] & ir::kAligned) != 0 && !lane_masks &&
                       !kernel_.type(node.operands[1]).is_vector();
    return whole ? kernel_.type(loading ? node.result() : node.operands[2]).bytes() : element;
  }

  static bool is_mbarrier(const Node& node, std::size_t operand) {
    return (node.op >= Op::mbarrier_init && node.op <= Op::mbarrier_wait) ||
           (node.op == Op::tensor_load && operand == 3);
  }

  void survey(const Node& node) {
    const bool atomic = node.op == Op::atomic;
    if (node.op == Op::wgmma) accumulators_.insert(node.operands[0]);
    program_.is_asynchronous |=
        ir::info(node.op).feature && node.op != Op::await_previous && node.op != Op::release_next;
    program_.has_fence |= node.op == Op::fence;
    program_.orders_by_atomics |=
        node.op == Op::fence || (atomic && MemoryOrder(node.attributes[1]) != MemoryOrder::relaxed);
    if (node.op == Op::size || node.op == Op::prefetch) return;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const Slot& slot = slots_[node.operands[i]];
      if (slot.bank != Bank::memories) continue;
      MemoryUse& use = program_.memories[slot.offset];
      use.granule = std::min(use.granule, granule(node, i));
      use.written |= node.op == Op::store || node.op == Op::tensor_store ||
                     (atomic && ir::Atomic(node.attributes[0]) != ir::Atomic::load);
      use.has_block_atomics |= atomic && Scope(node.attributes[2]) == Scope::block;
    }
  }

  int here() const { return static_cast<int>(program_.instructions.size()); }
  int emit(Instruction instruction) {
    program_.instructions.push_back(std::move(instruction));
    return here() - 1;
  }
  void land(int jump) { program_.instructions[jump].target = here(); }

  void move(const Node& node, const Slot& to, const Slot& from) {
    if (to.variable != from.variable)
      emit({Form::compute, &node, {from}, to, operations::concatenate});
  }
  void compute(const Node& node, Op op, const Slot& to, const Slot& a, const Slot& b) {
    emit(
        {Form::compute, &node, {a, b}, to, operations::lanewise, nullptr, {op, a.dtype, to.dtype}});
  }
  /// Moves the last of `values` into the last of `variables`, one for each result of the node.
  void carry(const Node& node, const std::vector<ValueId>& variables,
             const std::vector<ValueId>& values) {
    const std::span to = std::span(variables).last(node.results.size());
    std::vector<Slot> from;
    for (const ValueId value : std::span(values).last(to.size())) {
      Slot source = slots_[value];
      // An earlier move would overwrite it.
      if (std::ranges::count(to.first(from.size()), value) > 0) {
        source = add_variable(kernel_.type(value));
        move(node, source, slots_[value]);
      }
      from.push_back(source);
    }
    for (std::size_t i = 0; i < to.size(); ++i) move(node, slots_[to[i]], from[i]);
  }

  void decode_if(const Node& node) {
    for (const ValueId result : node.results) define(result);
    int jump = emit({Form::jump_unless, &node, {slots_[node.operands[0]]}});
    decode(node.regions[0]);
    carry(node, node.results, node.regions[0].yields);
    if (!node.regions[1].nodes.empty() || !node.results.empty()) {
      land(std::exchange(jump, emit({Form::jump, &node})));
      decode(node.regions[1]);
      carry(node, node.results, node.regions[1].yields);
    }
    land(jump);
  }

  void decode_for(const Node& node) {
    const ir::Region& body = node.regions[0];
    for (const ValueId argument : body.arguments) define(argument);
    const Slot counter = slots_[body.arguments[0]];
    move(node, counter, slots_[node.operands[0]]);
    carry(node, body.arguments, node.operands);
    const Slot stride = slots_[node.operands[2]];
    emit({Form::effect, &node, {stride}, {}, nullptr, operations::check_stride});
    const Slot goes_on = add_variable(DType::boolean);
    const int head = open_loop(node);
    compute(node, Op::less, goes_on, counter, slots_[node.operands[1]]);
    const int exit = emit({Form::jump_unless, &node, {goes_on}});
    decode(body);
    carry(node, body.arguments, body.yields);
    emit({Form::effect, &node, {counter, stride}, {}, nullptr, operations::count});
    close_loop(node, head, exit);
  }

  void decode_while(const Node& node) {
    const ir::Region& test = node.regions[0];
    const ir::Region& body = node.regions[1];
    for (const ValueId argument : test.arguments) define(argument);
    for (const ValueId argument : body.arguments) define(argument);
    carry(node, test.arguments, node.operands);
    std::vector<Slot> watched{add_variable(DType::u64)};
    move(node, watched[0], constant(DType::u64, 0));
    const int head = open_loop(node);
    steering_.push_back(steering_values(kernel_, node));
    decode(test);
    carry(node, body.arguments, test.yields);
    const int exit = emit({Form::jump_unless, &node, {slots_[test.yields[0]]}});
    decode(body);
    for (std::size_t i = 0; i < test.arguments.size(); ++i) {
      if (steering_.back()[test.arguments[i]])
        watched.insert(watched.end(), {slots_[test.arguments[i]], slots_[body.yields[i]]});
    }
    steering_.pop_back();
    emit({Form::effect, &node, std::move(watched), {}, nullptr, operations::watch});
    carry(node, test.arguments, body.yields);
    close_loop(node, head, exit);
  }

  static bool has_collective(const Node& loop) {
    bool found = false;
    for (const ir::Region& region : loop.regions)
      ir::walk(region, [&](const Node& node) { found |= operations::is_collective(node.op); });
    return found;
  }

  /// Gives the loop's head. Its trips are numbered on from a hash of the outer loop's trip, so one
  /// number stands for those of the whole nest.
  int open_loop(const Node& node) {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    if (has_collective(node)) {
      const Slot trip = add_variable(DType::u64);
      compute(node, Op::multiply, trip, trips_.back(), constant(DType::u64, kGoldenRatio));
      trips_.push_back(trip);
    }
    return here();
  }

  /// A thread that has left the loop finds the results where the body's arguments were.
  void close_loop(const Node& node, int head, int exit) {
    if (has_collective(node)) {
      compute(node, Op::add, trips_.back(), trips_.back(), constant(DType::u64, 1));
      trips_.pop_back();
    }
    emit({.form = Form::jump, .node = &node, .target = head});
    land(exit);
    const std::span carried = std::span(node.regions.back().arguments).last(node.results.size());
    for (std::size_t i = 0; i < carried.size(); ++i) slots_[node.results[i]] = slots_[carried[i]];
  }

  void decode_registers(const Node& node) {
    const ValueId array = node.op == Op::registers ? node.result() : node.operands[0];
    const Type type = kernel_.type(array);
    const int number = static_cast<int>(node.attributes[0]);
    if (node.op == Op::registers) slots_[array] = add_variable({type.dtype, type.lanes * number});
    if (accumulators_.contains(array))
      emit({Form::effect, &node, {slots_[array]}, {}, nullptr, operations::touch_accumulator});
    if (node.op == Op::registers) {
      emit({Form::compute, &node, {constant(type.dtype, 0)}, slots_[array], operations::splat});
      return;
    }
    Slot one = slots_[array];
    one.elements = type.lanes;
    one.offset = number * type.bytes() * program_.width;
    if (node.op == Op::read_register) {
      move(node, define(node.result()), one);
    } else {
      const Slot value = slots_[node.operands[1]];
      if (std::ranges::any_of(steering_, [&](const auto& steers) { return steers[array]; }))
        emit({Form::effect, &node, {one, value}, {}, nullptr, operations::note_change});
      move(node, one, value);
    }
  }

  void decode_plain(const Node& node) {
    Instruction instruction = operations::instruction_for(node);
    for (const ValueId operand : node.operands) instruction.operands.push_back(slots_[operand]);
    if (!node.results.empty()) instruction.result = define(node.result());
    if (instruction.form == Form::collective) instruction.trip = trips_.back();
    const DType result = instruction.result.dtype;
    if (ir::is_lanewise(node.op)) {
      instruction.lanewise = {node.op, instruction.operands.back().dtype, result};
    } else if (node.op == Op::reduce_lanes || node.op == Op::subgroup_reduce) {
      instruction.lanewise = {static_cast<Op>(node.attributes[0]), result, result};
    }
    emit(std::move(instruction));
  }

  void decode(const ir::Region& region) {
    for (const Node& node : region.nodes) {
      if (node.op == Op::constant) {
        slots_[node.result()] = constant(kernel_.type(node.result()), node.attributes[0]);
      } else if (node.op == Op::if_) {
        decode_if(node);
      } else if (node.op == Op::for_) {
        decode_for(node);
      } else if (node.op == Op::while_) {
        decode_while(node);
      } else if (node.op >= Op::registers && node.op <= Op::write_register) {
        decode_registers(node);
      } else if (node.op != Op::await_previous && node.op != Op::release_next) {
        decode_plain(node);  // Those two have nothing to do, as launches never overlap here.
      }
    }
  }

  Program& program_;
  const ir::Kernel& kernel_;
  std::vector<Slot> slots_;         // Indexed by `ValueId`.
  std::vector<std::size_t> sizes_;  // Of each variable.
  std::map<std::tuple<DType, int, std::uint64_t>, Slot> constants_;
  std::set<ValueId> accumulators_;
  std::vector<Slot> trips_;  // Of the kernel, then of each open loop that holds a collective.
  std::vector<std::vector<bool>> steering_;  // Of each open `while_`.
};

}  // namespace

std::unique_ptr<Program> decode(const ir::Kernel& kernel, const Target& target) {
  constexpr int kLargestCluster = 16;
  if (kernel.cluster > kLargestCluster) {
    fail<UnsupportedError>("kernel {}: a cluster of {} blocks is past the limit of {}", kernel.name,
                           kernel.cluster, kLargestCluster);
  }
  auto program = std::make_unique<Program>();
  program->kernel = kernel;
  program->target = target;
  program->width = std::min(target.subgroup_size, kernel.block_threads());
  Decoder(*program).run();
  return program;
}

}  // namespace heddle::drivers::check
