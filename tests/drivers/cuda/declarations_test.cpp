// Holds our declarations of NVIDIA's functions, constants and structures against its headers.
#include <cuda.h>
#include <gtest/gtest.h>
#include <nvrtc.h>

#include "drivers/cuda/api.h"
#include "drivers/cuda/nvrtc.h"
#include "support/signatures.h"

namespace heddle::drivers {
namespace {

using test::signature;

#define HEDDLE_EXPANDED_TEXT(name) HEDDLE_TEXT(name)
#define HEDDLE_TEXT(name) #name

TEST(CudaDeclarations, Functions) {
  using namespace cuda;
#define HEDDLE_COMPARE(name, theirs, suffix, ...) \
  EXPECT_EQ(signature(Api{}.name), signature(decltype(&theirs){})) << #theirs;
  HEDDLE_CUDA_FUNCTIONS(HEDDLE_COMPARE)
#undef HEDDLE_COMPARE
  EXPECT_EQ(signature(Api{}.add_edges), signature(decltype(&cuGraphAddDependencies_v2){}));
}

TEST(CudaDeclarations, SymbolsAreTheVersionsThatTheHeaderChooses){
// The second version of this one came with CUDA 12.8, and the first serves every driver.
#undef cuEventElapsedTime
#define HEDDLE_COMPARE(name, theirs, suffix, ...) \
  EXPECT_STREQ(#theirs suffix, HEDDLE_EXPANDED_TEXT(theirs));
    HEDDLE_CUDA_FUNCTIONS(HEDDLE_COMPARE)
#undef HEDDLE_COMPARE
}

TEST(CudaDeclarations, Constants){
#define HEDDLE_COMPARE(name, theirs, value) EXPECT_EQ(cuda::name, static_cast<int>(theirs));
    HEDDLE_CUDA_CONSTANTS(HEDDLE_COMPARE)
#undef HEDDLE_COMPARE
}

TEST(CudaDeclarations, Structures) {
  using namespace cuda;
  EXPECT_EQ(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(offsetof(LaunchAttribute, id), offsetof(CUlaunchAttribute, id));
  EXPECT_EQ(offsetof(LaunchAttribute, value),
            offsetof(CUlaunchAttribute, value.programmaticStreamSerializationAllowed));
  EXPECT_EQ(sizeof(LaunchConfig), sizeof(CUlaunchConfig));
  EXPECT_EQ(offsetof(LaunchConfig, grid), offsetof(CUlaunchConfig, gridDimX));
  EXPECT_EQ(offsetof(LaunchConfig, block), offsetof(CUlaunchConfig, blockDimX));
  EXPECT_EQ(offsetof(LaunchConfig, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes));
  EXPECT_EQ(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs));
  EXPECT_EQ(offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs));
  EXPECT_EQ(sizeof(EncodedTensorMap), sizeof(CUtensorMap));
  EXPECT_GE(alignof(EncodedTensorMap), alignof(CUtensorMap));
}

TEST(CudaDeclarations, GraphNodes) {
  using namespace cuda;
  EXPECT_EQ(sizeof(KernelNode), sizeof(CUDA_KERNEL_NODE_PARAMS));
  EXPECT_EQ(offsetof(KernelNode, grid), offsetof(CUDA_KERNEL_NODE_PARAMS, gridDimX));
  EXPECT_EQ(offsetof(KernelNode, block), offsetof(CUDA_KERNEL_NODE_PARAMS, blockDimX));
  EXPECT_EQ(offsetof(KernelNode, shared_bytes), offsetof(CUDA_KERNEL_NODE_PARAMS, sharedMemBytes));
  EXPECT_EQ(offsetof(KernelNode, parameters), offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams));
  EXPECT_EQ(sizeof(CopyNode), sizeof(CUDA_MEMCPY3D));
  EXPECT_EQ(offsetof(CopyNode, source.kind), offsetof(CUDA_MEMCPY3D, srcMemoryType));
  EXPECT_EQ(offsetof(CopyNode, source.device), offsetof(CUDA_MEMCPY3D, srcDevice));
  EXPECT_EQ(offsetof(CopyNode, destination.device), offsetof(CUDA_MEMCPY3D, dstDevice));
  EXPECT_EQ(offsetof(CopyNode, extent), offsetof(CUDA_MEMCPY3D, WidthInBytes));
  EXPECT_EQ(sizeof(FillNode), sizeof(CUDA_MEMSET_NODE_PARAMS));
  EXPECT_EQ(offsetof(FillNode, element_bytes), offsetof(CUDA_MEMSET_NODE_PARAMS, elementSize));
  EXPECT_EQ(offsetof(FillNode, width), offsetof(CUDA_MEMSET_NODE_PARAMS, width));
  EXPECT_EQ(sizeof(Edge), sizeof(CUgraphEdgeData));
  EXPECT_EQ(offsetof(Edge, from_port), offsetof(CUgraphEdgeData, from_port));
  EXPECT_EQ(offsetof(Edge, type), offsetof(CUgraphEdgeData, type));
}

TEST(CudaDeclarations, NvrtcFunctions) {
  using nvrtc::ProgramHandle;
#define HEDDLE_COMPARE(name, theirs, ...)                                                          \
  EXPECT_EQ(signature(static_cast<int (*)(__VA_ARGS__)>(nullptr)), signature(decltype(&theirs){})) \
      << #theirs;                                                                                  \
  EXPECT_STREQ(#theirs, HEDDLE_EXPANDED_TEXT(theirs));
  HEDDLE_NVRTC_FUNCTIONS(HEDDLE_COMPARE)
#undef HEDDLE_COMPARE
}

}  // namespace
}  // namespace heddle::drivers
