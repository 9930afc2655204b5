// Direct PTX needs nothing but the driver. This is a program of its own, so that no other test can
// have loaded NVRTC.
#include <gmock/gmock.h>

#include <heddle/llm.h>

#include <fstream>
#include <sstream>

#include "codegen/cuda.h"
#include "drivers/cuda/compiler.h"
#include "llm/llama_folder.h"

namespace heddle {
namespace {

using testing::HasSubstr;

class DirectPtx : public testing::Test {
 protected:
  void TearDown() override {
    std::ostringstream mapped;
    mapped << std::ifstream("/proc/self/maps").rdbuf();
    EXPECT_THAT(mapped.str(), HasSubstr("libc"));
    EXPECT_THAT(mapped.str(), Not(HasSubstr("libnvrtc")));
  }

 private:
  test::ScopedVariable compiler_{"HEDDLE_CUDA_COMPILER", "ptx"};
};

TEST_F(DirectPtx, CompilesWithoutNvrtc) {
  const drivers::cuda::Compiler compiler(codegen::cuda_target(9, 0, 1, 0, 0), 13000);
  runtime::KernelCache cache;
  EXPECT_THAT(compiler.compile({.name = "empty"}, cache), HasSubstr(".entry heddle_empty"));
}

TEST_F(DirectPtx, GeneratesWithoutNvrtc) {
  std::optional<Device> gpu;
  try {
    gpu = Device("cuda");
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  EXPECT_THAT(gpu->description(), HasSubstr("direct PTX"));
  const test::LlamaFolder folder;
  const auto generate = [&](const Device& device) {
    const std::vector<std::int32_t> prompt{5, 17, 42, 8, 99, 23, 61, 3, 77};
    return llm::load(folder.path(), {.device = device})
        ->generate(prompt, {.max_tokens = 8, .temperature = 0, .ignore_eos = true})
        .token_ids;
  };
  EXPECT_EQ(generate(*gpu), generate(Device("cpu")));
}

}  // namespace
}  // namespace heddle
