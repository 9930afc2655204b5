#include "codegen/cuda.h"

#include "base/fail.h"
#include "codegen/cuda_printer.h"

namespace heddle::codegen {

using ir::Kind;
using ir::Node;
using ir::Op;

namespace {

constexpr int kWarpSize = 32;

constexpr std::string_view kPrelude = R"(#pragma nv_diag_suppress declared_but_not_referenced
#define HEDDLE_INLINE static __device__ __forceinline__
struct __align__(64) TensorMap { u64 opaque[16]; };
HEDDLE_INLINE f32 from_bf16(u16 x) { return __uint_as_float((u32)x << 16); }
HEDDLE_INLINE f32 from_f16(u16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
HEDDLE_INLINE u16 to_f16(f32 x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
#if __CUDA_ARCH__ >= 800
HEDDLE_INLINE u16 to_bf16(f32 x) { u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
HEDDLE_INLINE u32 to_bf16x2(f32 a, f32 b) { u32 y; asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(y) : "f"(a), "f"(b)); return y; }
HEDDLE_INLINE u32 to_f16x2(f32 a, f32 b) { u32 y; asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(y) : "f"(a), "f"(b)); return y; }
#else
HEDDLE_INLINE u16 to_bf16(f32 x) { u32 b = __float_as_uint(x); return x != x ? 0x7fff : (b + 0x7fff + (b >> 16 & 1)) >> 16; }
HEDDLE_INLINE u32 to_bf16x2(f32 a, f32 b) { return to_bf16(a) | (u32)to_bf16(b) << 16; }
HEDDLE_INLINE u32 to_f16x2(f32 a, f32 b) { return to_f16(a) | (u32)to_f16(b) << 16; }
#endif
HEDDLE_INLINE u16 low_half(i32 x) { u16 y; asm("cvt.u16.u32 %0, %1;" : "=h"(y) : "r"(x)); return y; }
)";

}  // namespace

CudaPrinter::CudaPrinter(const ir::Kernel& kernel, const Target& target)
    : GpuPrinter(kernel), target_(target) {}

std::string CudaPrinter::print() {
  const std::string parameters = declare_parameters();
  declare_shared();
  declare_local();
  const auto& block = kernel().block;
  line(kernel().block_threads() == block[0]
           ? "const i32 thread = threadIdx.x;"
           : fmt::format("const i32 thread = threadIdx.x + {} * (threadIdx.y + {} * threadIdx.z);",
                         block[0], block[1]));
  const int last_lanes = kernel().block_threads() % kWarpSize;
  line(last_lanes == 0
           ? "const u32 lanes = ~0u;"
           : fmt::format("const u32 lanes = thread < {} ? ~0u : {}u;",
                         kernel().block_threads() - last_lanes, (1U << last_lanes) - 1));
  // The shuffle tells the compiler that a warp agrees on it, which frees the uniform registers.
  if (ir::contains(kernel().body, Op::subgroup_index))
    line("const i32 warp = __shfl_sync(lanes, thread >> 5, 0);");
  print_region(kernel().body);

  std::string attributes = fmt::format("__launch_bounds__({}", kernel().block_threads());
  attributes += kernel().resident_blocks > 0 ? fmt::format(", {})", kernel().resident_blocks) : ")";
  if (kernel().cluster > 1)
    attributes += fmt::format(" __cluster_dims__({}, 1, 1)", kernel().cluster);
  return fmt::format("{}{}{}{}extern \"C\" __global__ void {} {}({}) {{\n{}}}\n", scalar_typedefs(),
                     kPrelude, fp8_conversions(), declarations(), attributes,
                     ir::symbol_name(kernel()), parameters, body());
}

std::string CudaPrinter::declare_parameters() {
  std::vector<std::string> list;
  for (const ir::Parameter& parameter : kernel().parameters) {
    list.push_back(kernel().kind(parameter.value) == Kind::tensor_map
                       ? "const __grid_constant__ TensorMap " + name(parameter.value)
                       : declare_parameter(parameter));
  }
  return fmt::format("{}", fmt::join(list, ", "));
}

void CudaPrinter::describe_shared(const ir::SharedArray& array, std::int64_t offset) {
  line(fmt::format("const u32 {}_address = (u32)__cvta_generic_to_shared(shared) + {};",
                   name(array.value), offset));
  if (array.count != ir::SharedArray::kDynamic) return;
  line("u32 shared_bytes;");
  print_asm("mov.u32 %0, %%dynamic_smem_size;", {{"=r", "shared_bytes"}}, {});
}

std::string CudaPrinter::register_class(DType dtype) {
  if (dtype == DType::f32) return "f";
  if (dtype == DType::f64) return "d";
  if (size_of(dtype) == 8) return "l";
  return size_of(dtype) == 4 ? "r" : "h";
}

std::string CudaPrinter::shuffle(const char* kind, DType dtype, const std::string& value,
                                 const std::string& source) {
  const std::string carrier = size_of(dtype) < 4 ? "i32" : scalar_type(dtype);
  return fmt::format("({})__shfl{}_sync(lanes, ({}){}, {})", scalar_type(dtype), kind, carrier,
                     value, source);
}

void CudaPrinter::print_subgroup_reduce(const Node& node) {
  const DType dtype = type(node.result()).dtype;
  const std::string total = name(node.result());
  const std::string other = total + "_other";
  const std::string combined = scalar_expression(static_cast<Op>(node.attributes[0]), dtype, dtype,
                                                 std::array{total, other});
  const bool whole_warps = kernel().block_threads() % kWarpSize == 0;
  line(fmt::format("{} {} = {}, {};", scalar_type(dtype), total, operand(node, 0), other));
  for (int step = kWarpSize / 2; step > 0; step /= 2) {
    line(fmt::format("{} = {};", other,
                     shuffle(whole_warps ? "_xor" : "_down", dtype, total, std::to_string(step))));
    const std::string guard =
        whole_warps ? "" : fmt::format("if ((u64)lanes >> ((thread & 31) + {}) & 1) ", step);
    line(fmt::format("{}{} = {};", guard, total, combined));
  }
  if (!whole_warps) line(fmt::format("{} = {};", total, shuffle("", dtype, total, "0")));
}

void CudaPrinter::print_asm(const std::string& text, const AsmOperands& outputs,
                            const AsmOperands& inputs) {
  const auto list = [](const AsmOperands& operands) {
    std::string joined;
    for (const auto& [constraint, expression] : operands) {
      joined += fmt::format("{}\"{}\"({})", joined.empty() ? "" : ", ", constraint, expression);
    }
    return joined;
  };
  line(fmt::format(R"(asm volatile("{}" : {} : {} : "memory");)", text, list(outputs),
                   list(inputs)));
}

void CudaPrinter::print_own(const Node& node) {
  const auto axis = [&](const char* variable) {
    define(node.result(), fmt::format("{}.{}", variable, "xyz"[node.attributes[0]]));
  };
  switch (node.op) {
    case Op::thread_index:
      axis("threadIdx");
      break;
    case Op::block_index:
      axis("blockIdx");
      break;
    case Op::block_count:
      axis("gridDim");
      break;
    case Op::subgroup_index:
      define(node.result(), "warp");
      break;
    case Op::lane_index:
      define(node.result(), "thread & 31");
      break;
    case Op::barrier:
      line("__syncthreads();");
      break;
    case Op::subgroup_barrier:
      line("__syncwarp(lanes);");
      break;
    case Op::shuffle:
    case Op::shuffle_xor:
      define(node.result(), shuffle(node.op == Op::shuffle ? "" : "_xor", type(node.result()).dtype,
                                    operand(node, 0), operand(node, 1) + " & 31"));
      break;
    case Op::ballot:
      define(node.result(), fmt::format("__ballot_sync(lanes, {})", operand(node, 0)));
      break;
    case Op::subgroup_reduce:
      print_subgroup_reduce(node);
      break;
    default:
      print_inline_ptx(kernel(), target_, node, *this);
  }
}

std::string cuda_source(const ir::Kernel& kernel, const Target& target) {
  return CudaPrinter(kernel, target).print();
}

Target cuda_target(int major, int minor, int processors, int shared_bytes, std::int64_t l2_bytes) {
  // wgmma exists only in Hopper's own variant of the instruction set.
  const bool hopper = major == 9 && minor == 0;
  Target target{.backend = "cuda",
                .architecture = fmt::format("sm_{}{}{}", major, minor, hopper ? "a" : ""),
                .processors = processors,
                .subgroup_size = kWarpSize,
                .shared_bytes = shared_bytes,
                .l1_bytes = shared_bytes,
                .l2_bytes = l2_bytes};
  target.set(Feature::named_barriers);
  target.set(Feature::subgroup_matrix, major >= 8);
  target.set(Feature::async_copy, major >= 8);
  target.set(Feature::packed_halves, major >= 8);
  target.set(Feature::tensor_copy, major >= 9);
  target.set(Feature::clusters, major >= 9);
  target.set(Feature::dependent_launch, major >= 9);
  target.set(Feature::ordered_blocks);
  target.set(Feature::warpgroup_matrix, hopper);
  return target;
}

}  // namespace heddle::codegen
