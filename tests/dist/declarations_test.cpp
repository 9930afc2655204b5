// Holds our declarations of NCCL's functions, constants and structures against its header.
#include <gtest/gtest.h>
#include <nccl.h>

#include <climits>

#include "dist/engines/nccl_api.h"
#include "support/signatures.h"

namespace heddle::dist::nccl {
namespace {

TEST(NcclDeclarations, MatchTheHeader) {
#define HEDDLE_COMPARE(name, theirs, ...) \
  EXPECT_EQ(test::signature(Api{}.name), test::signature(decltype(&theirs){})) << #theirs;
  HEDDLE_NCCL_FUNCTIONS(HEDDLE_COMPARE)
#undef HEDDLE_COMPARE
#define HEDDLE_COMPARE(name, theirs, value) EXPECT_EQ(name, static_cast<int>(theirs));
  HEDDLE_NCCL_CONSTANTS(HEDDLE_COMPARE)
#undef HEDDLE_COMPARE

  EXPECT_EQ(sizeof(UniqueId), sizeof(ncclUniqueId));
  const ncclConfig_t theirs = NCCL_CONFIG_INITIALIZER;
  EXPECT_EQ(Config().magic, theirs.magic);
  EXPECT_EQ(Config().version, NCCL_VERSION(2, 14, 0));
  EXPECT_EQ(Config::kUndefined, NCCL_CONFIG_UNDEF_INT);
  EXPECT_EQ(offsetof(Config, magic), offsetof(ncclConfig_t, magic));
  EXPECT_EQ(offsetof(Config, version), offsetof(ncclConfig_t, version));
  EXPECT_EQ(offsetof(Config, blocking), offsetof(ncclConfig_t, blocking));
  EXPECT_EQ(offsetof(Config, cluster_size), offsetof(ncclConfig_t, cgaClusterSize));
}

}  // namespace
}  // namespace heddle::dist::nccl
