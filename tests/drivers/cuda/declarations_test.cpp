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
