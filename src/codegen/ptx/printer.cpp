#include "codegen/ptx/printer.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"
#include "ir/evaluate.h"

namespace heddle::codegen::ptx {

using ir::Kind;
using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

AsmOperands as_asm_operands(const Operands& words) {
  AsmOperands operands;
  operands.reserve(words.size());
  for (const Operand& word : words) operands.push_back({.expression = word});
  return operands;
}

}  // namespace

Printer::Printer(const ir::Kernel& kernel, const Target& target, int capability)
    : kernel_(kernel),
      target_(target),
      capability_(capability),
      definitions_(kernel.values.size()),
      words_(kernel.values.size()),
      sizes_(kernel.values.size()) {
  ir::walk(kernel.body, [&](const Node& node) {
    for (const ValueId result : node.results) definitions_[result] = &node;
  });
}

std::string Printer::print() {
  const std::string parameters = declare_parameters();
  const std::string shared = declare_shared();
  const std::string local = declare_local();
  find_position();
  print_region(kernel_.body);
  std::string limits = fmt::format(".reqntid {}\n", fmt::join(kernel_.block, ", "));
  if (kernel_.resident_blocks > 0)
    limits += fmt::format(".minnctapersm {}\n", kernel_.resident_blocks);
  if (kernel_.cluster > 1)
    limits += fmt::format(".explicitcluster\n.reqnctapercluster {}, 1, 1\n", kernel_.cluster);
  return fmt::format("{}.visible .entry {}({})\n{}{{\n{}{}  ret;\n}}\n", shared,
                     ir::symbol_name(kernel_), parameters, limits, local, out_.text());
}

std::optional<std::int64_t> Printer::constant(ValueId value) const {
  const Node* node = definitions_[value];
  if (node == nullptr || node->op != Op::constant) return std::nullopt;
  return ir::as_integer(type(value).dtype, node->attributes[0]);
}

std::string Printer::declare_parameters() {
  std::vector<std::string> list;
  const auto declare = [&](const std::string& name, DType dtype) {
    list.push_back(fmt::format("\n  .param .{} {}", memory_type(dtype), name));
    return out_.compute(width_of(dtype), "ld.param." + memory_type(dtype), {"[" + name + "]"});
  };
  for (std::size_t i = 0; i < kernel_.parameters.size(); ++i) {
    const ValueId value = kernel_.parameters[i].value;
    const std::string name = fmt::format("argument{}", i);
    if (kernel_.kind(value) == Kind::data) {
      const DType dtype = type(value).dtype;
      const DType stored = dtype == DType::boolean ? DType::u8 : dtype;
      words_[value] = {convert(out_, stored, dtype, declare(name, stored))};
    } else if (kernel_.kind(value) == Kind::tensor_map) {
      list.push_back(fmt::format("\n  .param .align 64 .b8 {}[128]", name));
      words_[value] = {
          out_.compute(Width::b64, "cvta.param.u64", {in_register(out_, Width::b64, name)})};
    } else {
      words_[value] = {out_.compute(Width::b64, "cvta.to.global.u64", {declare(name, DType::u64)})};
      sizes_[value] = declare(name + "_size", DType::i64);
    }
  }
  return fmt::format("{}", fmt::join(list, ","));
}

std::string Printer::declare_shared() {
  if (kernel_.shared.empty()) return "";
  const ir::SharedLayout layout = ir::shared_layout(kernel_);
  const Operand start = in_register(out_, Width::b32, "shared_memory");
  int alignment = 16;
  for (std::size_t i = 0; i < kernel_.shared.size(); ++i) {
    const ir::SharedArray& array = kernel_.shared[i];
    const Operand offset = std::to_string(layout.offsets[i]);
    alignment = std::max(alignment, array.alignment);
    words_[array.value] = {arithmetic(out_, Op::add, DType::u32, {start, offset})};
    sizes_[array.value] = std::to_string(array.count);
    if (array.count != ir::SharedArray::kDynamic) continue;
    const Operand all = out_.compute(Width::b32, "mov.u32", {"%dynamic_smem_size"});
    const Operand bytes = arithmetic(out_, Op::subtract, DType::u32, {all, offset});
    const Operand count = arithmetic(out_, Op::divide, DType::u32,
                                     {bytes, std::to_string(type(array.value).bytes())});
    sizes_[array.value] = convert(out_, DType::u32, DType::i64, count);
  }
  return fmt::format(".extern .shared .align {} .b8 shared_memory[];\n\n", alignment);
}

std::string Printer::declare_local() {
  std::string text;
  for (std::size_t i = 0; i < kernel_.local.size(); ++i) {
    const ir::LocalArray& array = kernel_.local[i];
    const std::string name = fmt::format("local{}", i);
    text += fmt::format("  .local .align 16 .b8 {}[{}];\n", name,
                        std::max<std::int64_t>(1, array.count * type(array.value).bytes()));
    words_[array.value] = {in_register(out_, Width::b64, name)};
    sizes_[array.value] = std::to_string(array.count);
  }
  return text;
}

void Printer::find_position() {
  const auto word = [&](const char* opcode, const Operands& inputs) {
    return out_.compute(Width::b32, opcode, inputs);
  };
  Operand thread = word("mov.u32", {"%tid.x"});
  int step = kernel_.block[0];
  for (const int axis : {1, 2}) {
    if (kernel_.block.at(axis) == 1) continue;
    const Operand index = word("mov.u32", {axis == 1 ? "%tid.y" : "%tid.z"});
    thread = word("mad.lo.s32", {index, std::to_string(step), thread});
    step *= kernel_.block.at(axis);
  }
  lane_index_ = word("and.b32", {thread, "31"});
  members_ = "-1";
  if (const int last_lanes = kernel_.block_threads() % 32; last_lanes != 0) {
    const Operand whole = arithmetic(
        out_, Op::less, DType::u32, {thread, std::to_string(kernel_.block_threads() - last_lanes)});
    members_ = word("selp.u32", {"-1", std::to_string((1U << last_lanes) - 1), whole});
  }
  // The shuffle tells ptxas that a warp agrees on it, which frees the uniform registers.
  if (ir::contains(kernel_.body, Op::subgroup_index))
    subgroup_index_ = shuffle("idx", DType::i32, word("shr.u32", {thread, "5"}), "0");
}

void Printer::print_region(const ir::Region& region) {
  for (const Node& node : region.nodes) print_operation(node);
}

void Printer::print_operation(const Node& node) {
  const auto define = [&](const Operand& word) { words_[node.result()] = {word}; };
  const auto axis = [&](const char* name) {
    define(out_.compute(Width::b32, "mov.u32",
                        {fmt::format("%{}.{}", name, "xyz"[node.attributes[0]])}));
  };
  switch (node.op) {
    case Op::constant:
      return print_constant(node);
    case Op::thread_index:
      return axis("tid");
    case Op::block_index:
      return axis("ctaid");
    case Op::block_count:
      return axis("nctaid");
    case Op::subgroup_index:
      return define(subgroup_index_);
    case Op::lane_index:
      return define(lane_index_);
    case Op::size:
      return define(sizes_[node.operands[0]]);
    case Op::cast:
      return print_cast(node);
    case Op::bitcast:
      return print_bitcast(node);
    case Op::splat:
    case Op::concatenate:
    case Op::pick_lanes:
      return print_lane_move(node);
    case Op::reduce_lanes:
      return print_reduce_lanes(node);
    case Op::load:
    case Op::store:
      return print_access(node);
    case Op::registers:
    case Op::read_register:
    case Op::write_register:
      return print_register_array(node);
    case Op::if_:
      return print_if(node);
    case Op::for_:
      return print_for(node);
    case Op::while_:
      return print_while(node);
    case Op::barrier:
      return out_.emit("bar.sync", {"0"});
    case Op::subgroup_barrier:
      return out_.emit("bar.warp.sync", {members_});
    case Op::shuffle:
    case Op::shuffle_xor:
      return print_shuffle(node);
    case Op::ballot:
      return print_ballot(node);
    case Op::subgroup_reduce:
      return print_subgroup_reduce(node);
    default:
      if (ir::is_lanewise(node.op)) return print_lanewise(node);
      print_inline_ptx(kernel_, target_, node, *this);
  }
}

AsmOperands Printer::input_words(ValueId value) {
  Operands words = words_[value];
  for (Operand& word : words) word = in_register(out_, width(value), word);
  return as_asm_operands(words);
}

AsmOperands Printer::output_words(ValueId value) {
  words_[value] = fresh_words(type(value));
  return as_asm_operands(words_[value]);
}

AsmOperands Printer::accumulators(ValueId registers) { return as_asm_operands(words_[registers]); }

AsmOperand Printer::number_if(ValueId condition, int number) {
  return {.expression = arithmetic(out_, Op::select, DType::u32,
                                   {scalar(condition), std::to_string(number), "0"})};
}

AsmOperand Printer::tensor_map_address(ValueId map) { return {.expression = scalar(map)}; }

void Printer::print_asm(const std::string& text, const AsmOperands& outputs,
                        const AsmOperands& inputs) {
  std::string filled;
  for (std::size_t at = 0; at < text.size();) {
    if (text[at] != '%' || text[at + 1] == '%') {
      filled += text[at];
      at += text[at] == '%' ? 2 : 1;
      continue;
    }
    ++at;
    const std::size_t end = text.find_first_not_of("0123456789", at);
    const std::size_t number = std::stoul(text.substr(at, end - at));
    filled +=
        (number < outputs.size() ? outputs[number] : inputs.at(number - outputs.size())).expression;
    at = end;
  }
  out_.emit_text(filled);
}

}  // namespace heddle::codegen::ptx
