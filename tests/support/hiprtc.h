// AMD's own compiler, where CMake found it.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>

#include "codegen/hip.h"
#include "drivers/hip/compiler.h"
#include "runtime/kernel_cache.h"
#include "support/code_object.h"

namespace heddle::test {

inline const std::vector<std::string> kAmdArchitectures{"gfx90a", "gfx942", "gfx1100"};

#ifdef HEDDLE_TEST_HIPRTC
/// Not so on a machine that was only sent the test programs.
inline bool has_hiprtc() { return std::filesystem::exists(HEDDLE_TEST_HIPRTC); }

/// Fails the running test if vector registers spill, or anything but a local array is in memory.
inline void expect_compiles_for_amd(const ir::Kernel& kernel, const Target& target,
                                    runtime::KernelCache& cache) {
  const drivers::hip::Compiler hiprtc(HEDDLE_TEST_HIPRTC, target.architecture);
  const std::string source = codegen::hip_source(kernel, target);
  const CodeObject code(
      cache.get(hiprtc.toolchain(), source, [&] { return hiprtc.compile(source); }));
  SCOPED_TRACE(kernel.name + " for " + target.architecture);
  EXPECT_EQ(code.number(".wavefront_size"), target.subgroup_size);
  EXPECT_EQ(code.number(".vgpr_spill_count"), 0);
  if (kernel.local.empty()) {
    EXPECT_EQ(code.number(".private_segment_fixed_size"), 0);
  }
}
#else
inline bool has_hiprtc() { return false; }
inline void expect_compiles_for_amd(const ir::Kernel&, const Target&, runtime::KernelCache&) {
  FAIL() << "this build has no hiprtc";
}
#endif

}  // namespace heddle::test
