// The optimizers' kernels compile for GPUs with their most arguments, and without a spill.
#include <heddle/optim.h>

#include "support/compile_only.h"

namespace heddle::optim {
namespace {

using StepsForGpus = testing::TestWithParam<std::string>;

TEST_P(StepsForGpus, Compile) {
  const auto device = test::compile_only_device(GetParam());
  if (!device) GTEST_SKIP() << "the compiler is absent";
  std::vector<Tensor> parameters;
  for (int i = 0; i < 64; ++i) {
    parameters.push_back(empty({100}, {DType::bf16, device, true}));
    parameters.back().set_grad(empty({100}, {DType::bf16, device}));
  }
  Optimizer optimizer(parameters, AdamW{.amsgrad = true}, {.max_grad_norm = 1});
  const std::int64_t before = device->kernel_stats().launches;
  optimizer.step();
  EXPECT_LE(device->kernel_stats().launches - before, 8);
}

HEDDLE_WITH_EACH_CUDA_COMPILER(StepsForGpus);
INSTANTIATE_TEST_SUITE_P(Amd, StepsForGpus, testing::Values("gfx942"));

}  // namespace
}  // namespace heddle::optim
