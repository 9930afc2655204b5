// Holds our declarations of AMD's functions, constants and structures against its headers.
#include <gtest/gtest.h>
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

#include "drivers/hip/api.h"
#include "drivers/hip/compiler.h"
#include "support/signatures.h"

namespace heddle::drivers::hip {
namespace {

using test::signature;

TEST(HipDeclarations, Functions) {
  // The header has templates of these names too, which a deduction cannot choose among.
  hipError_t (*hipMalloc)(void**, size_t) = nullptr;
  hipError_t (*hipHostMalloc)(void**, size_t, unsigned) = nullptr;
  static_assert(requires { static_cast<decltype(hipMalloc)>(&::hipMalloc); });
  static_assert(requires { static_cast<decltype(hipHostMalloc)>(&::hipHostMalloc); });
#define HEDDLE_COMPARE(name, theirs, ...) \
  EXPECT_EQ(signature(Api{}.name), signature(std::decay_t<decltype(theirs)>{})) << #theirs;
  HEDDLE_HIP_FUNCTIONS(HEDDLE_COMPARE)
#undef HEDDLE_COMPARE
}

TEST(HipDeclarations, CompilerFunctions){
#define HEDDLE_COMPARE(name, theirs, ...)                                                          \
  EXPECT_EQ(signature(static_cast<int (*)(__VA_ARGS__)>(nullptr)), signature(decltype(&theirs){})) \
      << #theirs;
    HEDDLE_HIPRTC_FUNCTIONS(HEDDLE_COMPARE)
#undef HEDDLE_COMPARE
}

TEST(HipDeclarations, Constants) {
#define HEDDLE_COMPARE(name, theirs, value) EXPECT_EQ(name, static_cast<int>(theirs));
  HEDDLE_HIP_CONSTANTS(HEDDLE_COMPARE)
#undef HEDDLE_COMPARE
  EXPECT_EQ(kPerThreadStream, reinterpret_cast<std::uintptr_t>(hipStreamPerThread));
}

#define HEDDLE_SAME_FIELD(Ours, ours, Theirs, theirs)            \
  EXPECT_EQ(std::pair(offsetof(Ours, ours), sizeof(Ours::ours)), \
            std::pair(offsetof(Theirs, theirs), sizeof(Theirs::theirs)))

TEST(HipDeclarations, DeviceProperties) {
  using Ours = DeviceProperties;
  using Theirs = hipDeviceProp_tR0600;
  EXPECT_EQ(sizeof(Ours), sizeof(Theirs));
  EXPECT_EQ(alignof(Ours), alignof(Theirs));
  HEDDLE_SAME_FIELD(Ours, name, Theirs, name);
  HEDDLE_SAME_FIELD(Ours, memory_bytes, Theirs, totalGlobalMem);
  HEDDLE_SAME_FIELD(Ours, shared_bytes, Theirs, sharedMemPerBlock);
  HEDDLE_SAME_FIELD(Ours, wave_size, Theirs, warpSize);
  HEDDLE_SAME_FIELD(Ours, most_blocks, Theirs, maxGridSize);
  HEDDLE_SAME_FIELD(Ours, processors, Theirs, multiProcessorCount);
  HEDDLE_SAME_FIELD(Ours, l2_bytes, Theirs, l2CacheSize);
  HEDDLE_SAME_FIELD(Ours, target_id, Theirs, gcnArchName);
}

TEST(HipDeclarations, PointerAttributes) {
  using Ours = PointerAttributes;
  using Theirs = hipPointerAttribute_t;
  EXPECT_EQ(sizeof(Ours), sizeof(Theirs));
  HEDDLE_SAME_FIELD(Ours, type, Theirs, type);
  HEDDLE_SAME_FIELD(Ours, device, Theirs, device);
  HEDDLE_SAME_FIELD(Ours, is_managed, Theirs, isManaged);
}

TEST(HipDeclarations, Nodes) {
  EXPECT_EQ(sizeof(KernelNode), sizeof(hipKernelNodeParams));
  HEDDLE_SAME_FIELD(KernelNode, block, hipKernelNodeParams, blockDim);
  HEDDLE_SAME_FIELD(KernelNode, extra, hipKernelNodeParams, extra);
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the size of the handle itself is meant.
  HEDDLE_SAME_FIELD(KernelNode, function, hipKernelNodeParams, func);
  HEDDLE_SAME_FIELD(KernelNode, grid, hipKernelNodeParams, gridDim);
  HEDDLE_SAME_FIELD(KernelNode, arguments, hipKernelNodeParams, kernelParams);
  HEDDLE_SAME_FIELD(KernelNode, shared_bytes, hipKernelNodeParams, sharedMemBytes);
  EXPECT_EQ(sizeof(FillNode), sizeof(hipMemsetParams));
  HEDDLE_SAME_FIELD(FillNode, start, hipMemsetParams, dst);
  HEDDLE_SAME_FIELD(FillNode, element_bytes, hipMemsetParams, elementSize);
  HEDDLE_SAME_FIELD(FillNode, height, hipMemsetParams, height);
  HEDDLE_SAME_FIELD(FillNode, pitch, hipMemsetParams, pitch);
  HEDDLE_SAME_FIELD(FillNode, value, hipMemsetParams, value);
  HEDDLE_SAME_FIELD(FillNode, width, hipMemsetParams, width);
}

}  // namespace
}  // namespace heddle::drivers::hip
