#include "codegen/cpu.h"

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "codegen/cpu/passes.h"
#include "codegen/cpu/printer.h"
#include "ir/evaluate.h"
#include "ir/passes.h"

namespace heddle::codegen {
namespace {

using Constants = std::unordered_map<ir::ValueId, double>;

bool needs_lanes(const ir::Kernel& kernel) {
  using enum ir::Op;
  return kernel.block_threads() > 1 ||
         std::ranges::any_of(
             std::array{subgroup_index, lane_index, shuffle, shuffle_xor, ballot, subgroup_reduce},
             [&](ir::Op op) { return contains(kernel.body, op); });
}

std::optional<double> cost(const ir::Kernel& kernel, const ir::Region& region,
                           Constants& constants) {
  double total = 0;
  for (const ir::Node& node : region.nodes) {
    if (node.op == ir::Op::constant) {
      const DType dtype = kernel.type(node.result()).dtype;
      if (!is_integer(dtype)) continue;
      constants[node.result()] = static_cast<double>(ir::as_integer(dtype, node.attributes[0]));
      continue;
    }
    double trips = 1;
    if (node.op == ir::Op::while_) return std::nullopt;
    if (node.op == ir::Op::for_) {
      const auto known = [&](ir::ValueId bound) { return constants.contains(bound); };
      const auto& bounds = node.operands;
      if (!std::all_of(bounds.begin(), bounds.begin() + 3, known)) return std::nullopt;
      trips = (constants[bounds[1]] - constants[bounds[0]]) / std::max(constants[bounds[2]], 1.0);
    }
    total += 1;
    for (const ir::Region& inner : node.regions) {
      const std::optional<double> each = cost(kernel, inner, constants);
      if (!each) return std::nullopt;
      total += std::max(trips, 1.0) * *each;
    }
  }
  return total;
}

}  // namespace

Target cpu_target(InstructionSet set) {
  constexpr std::array kNames{"portable", "avx2", "avx512"};
  Target target{.backend = "cpu",
                .architecture = kNames.at(static_cast<int>(set)),
                .subgroup_size = vector_bytes(set) / size_of(DType::f32),
                // Room for a matrix product's panels. A page costs nothing until it is touched.
                .shared_bytes = 8 << 20,
                .vector_bytes = vector_bytes(set),
                .vector_registers = set == InstructionSet::avx512 ? 32 : 16,
                .l1_bytes = 32 << 10,
                .l2_bytes = 512 << 10};
  target.set(Feature::serial_blocks);
  return target;
}

CpuProgram cpu_program(const ir::Kernel& source, InstructionSet set) {
  ir::Kernel kernel = source;
  cpu::lower_operations(kernel);
  ir::simplify(kernel);
  cpu::promote_registers(kernel);
  if (needs_lanes(kernel)) {
    kernel = cpu::vectorize(kernel, vector_bytes(set) / size_of(DType::f32));
    ir::simplify(kernel);
    ir::remove_dead_code(kernel);
  }
  // The C library has the functions of scalars.
  ir::expand_math(
      kernel, {.approximations = false, .fma = set != InstructionSet::portable, .scalars = false});
  kernel = cpu::split_vectors(kernel, vector_bytes(set));
  ir::remove_dead_code(kernel);
  Constants constants;
  return {{cpu::Printer(kernel, set).source(), ir::shared_layout(kernel).static_bytes},
          cost(kernel, kernel.body, constants)};
}

Target c_target(std::string backend) {
  Target target = cpu_target(InstructionSet::portable);
  target.backend = std::move(backend);
  return target;
}

CProgram c_program(const ir::Kernel& kernel, const Target& target) {
  const Target printed = c_target(target.backend);
  HEDDLE_REQUIRE(target.subgroup_size == printed.subgroup_size &&
                     target.vector_bytes == printed.vector_bytes &&
                     (target.features & ~printed.features) == 0,
                 "c_program: {} has other subgroups, vectors or features than c_target gave it; "
                 "leave those as they are",
                 target.backend);
  return cpu_program(kernel, InstructionSet::portable);
}

}  // namespace heddle::codegen
