// What the threads of a warp do together. The block's last warp may have fewer than 32.
#include "base/fail.h"
#include "codegen/ptx/printer.h"

namespace heddle::codegen::ptx {

using ir::Node;
using ir::Op;

namespace {

constexpr int kFirstWithRedux = 80;

}  // namespace

/// The instruction reads only the low five bits of `source`.
Operand Printer::shuffle(const char* mode, DType dtype, const Operand& value,
                         const Operand& source) {
  if (dtype == DType::boolean) {
    const Operand number = convert(out_, dtype, DType::u32, value);
    return convert(out_, DType::u32, dtype, shuffle(mode, DType::u32, number, source));
  }
  const Operand own = in_register(out_, width_of(dtype), value);
  if (width_of(dtype) == Width::b64) {
    Operands halves = fresh_words({DType::u32, 2});
    out_.emit("mov.b64", {braced(halves), own});
    for (Operand& half : halves) half = shuffle(mode, DType::u32, half, source);
    return out_.compute(Width::b64, "mov.b64", {braced(halves)});
  }
  Operand result = out_.fresh(Width::b32);
  out_.emit(fmt::format("shfl.sync.{}.b32", mode), {result, own, source, "31", members_});
  return result;
}

void Printer::print_shuffle(const Node& node) {
  const auto fixed = constant(node.operands[1]);
  const Operand source = fixed ? std::to_string(*fixed & 31) : scalar(node.operands[1]);
  words_[node.result()] = {shuffle(node.op == Op::shuffle ? "idx" : "bfly",
                                   type(node.result()).dtype, scalar(node.operands[0]), source)};
}

void Printer::print_ballot(const Node& node) {
  const Operand votes = out_.fresh(Width::b32);
  out_.emit("vote.sync.ballot.b32", {votes, scalar(node.operands[0]), members_});
  words_[node.result()] = {convert(out_, DType::u32, DType::u64, votes)};
}

void Printer::print_subgroup_reduce(const Node& node) {
  const DType dtype = type(node.result()).dtype;
  const auto op = static_cast<Op>(node.attributes[0]);
  Operand total = in_register(out_, width_of(dtype), scalar(node.operands[0]));
  if (capability_ >= kFirstWithRedux && is_integer(dtype) && size_of(dtype) <= 4 &&
      op != Op::multiply) {
    const std::string_view name = ir::info(op).name;
    const std::string form = op >= Op::bit_and ? fmt::format("{}.b32", name.substr(4))
                                               : fmt::format("{}.{}", name, register_type(dtype));
    const Operand result = out_.fresh(Width::b32);
    out_.emit("redux.sync." + form, {result, total, members_});
    words_[node.result()] = {extract(out_, dtype, {result})};
    return;
  }
  // A fused add would round a lane's own term otherwise than its partner does.
  const auto combine = [&](const Operand& a, const Operand& b) {
    if (op != Op::add || !is_floating(dtype)) return arithmetic(out_, op, dtype, {a, b});
    return out_.compute(width_of(dtype), "add.rn." + register_type(dtype), {a, b});
  };
  const bool whole_warps = kernel_.block_threads() % 32 == 0;
  for (int step = 16; step > 0; step /= 2) {
    const Operand distance = std::to_string(step);
    const Operand both =
        combine(total, shuffle(whole_warps ? "bfly" : "down", dtype, total, distance));
    if (whole_warps) {
      total = both;
      continue;
    }
    const Operand partner = arithmetic(out_, Op::add, DType::u32, {lane_index_, distance});
    const Operand lanes = arithmetic(out_, Op::count_ones, DType::u32, {members_});
    const Operand present = arithmetic(out_, Op::less, DType::u32, {partner, lanes});
    total = arithmetic(out_, Op::select, dtype, {present, both, total});
  }
  words_[node.result()] = {whole_warps ? total : shuffle("idx", dtype, total, "0")};
}

}  // namespace heddle::codegen::ptx
