// The optimizers' kernels compile for GPUs with their most arguments, and without a spill.
#include <heddle/optim.h>

#include "libs/kernels.h"
#include "support/compile_only.h"

namespace heddle::optim {
namespace {

class StepsForGpus : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!device) GTEST_SKIP() << "the compiler is absent";
  }

  std::vector<Tensor> with_gradients(int count) const {
    std::vector<Tensor> parameters;
    for (int i = 0; i < count; ++i) {
      parameters.push_back(empty({100}, {DType::bf16, device, true}));
      parameters.back().set_grad(empty({100}, {DType::bf16, device}));
    }
    return parameters;
  }

  const std::optional<Device> device = test::compile_only_device(GetParam());
};

TEST_P(StepsForGpus, EachListedKernelCompiles) {
  const std::vector<Tensor> parameters = with_gradients(1);
  Optimizer optimizer(parameters, LAMB{});
  const Profiler profiler(*device);
  clip_grad_norm_(parameters, 1);
  optimizer.accumulate(empty({}, {.device = device}));
  optimizer.step();
  const Profile profile = profiler.stop();
  for (const libs::ListedKernel& kernel : libs::kKernels) {
    if (!kernel.is_optimizers) continue;
    EXPECT_EQ(std::ranges::count(profile.kernels, kernel.name, &Profile::Kernel::name), 1)
        << kernel.name;
  }
}

TEST_P(StepsForGpus, OneLaunchTakes64Parameters) {
  Optimizer optimizer(with_gradients(64), AdamW{.amsgrad = true}, {.max_grad_norm = 1});
  const std::int64_t before = device->kernel_stats().launches;
  optimizer.step();
  EXPECT_LE(device->kernel_stats().launches - before, 8);
}

INSTANTIATE_TEST_SUITE_P(, StepsForGpus, testing::ValuesIn(test::compile_only_names()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace heddle::optim
