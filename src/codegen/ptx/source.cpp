// The direct PTX compiler's passes, in order.
#include "base/fail.h"
#include "codegen/ptx.h"
#include "codegen/ptx/passes.h"
#include "codegen/ptx/printer.h"
#include "ir/passes.h"

namespace heddle::codegen {

void ptx::lower(ir::Kernel& kernel) {
  unroll_loops(kernel);
  ir::simplify(kernel);
  ir::expand_math(kernel);
  ir::divide_by_constants(kernel);
  use_ranges(kernel);
  ir::simplify(kernel);
  split_indices(kernel);
  ir::simplify(kernel);
  ir::remove_dead_code(kernel);
}

std::string ptx_source(const ir::Kernel& kernel, const Target& target,
                       std::optional<PtxVersion> version) {
  const PtxVersion lowest = lowest_ptx_version(kernel, target);
  if (version && *version < lowest) {
    fail<UnsupportedError>("kernel {}: it needs PTX {} or later on {}, not {}", kernel.name,
                           to_string(lowest), target.architecture, to_string(*version));
  }
  const std::string architecture = ptx_architecture(target);
  ir::Kernel lowered = kernel;
  ptx::lower(lowered);
  return fmt::format(".version {}\n.target {}\n.address_size 64\n\n{}",
                     to_string(version.value_or(lowest)), architecture,
                     ptx::Printer(lowered, target, std::stoi(architecture.substr(3))).print());
}

}  // namespace heddle::codegen
