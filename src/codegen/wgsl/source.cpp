// The WGSL compiler's passes, in order.
#include "base/fail.h"
#include "codegen/ptx/passes.h"
#include "codegen/wgsl/printer.h"
#include "ir/passes.h"

namespace heddle::codegen {

WgslLayout separate_buffers(const ir::Kernel& kernel) {
  WgslLayout layout;
  for (const ir::Parameter& parameter : kernel.parameters)
    layout.buffers.push_back({static_cast<int>(layout.buffers.size()), parameter.writable});
  return layout;
}

WgslProgram wgsl_program(const ir::Kernel& kernel, const Target& target, const WgslLayout& layout) {
  const WgslTraits traits = wgsl_traits(target);
  ir::Kernel lowered = kernel;
  // No binding has 2^31 bytes.
  for (ir::Parameter& parameter : lowered.parameters) parameter.small = true;

  // wgpu adds a guard to each loop, which hides its length from the adapter's compiler.
  ptx::unroll_loops(lowered);
  ir::simplify(lowered);
  wgsl::lower_approximations(lowered);
  ir::expand_math(lowered, {.approximations = false});
  wgsl::lower_reductions(lowered, traits.subgroup_size);
  ir::divide_by_constants(lowered);
  ptx::use_ranges(lowered);
  ir::simplify(lowered);
  ptx::split_indices(lowered);
  const wgsl::Interface interface = wgsl::lower_memory(lowered, layout);
  ir::remove_dead_code(lowered);
  wgsl::lower_floats(lowered, traits);
  wgsl::lower_loops(lowered);
  wgsl::lower_integers(lowered);
  ir::simplify(lowered);
  ir::remove_dead_code(lowered);

  WgslProgram program = wgsl::Printer(lowered, interface, traits).print();
  // One more is kept for the log.
  if (target.max_buffers > 0 && std::ssize(program.bindings) > target.max_buffers + 1) {
    fail<UnsupportedError>("kernel {}: {} buffers are past the limit of {} on webgpu; split it",
                           kernel.name, program.bindings.size(), target.max_buffers);
  }
  return program;
}

}  // namespace heddle::codegen
