// The maths functions for GPUs that are absent. The device fails a test on a spill or a stack
// frame.
#include "kernel/functions/accuracy.h"
#include "support/compile_only.h"

namespace heddle::test {
namespace {

using GpuFunctions = testing::TestWithParam<std::string>;

TEST_P(GpuFunctions, AssembleWithoutSpills) {
  const std::optional<Device> device = compile_only_device(GetParam());
  if (!device) GTEST_SKIP() << "the compiler is absent";
  for (const std::vector<Function>& functions : {primitive_functions(), composed_functions()}) {
    const std::vector<Operands> zeros(functions.size(), {Bits(64), Bits(64)});
    for (const DType dtype : {DType::f32, DType::f64}) compute(*device, dtype, 1, functions, zeros);
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuFunctions,
                         testing::Values("sm_75_ptx", "sm_90a_ptx", "sm_90a_nvrtc", "gfx942"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace heddle::test
