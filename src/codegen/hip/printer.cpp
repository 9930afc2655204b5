#include "codegen/hip/printer.h"

#include "base/fail.h"

namespace heddle::codegen {

using ir::Atomic;
using ir::Node;
using ir::Op;

namespace {

/// By `Scope`.
constexpr std::array kFenceScopes{"workgroup", "agent", ""};
constexpr std::array kAtomicScopes{"__HIP_MEMORY_SCOPE_WORKGROUP", "__HIP_MEMORY_SCOPE_AGENT",
                                   "__HIP_MEMORY_SCOPE_SYSTEM"};

}  // namespace

std::string HipPrinter::print() {
  std::string parameters;
  for (const ir::Parameter& parameter : kernel().parameters)
    parameters += declare_parameter(parameter) + ", ";
  if (!kernel().shared.empty()) line("const i32 shared_bytes = grid.shared_bytes;");
  declare_shared();
  declare_local();
  std::string thread = "__builtin_amdgcn_workitem_id_x()";
  if (const auto& block = kernel().block; kernel().block_threads() != block[0]) {
    thread += fmt::format(
        " + {} * (__builtin_amdgcn_workitem_id_y() + {} * __builtin_amdgcn_workitem_id_z())",
        block[0], block[1]);
  }
  line(fmt::format("const i32 thread = {}, lane = thread & {};", thread, width_ - 1));
  // This tells the compiler that a wave agrees on it, which frees vector registers.
  if (ir::contains(kernel().body, Op::subgroup_index))
    line(fmt::format("const i32 wave = first_lane(thread / {});", width_));
  print_region(kernel().body);
  return fmt::format(
      "{0}{1}{2}{3}extern \"C\" __attribute__((global, amdgpu_flat_work_group_size({4}, {4})))\n"
      "void {5}({6}Grid grid) {{\n{7}}}\n",
      scalar_typedefs(), prelude(), fp8_conversions(), declarations(), kernel().block_threads(),
      ir::symbol_name(kernel()), parameters, body());
}

std::string HipPrinter::math_function(Op op, DType dtype) {
  switch (op) {
    case Op::fast_reciprocal:
      return "__builtin_amdgcn_rcpf";
    case Op::fast_sqrt:
      return "__builtin_amdgcn_sqrtf";
    case Op::fast_rsqrt:
      return "__builtin_amdgcn_rsqf";
    case Op::fast_exp2:
      return "__builtin_amdgcn_exp2f";
    case Op::fast_log2:
      return "__builtin_amdgcn_logf";
    default:
      return "__builtin_" + CPrinter::math_function(op, dtype);
  }
}

/// LLVM may assume that a division neither overflows nor is by zero, and the IR allows both.
std::string HipPrinter::integer_division(Op op, DType dtype, const std::string& a,
                                         const std::string& b) {
  return fmt::format("{}<{}>({}, {})", ir::info(op).name, scalar_type(dtype), a, b);
}

void HipPrinter::print_fence(const char* order, const char* scope) {
  line(fmt::format("__builtin_amdgcn_fence(__ATOMIC_{}, \"{}\");", order, scope));
}

/// The instructions alone order no memory.
void HipPrinter::print_barrier(const char* instruction, const char* scope) {
  print_fence("RELEASE", scope);
  line(fmt::format("__builtin_amdgcn_{}();", instruction));
  print_fence("ACQUIRE", scope);
}

/// The order comes from fences, as that of clang's atomics may cover only their own address space,
/// so that a flag in shared memory would not publish writes to a buffer.
void HipPrinter::print_atomic(const Node& node) {
  constexpr std::array kNames{"load",      "exchange",  "",         "fetch_add", "fetch_min",
                              "fetch_max", "fetch_and", "fetch_or", "fetch_xor"};
  const auto kind = static_cast<Atomic>(node.attributes[0]);
  const auto order = static_cast<MemoryOrder>(node.attributes[1]);
  const char* scope = kAtomicScopes.at(node.attributes[2]);
  const DType dtype = type(node.result()).dtype;
  const std::string bits =
      is_floating(dtype) ? fmt::format("u{}", 8 * size_of(dtype)) : scalar_type(dtype);
  const std::string cell = fmt::format("({}*)({} + {})", bits, operand(node, 0), operand(node, 1));
  const auto as_bits = [&](std::size_t index) {
    return fmt::format("__builtin_bit_cast({}, {})", bits, operand(node, index));
  };
  std::string call;
  if (kind == Atomic::compare_exchange) {
    call = fmt::format("compare_exchange<{}>({}, {}, {})", scope, cell, as_bits(2), as_bits(3));
  } else if (kind == Atomic::add && is_floating(dtype)) {
    call = fmt::format("add_float<{}>({}, {})", scope, cell, operand(node, 2));
  } else {
    call = fmt::format("__hip_atomic_{}({}, {}__ATOMIC_RELAXED, {})", kNames.at(node.attributes[0]),
                       cell, kind == Atomic::load ? "" : as_bits(2) + ", ", scope);
  }
  const bool both = order == MemoryOrder::acquire_release;
  if (kind != Atomic::load && (both || order == MemoryOrder::release))
    print_fence("RELEASE", kFenceScopes.at(node.attributes[2]));
  define(node.result(), fmt::format("__builtin_bit_cast({}, {})", scalar_type(dtype), call));
  if (both || order == MemoryOrder::acquire)
    print_fence("ACQUIRE", kFenceScopes.at(node.attributes[2]));
}

/// All take lane 0's total: the others' could differ, where a lane's own product was fused into its
/// first sum.
void HipPrinter::print_subgroup_reduce(const Node& node) {
  const DType dtype = type(node.result()).dtype;
  const std::string total = name(node.result());
  const std::string other = total + "_other";
  const std::string combined = scalar_expression(static_cast<Op>(node.attributes[0]), dtype, dtype,
                                                 std::array{total, other});
  const int threads = kernel().block_threads();
  line(fmt::format("{} {} = {}, {};", scalar_type(dtype), total, operand(node, 0), other));
  for (int step = width_ / 2; step > 0; step /= 2) {
    line(fmt::format("{} = shuffle({}, lane ^ {});", other, total, step));
    const std::string guard =
        threads % width_ == 0 ? "" : fmt::format("if ((thread ^ {}) < {}) ", step, threads);
    line(fmt::format("{}{} = {};", guard, total, combined));
  }
  line(fmt::format("{0} = first_lane({0});", total));
}

void HipPrinter::print_matrix_product(const Node& node) {
  const bool brain = type(node.operands[0]).dtype == DType::bf16;
  std::vector<std::string> arguments;
  for (const ir::ValueId value : node.operands) {
    const Type fragment = type(value);
    const char* element = fragment.dtype == DType::f32 ? "f32" : brain ? "i16" : "_Float16";
    declare(fmt::format("typedef {} native_{} __attribute__((vector_size({})));\n", element,
                        to_string(fragment), fragment.bytes()));
    arguments.push_back(
        fmt::format("__builtin_bit_cast(native_{}, {})", to_string(fragment), name(value)));
  }
  const std::string call = node.op == Op::mfma
                               ? fmt::format("mfma_f32_16x16x16{}({}, 0, 0, 0)",
                                             brain ? "bf16_1k" : "f16", fmt::join(arguments, ", "))
                               : fmt::format("wmma_f32_16x16x16_{}_w32({})", brain ? "bf16" : "f16",
                                             fmt::join(arguments, ", "));
  define(node.result(), fmt::format("__builtin_bit_cast({}, __builtin_amdgcn_{})",
                                    type_name(type(node.result())), call));
}

void HipPrinter::print_own(const Node& node) {
  switch (node.op) {
    case Op::thread_index:
      return define(node.result(),
                    fmt::format("__builtin_amdgcn_workitem_id_{}()", "xyz"[node.attributes[0]]));
    case Op::block_index:
      return define(node.result(),
                    fmt::format("grid.first_block[{}] + __builtin_amdgcn_workgroup_id_{}()",
                                node.attributes[0], "xyz"[node.attributes[0]]));
    case Op::block_count:
      return define(node.result(), fmt::format("grid.block_count[{}]", node.attributes[0]));
    case Op::subgroup_index:
      return define(node.result(), "wave");
    case Op::lane_index:
      return define(node.result(), "lane");
    case Op::prefetch:
      return;
    case Op::atomic:
      return print_atomic(node);
    case Op::fence:
      return print_fence("ACQ_REL", kFenceScopes.at(node.attributes[0]));
    case Op::barrier:
      return print_barrier("s_barrier", "workgroup");
    case Op::subgroup_barrier:
      return print_barrier("wave_barrier", "wavefront");
    case Op::shuffle:
    case Op::shuffle_xor:
      return define(node.result(), fmt::format("shuffle({}, ({}{}) & {})", operand(node, 0),
                                               node.op == Op::shuffle ? "" : "lane ^ ",
                                               operand(node, 1), width_ - 1));
    case Op::ballot:
      return define(node.result(),
                    fmt::format("__builtin_amdgcn_ballot_w{}({})", width_, operand(node, 0)));
    case Op::subgroup_reduce:
      return print_subgroup_reduce(node);
    case Op::mfma:
    case Op::wmma:
      return print_matrix_product(node);
    default:
      fail<InternalError>("codegen: hip has no spelling for {}", ir::info(node.op).name);
  }
}

}  // namespace heddle::codegen
