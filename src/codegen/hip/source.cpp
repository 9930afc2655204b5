// AMD's targets, and the passes that come before the HIP printer.
#include "codegen/hip.h"
#include "codegen/hip/printer.h"
#include "ir/passes.h"
#include "ir/term.h"

namespace heddle::codegen {
namespace {

/// AMD has no instruction for tanh, and its sine and cosine take turns and not radians.
void use_exact_functions(ir::Kernel& kernel) {
  using ir::Op;
  using ir::Term;
  ir::substitute(kernel, [](const ir::Node& node, std::span<const Term> x) -> std::optional<Term> {
    if (node.op == Op::fast_sin) return apply(Op::sin, {x[0]});
    if (node.op == Op::fast_cos) return apply(Op::cos, {x[0]});
    if (node.op == Op::fast_tanh) return apply(Op::tanh, {x[0]});
    return std::nullopt;
  });
}

}  // namespace

std::string hip_source(const ir::Kernel& kernel, const Target& target) {
  ir::Kernel lowered = kernel;
  use_exact_functions(lowered);
  ir::expand_math(lowered);
  return HipPrinter(lowered, target).print();
}

Target hip_target(std::string_view architecture, int processors, int shared_bytes,
                  std::int64_t l2_bytes) {
  const bool wide = architecture.starts_with("gfx9");
  Target target{.backend = "hip",
                .architecture = std::string(architecture),
                .processors = processors,
                .subgroup_size = wide ? 64 : 32,
                .shared_bytes = shared_bytes,
                .l1_bytes = (wide ? 16 : 32) << 10,
                .l2_bytes = l2_bytes};
  // gfx908 lacks this form for bf16, and RDNA 4 lays its fragments out differently.
  target.set(Feature::wave64_matrix,
             architecture == "gfx90a" || architecture == "gfx942" || architecture == "gfx950");
  target.set(Feature::wave32_matrix,
             architecture.starts_with("gfx110") || architecture.starts_with("gfx115"));
  return target;
}

}  // namespace heddle::codegen
