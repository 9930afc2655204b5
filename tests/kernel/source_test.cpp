// A kernel's IR and source, for devices that are not there.
#include "common.h"

namespace heddle::kernel {
namespace {

using test::fails_with;
using testing::HasSubstr;

auto make_scale() {
  return Kernel{"scale", [](Val<Half> a, InOutView<Half, 2> x) {
                  const auto column = global_index() * 2;
                  x.store({block_index(1), column}, x.load<2>({block_index(1), column}) * a);
                }};
}

TEST(Source, IsShownForEveryNamedTarget) {
  for (const char* name : {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"}) {
    const Target target = named_target(name);
    EXPECT_THAT(make_scale().ir(target), HasSubstr("kernel scale("));
    EXPECT_THAT(make_scale().source(target),
                HasSubstr("__global__ void __launch_bounds__(256) heddle_scale("));
    EXPECT_THAT(make_scale().source(target, Language::ptx),
                HasSubstr(std::string(".target ") + name));
  }
  for (const char* name : {"gfx90a", "gfx942", "gfx1100"}) {
    EXPECT_THAT(make_scale().source(named_target(name)),
                HasSubstr("amdgpu_flat_work_group_size(256, 256)))\nvoid heddle_scale("));
  }
  for (const char* name : {"portable", "avx2", "avx512"})
    EXPECT_THAT(make_scale().source(named_target(name)), HasSubstr("void heddle_scale(const u64*"));
}

TEST(Source, OfWebGpuIsWgslWithNoExtension) {
  const std::string source = make_scale().source(named_target("wgsl"));
  EXPECT_THAT(source, HasSubstr("@compute @workgroup_size(256)"));
  for (const char* word : {"enable", "u64", "f64", "f16", "subgroup"})
    EXPECT_THAT(source, Not(HasSubstr(word)));
}

TEST(Source, FollowsTheTargetsFeatures) {
  EXPECT_THAT(make_scale().source(named_target("sm_80")), HasSubstr("fma.rn.f16x2"));
  EXPECT_THAT(make_scale().source(named_target("sm_75")), Not(HasSubstr("fma.rn.f16x2")));
  const Kernel clustered{"clustered", [] { cluster_barrier(); }};
  EXPECT_THAT(clustered.source(named_target("sm_90a")), HasSubstr("barrier.cluster"));
  EXPECT_THAT([&] { clustered.source(named_target("sm_80")); },
              fails_with<UnsupportedError>("needs clusters, which is absent on cuda (sm_80)"));
}

TEST(Source, FollowsTheClassesOfExampleArguments) {
  const View dense(Device("cpu").allocate<Half>(64), {8, 8});
  const Target target = named_target("sm_90a");
  EXPECT_EQ(make_scale().ir(target, 1, dense), make_scale().ir(target));
  EXPECT_NE(make_scale().source(target, Language::native, 1, dense.transpose(0, 1)),
            make_scale().source(target));
}

TEST(Source, OfWhatDoesNotExistIsAnError) {
  EXPECT_THAT([] { named_target("sm_20"); },
              fails_with<ValueError>("\"sm_20\" is not one of sm_75, "));
  EXPECT_THAT([] { make_scale().source(named_target("avx2"), Language::ptx); },
              fails_with<UnsupportedError>("PTX is for cuda targets, not cpu"));
}

TEST(Source, HoldsNoTextOfAMessage) {
  const Kernel kernel{"talk", [] { print("*/ \"#error\n{}", thread_index()); }};
  EXPECT_THAT(kernel.source(named_target("sm_80")), Not(HasSubstr("#error")));
  EXPECT_THAT(kernel.ir(named_target("sm_80")), HasSubstr(R"("*/ \"#error\n{}")"));
}

}  // namespace
}  // namespace heddle::kernel
