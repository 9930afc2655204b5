// Generated code for devices that need not be present.
#include "kernel/source.h"

#include "base/fail.h"
#include "codegen/cpu.h"
#include "codegen/cuda.h"
#include "codegen/hip.h"
#include "codegen/ptx.h"
#include "codegen/wgsl.h"
#include "runtime/program.h"

namespace heddle::kernel {

Target named_target(std::string_view architecture) {
  struct Gpu {
    int major;
    int minor;
    int processors;
    int shared_kib;
    std::int64_t l2_mib;
  };
  // A T4, an A100, an RTX 3090, an RTX 4090, an H100, a B200 and an RTX 5090.
  constexpr Gpu kGpus[] = {{7, 5, 40, 64, 4},   {8, 0, 108, 163, 40}, {8, 6, 82, 99, 6},
                           {8, 9, 128, 99, 72}, {9, 0, 132, 227, 50}, {10, 0, 148, 227, 126},
                           {12, 0, 170, 99, 96}};
  std::vector<Target> targets;
  for (const Gpu& gpu : kGpus) {
    targets.push_back(codegen::cuda_target(gpu.major, gpu.minor, gpu.processors,
                                           gpu.shared_kib << 10, gpu.l2_mib << 20));
  }
  // One die of an MI250X, an MI300X and a Radeon RX 7900 XTX.
  targets.push_back(codegen::hip_target("gfx90a", 110, 64 << 10, 8 << 20));
  targets.push_back(codegen::hip_target("gfx942", 304, 64 << 10, 4 << 20));
  targets.push_back(codegen::hip_target("gfx1100", 48, 64 << 10, 6 << 20));
  for (const codegen::InstructionSet set : codegen::kInstructionSets)
    targets.push_back(codegen::cpu_target(set));
  targets.push_back(codegen::wgsl_target());
  std::vector<std::string> names;
  for (const Target& target : targets) {
    if (target.architecture == architecture) return target;
    names.push_back(target.architecture);
  }
  fail("named_target: {:?} is not one of {}", architecture, fmt::join(names, ", "));
}

std::string source_text(ir::Kernel kernel, const Target& target, Language language) {
  runtime::prepare(kernel, target);
  if (target.backend == "cuda") {
    return language == Language::ptx ? codegen::ptx_source(kernel, target)
                                     : codegen::cuda_source(kernel, target);
  }
  if (language == Language::ptx)
    fail<UnsupportedError>("source: PTX is for cuda targets, not {}", target.backend);
  if (target.backend == "hip") return codegen::hip_source(kernel, target);
  if (target.backend == "webgpu")
    return codegen::wgsl_program(kernel, target, codegen::separate_buffers(kernel)).source;
  for (const codegen::InstructionSet set : codegen::kInstructionSets) {
    if (target.backend == "cpu" && target.architecture == codegen::cpu_target(set).architecture)
      return codegen::cpu_program(kernel, set).source;
  }
  fail<UnsupportedError>("source: {} ({}) runs no generated source; see the IR instead",
                         target.backend, target.architecture);
}

}  // namespace heddle::kernel
