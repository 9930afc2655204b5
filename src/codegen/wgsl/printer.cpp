#include "codegen/wgsl/printer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "codegen/wgsl/arithmetic.h"

namespace heddle::codegen::wgsl {
namespace {

bool is_access(Op op) { return op == Op::load || op == Op::store || op == Op::atomic; }

std::string argument_word(std::int64_t index) {
  return fmt::format("arguments[{}][{}]", index / 4, index % 4);
}

}  // namespace

Printer::Printer(const ir::Kernel& kernel, const Interface& interface, const WgslTraits& traits)
    : kernel_(kernel), interface_(interface), traits_(traits), names_(kernel.values.size()) {
  ir::walk(kernel.body, [&](const Node& node) { survey(node); });
  for (int i = 0; i < std::ssize(interface.words); ++i)
    names_[interface.words[i]] = {i == WgslArguments::kZero ? "zero" : argument_word(i)};
}

void Printer::survey(const Node& node) {
  if (node.op == Op::shuffle || node.op == Op::shuffle_xor || node.op == Op::ballot ||
      node.op == Op::subgroup_barrier) {
    uses_subgroups_ = true;
  }
  const bool divides_in_loop =
      node.op == Op::divide && !traits_.i64 && kernel_.type(node.result()).dtype == DType::u64;
  if (node.op == Op::while_ || divides_in_loop) watches_loops_ = traits_.loop_limit;
  if (node.op == Op::constant)
    constants_[node.result()] = static_cast<std::uint32_t>(node.attributes[0]);
  if (!is_access(node.op)) return;
  const ValueId id = node.operands[0];
  Memory& memory = memory_[id];
  memory.name = id == interface_.status ? "status" : fmt::format("m{}", id);
  const auto binding = std::ranges::find(interface_.bindings, id, &Interface::Binding::memory);
  memory.writable_global = binding != interface_.bindings.end() && binding->buffer.writable;
  const bool others_write = memory.writable_global || kernel_.kind(id) == Kind::shared;
  if (node.op == Op::atomic || (interface_.ordered && others_write)) memory.atomic = true;
  if (kernel_.type(node.op == Op::store ? node.operands[2] : node.result()).is_vector())
    memory.quads = true;
}

WgslProgram Printer::print() {
  WgslProgram program;
  program.takes_locks = memory_.contains(interface_.status);
  program.uses_status = program.takes_locks || uses_subgroups_ || watches_loops_;
  // Lavapipe may compile a uniform's value into the shader, but not one at a computed index.
  line(fmt::format("zero = arguments[group.x >> 31u][{}];", WgslArguments::kZero));
  if (interface_.ordered) line("var order = 0u;");
  if (uses_subgroups_)
    line(fmt::format("let first_lane = own_lane & ~{}u;", traits_.subgroup_size - 1));
  print_region(kernel_.body);
  print_checks();
  const std::string memory = declare_memory(program);
  // Threads are numbered along one axis, which adapters divide into subgroups in order.
  program.source = fmt::format(
      "// {}\n{}\n{}\n@compute @workgroup_size({})\n"
      "fn main(@builtin(local_invocation_index) thread: u32, "
      "@builtin(workgroup_id) group: vec3<u32>{}) {{\n{}}}\n",
      ir::symbol_name(kernel_), prelude(traits_), memory, kernel_.block_threads(),
      uses_subgroups_ ? ",\n        @builtin(subgroup_invocation_id) own_lane: u32" : "", body_);
  return program;
}

std::string Printer::declare_memory(WgslProgram& program) const {
  const auto element = [](const Memory& memory) {
    if (memory.atomic) return "atomic<u32>";
    return memory.quads ? "vec4<u32>" : "u32";
  };
  std::string text =
      fmt::format("@group(0) @binding(0) var<uniform> arguments: array<vec4<u32>, {}>;\n",
                  interface_.words.size() / 4);
  const auto bind = [&](std::size_t slot, const Memory& memory, bool writable) {
    text += fmt::format("@group(0) @binding({}) var<storage, {}> {}: array<{}>;\n", slot,
                        writable ? "read_write" : "read", memory.name, element(memory));
  };
  for (const auto& [id, buffer] : interface_.bindings) {
    if (!memory_.contains(id)) continue;
    program.bindings.push_back(buffer);
    bind(program.bindings.size(), memory_.at(id), buffer.writable);
  }
  if (program.uses_status) bind(program.bindings.size() + 1, {"status", true}, true);
  const auto declare = [&](const char* space, const auto& array) {
    const Memory& memory = memory_.at(array.value);
    text += fmt::format("var<{}> {}: array<{}, {}>;\n", space, memory.name, element(memory),
                        memory.quads && !memory.atomic ? array.count / 4 : array.count);
  };
  for (const ir::SharedArray& array : kernel_.shared) declare("workgroup", array);
  for (const ir::LocalArray& array : kernel_.local) declare("private", array);
  return text;
}

/// Reports what would otherwise be a wrong result and no error.
void Printer::print_checks() {
  const auto report = [&](const std::string& condition, int word) {
    line(fmt::format("if {} {{ atomicStore(&status[{}], {}); }}", condition, word,
                     argument_word(WgslArguments::kKernel)));
  };
  if (uses_subgroups_) {
    report(fmt::format("((own_lane ^ thread) & {}u) != 0u", traits_.subgroup_size - 1),
           WgslStatus::kOddSubgroups);
  }
  if (watches_loops_) {
    // Once a thread's trips are spent, each loop ends after its first.
    line("var trips = 0u;");
    line("loop { trips++; if trips > zero + 3u { break; } }");
    report("trips != 4u", WgslStatus::kLoopsCut);
  }
}

void Printer::line(const std::string& text) {
  body_.append(2 * static_cast<std::size_t>(depth_), ' ').append(text).push_back('\n');
}

void Printer::open(const std::string& text) {
  line(text + " {");
  // wgpu parses 127 levels. Lavapipe ignores conditions past 80, some of which are wgpu's own.
  if (const int most = traits_.loop_limit ? 72 : 120; depth_++ > most) {
    fail<UnsupportedError>(
        "kernel {}: its branches and loops nest more than {} deep, counting each early exit as a "
        "level, which is past this webgpu adapter's limit; use a device loop",
        kernel_.name, most);
  }
}

void Printer::close() {
  --depth_;
  line("}");
}

std::string Printer::let(const std::string& expression) {
  std::string name = "v" + std::to_string(next_name_++);
  line("let " + name + " = " + expression + ";");
  return name;
}

std::vector<Printer::Names> Printer::variables(const Values& like) {
  std::vector<Names> all;
  for (const ValueId value : like) {
    Names& lanes = all.emplace_back(kernel_.type(value).lanes);
    for (std::string& name : lanes) {
      name = "r" + std::to_string(next_name_++);
      line(fmt::format("var {} = {}();", name, type_name(kernel_.type(value).dtype)));
    }
  }
  return all;
}

void Printer::assign(const std::vector<Names>& variables, std::span<const ValueId> values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    for (std::size_t lane = 0; lane < variables[i].size(); ++lane)
      line(variables[i][lane] + " = " + names_[values[i]][lane] + ";");
  }
}

void Printer::read(const std::vector<Names>& variables, const Values& values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    for (const std::string& lane : variables[i]) names_[values[i]].push_back(let(lane));
  }
}

void Printer::print_region(const ir::Region& region) {
  for (const Node& node : region.nodes) print_node(node);
}

void Printer::print_node(const Node& node) {
  if (ir::is_lanewise(node.op) || node.op == Op::bitcast) return print_lanewise(node);
  if (is_access(node.op)) return print_access(node);
  switch (node.op) {
    case Op::constant: {
      const Type type = kernel_.type(node.result());
      return names_[node.result()].assign(type.lanes, let(literal(type.dtype, node.attributes[0])));
    }
    case Op::splat:
    case Op::concatenate:
    case Op::pick_lanes:
      return print_lane_move(node);
    case Op::registers:
      registers_[node.result()] = variables(Values(node.attributes[0], node.result()));
      return;
    case Op::read_register:
      return read({registers_.at(node.operands[0]).at(node.attributes[0])}, node.results);
    case Op::write_register:
      return assign({registers_.at(node.operands[0]).at(node.attributes[0])},
                    std::span(node.operands).subspan(1));
    case Op::if_:
      return print_if(node);
    case Op::while_:
      return print_while(node);
    case Op::barrier:
      if (touched_global_) line("storageBarrier();");
      return line("workgroupBarrier();");
    case Op::subgroup_barrier:
      return line("subgroupBarrier();");
    case Op::shuffle:
    case Op::shuffle_xor:
      return names_[node.result()].push_back(let(shuffle(node)));
    case Op::ballot:
      return names_[node.result()].push_back(let(fmt::format(
          "join((subgroupBallot({})[first_lane / 32u] >> (first_lane % 32u)) & {}u, 0u)",
          scalar(node.operands[0]), (std::uint64_t{1} << traits_.subgroup_size) - 1)));
    default:
      const std::string expression = position(node);
      names_[node.result()].push_back(let(expression));
  }
}

void Printer::print_lanewise(const Node& node) {
  const Type result = kernel_.type(node.result());
  const DType input = kernel_.type(node.operands.back()).dtype;
  Names operands(node.operands.size());
  for (int lane = 0; lane < result.lanes; ++lane) {
    for (std::size_t i = 0; i < operands.size(); ++i) operands[i] = names_[node.operands[i]][lane];
    const bool needs_no_hiding =
        node.op == Op::bitcast && result.dtype == DType::f32 && opaque_.contains(operands[0]);
    const std::string expression =
        needs_no_hiding ? fmt::format("bitcast<f32>({})", operands[0])
                        : arithmetic(node.op, input, result.dtype, operands, traits_);
    names_[node.result()].push_back(expression == operands[0] ? expression : let(expression));
  }
}

void Printer::print_lane_move(const Node& node) {
  Names& lanes = names_[node.result()];
  if (node.op == Op::splat) {
    lanes.assign(kernel_.type(node.result()).lanes, scalar(node.operands[0]));
  } else if (node.op == Op::pick_lanes) {
    for (const std::int64_t lane : node.attributes) lanes.push_back(names_[node.operands[0]][lane]);
  } else {
    for (const ValueId part : node.operands)
      lanes.insert(lanes.end(), names_[part].begin(), names_[part].end());
  }
}

void Printer::print_if(const Node& node) {
  const std::vector<Names> results = variables(node.results);
  const auto print_branch = [&](const std::string& head, const ir::Region& region) {
    open(head);
    print_region(region);
    assign(results, region.yields);
    close();
  };
  print_branch("if " + scalar(node.operands[0]), node.regions[0]);
  if (!node.regions[1].nodes.empty() || !results.empty()) print_branch("else", node.regions[1]);
  read(results, node.results);
}

void Printer::print_while(const Node& node) {
  const ir::Region& test = node.regions[0];
  const ir::Region& body = node.regions[1];
  for (const ir::Region& region : node.regions) {
    ir::walk(region, [&](const Node& inner) {
      if (is_access(inner.op) && memory_.at(inner.operands[0]).writable_global)
        touched_global_ = true;
    });
  }
  const std::vector<Names> carried = variables(node.operands);
  assign(carried, node.operands);
  open("loop");
  read(carried, test.arguments);
  print_region(test);
  const auto passed = std::span(test.yields).subspan(1);
  if (!std::ranges::equal(passed, test.arguments)) assign(carried, passed);
  line("if !" + scalar(test.yields[0]) + " { break; }");
  for (std::size_t i = 0; i < passed.size(); ++i) names_[body.arguments[i]] = names_[passed[i]];
  print_region(body);
  assign(carried, body.yields);
  close();
  read(carried, node.results);
}

std::string Printer::position(const Node& node) const {
  const auto& block = kernel_.block;
  switch (node.op) {
    case Op::thread_index: {
      const std::int64_t axis = node.attributes[0];
      if (block.at(axis) == kernel_.block_threads()) return "thread";
      const std::array strides{1, block[0], block[0] * block[1]};
      return fmt::format("thread / {}u % {}u", strides.at(axis), block.at(axis));
    }
    case Op::block_index:
      return fmt::format("group[{}] + {}", node.attributes[0],
                         argument_word(WgslArguments::kFirstBlock + node.attributes[0]));
    case Op::subgroup_index:
      return fmt::format("thread / {}u", traits_.subgroup_size);
    case Op::lane_index:
      return fmt::format("thread % {}u", traits_.subgroup_size);
    default:
      fail<UnsupportedError>("kernel {}: WGSL has no {}", kernel_.name, ir::info(node.op).name);
  }
}

std::string Printer::shuffle(const Node& node) const {
  const auto from_lane = [&](const std::string& word) {
    return fmt::format("subgroupShuffle({}, {} ^ ({} & {}u))", word,
                       node.op == Op::shuffle ? "first_lane" : "own_lane", scalar(node.operands[1]),
                       traits_.subgroup_size - 1);
  };
  const std::string& value = scalar(node.operands[0]);
  const DType dtype = kernel_.type(node.result()).dtype;
  if (dtype == DType::boolean) return from_lane("u32(" + value + ")") + " != 0u";
  if (size_of(dtype) < 8) return from_lane(value);
  return fmt::format("join({}, {})", from_lane("low_word(" + value + ")"),
                     from_lane("high_word(" + value + ")"));
}

/// wgpu refuses a constant index past an array's end, even in a branch that is never taken, or in
/// a dynamic array whose size is not known yet.
std::string Printer::index_of(const Node& access) {
  const std::string& index = scalar(access.operands[1]);
  const auto constant = constants_.find(access.operands[1]);
  const auto ends_before = [&](const auto& array) {
    return array.value == access.operands[0] && constant->second >= array.count;
  };
  const bool past =
      constant != constants_.end() && (std::ranges::any_of(kernel_.shared, ends_before) ||
                                       std::ranges::any_of(kernel_.local, ends_before));
  return past ? let(index + " + zero") : index;
}

void Printer::print_access(const Node& node) {
  const Memory& memory = memory_.at(node.operands[0]);
  touched_global_ = touched_global_ || memory.writable_global;
  const std::string index = index_of(node);
  if (node.op == Op::atomic) {
    Names operands;
    // `atomicCompareExchangeWeak` takes the expected value first.
    for (std::size_t i = node.operands.size(); i-- > 2;)
      operands.push_back(scalar(node.operands[i]));
    const auto kind = static_cast<ir::Atomic>(node.attributes[0]);
    return names_[node.result()].push_back(print_atomic(kind, memory, index, operands));
  }
  const bool loads = node.op == Op::load;
  const ValueId value = loads ? node.result() : node.operands[2];
  const int lanes = kernel_.type(value).lanes;
  Names& words = names_[value];
  if (memory.atomic) {
    for (int i = 0; i < lanes; ++i) {
      const std::string at = i == 0 ? index : fmt::format("{} + {}u", index, i);
      if (loads) {
        words.push_back(print_atomic(ir::Atomic::load, memory, at, {}));
      } else if (interface_.ordered) {
        print_atomic(ir::Atomic::exchange, memory, at, {words[i]});
      } else {
        line(fmt::format("atomicStore(&{}[{}], {});", memory.name, at, words[i]));
      }
    }
    return;
  }
  // Vulkan stores one component of a vector without touching the others.
  std::string place = fmt::format("{}[{}{}]", memory.name, index, memory.quads ? " / 4u" : "");
  if (memory.quads && lanes == 1) place += fmt::format("[{} % 4u]", index);
  // Shared words are loaded more often than stored, so they are hidden on their way in.
  const bool shared = kernel_.kind(node.operands[0]) == Kind::shared;
  if (!loads) {
    const std::string stored =
        fmt::format("{}({})", lanes == 1 ? "" : "vec4", fmt::join(words, ", "));
    const char* hiding = lanes == 1 ? " | zero" : " | vec4(zero)";
    return line(fmt::format("{} = {}{};", place, stored, shared ? hiding : ""));
  }
  const std::string loaded = let(place);
  for (int i = 0; i < lanes; ++i) words.push_back(lanes == 1 ? loaded : loaded + '.' + "xyzw"[i]);
  const bool read_only = kernel_.kind(node.operands[0]) == Kind::global && !memory.writable_global;
  if (shared || read_only) opaque_.insert(words.begin(), words.end());
}

std::string Printer::print_atomic(ir::Atomic kind, const Memory& memory, const std::string& index,
                                  const Names& operands) {
  constexpr std::array kFunctions{
      "Load", "Exchange", "CompareExchangeWeak", "Add", "Min", "Max", "And", "Or", "Xor"};
  // On Vulkan the weak exchange never fails without cause, so the old value tells all.
  std::string old = let(fmt::format(
      "atomic{}(&{}[{}{}]{}{}){}", kFunctions.at(static_cast<int>(kind)), memory.name, index,
      interface_.ordered ? " + order" : "", operands.empty() ? "" : ", ", fmt::join(operands, ", "),
      kind == ir::Atomic::compare_exchange ? ".old_value" : ""));
  // The next access cannot start until it has its address, and so until this one is done.
  if (interface_.ordered) line("order = " + old + " & zero;");
  return old;
}

}  // namespace heddle::codegen::wgsl
