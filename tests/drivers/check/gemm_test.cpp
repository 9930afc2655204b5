// The library's own kernels, with each of their synchronisations deleted in turn.
#include <heddle/libs.h>

#include <map>

#include "drivers/check/driver.h"
#include "libs/blas/swiglu_backward.h"
#include "planted.h"
#include "support/tampering.h"

namespace heddle::test {
namespace {

using ir::Op;
using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::StartsWith;

bool synchronises(Op op) {
  constexpr std::array kAll{Op::barrier,
                            Op::named_barrier,
                            Op::subgroup_barrier,
                            Op::cluster_barrier,
                            Op::mbarrier_init,
                            Op::mbarrier_arrive,
                            Op::mbarrier_expect,
                            Op::mbarrier_wait,
                            Op::fence_async,
                            Op::wgmma_fence,
                            Op::wgmma_commit,
                            Op::wgmma_wait,
                            Op::tensor_store_commit,
                            Op::tensor_store_wait,
                            Op::copy_commit,
                            Op::copy_wait};
  return std::ranges::count(kAll, op) > 0;
}

/// Deletes the synchronisation of that number, and gives it.
std::optional<ir::Node> take(ir::Region& region, int& number) {
  for (auto node = region.nodes.begin(); node != region.nodes.end(); ++node) {
    if (synchronises(node->op) && number-- == 0) {
      ir::Node taken = *node;
      region.nodes.erase(node);
      return taken;
    }
    for (ir::Region& inner : node->regions) {
      if (auto taken = take(inner, number)) return taken;
    }
  }
  return std::nullopt;
}

/// For each synchronisation in the first `name` that `work` launches, named as in "barrier 0": the
/// fault that comes of deleting it, or nothing.
std::map<std::string, std::string> delete_each(const Device& device, std::string_view name,
                                               void (*work)(const Device&)) {
  work(device);
  std::map<std::string, std::string> faults;
  std::map<Op, int> seen;
  for (int number = 0;; ++number) {
    std::optional<ir::Node> taken;
    int left = number;
    bool met = false;
    const Device tampered = tampering_device(device, [&](ir::Kernel& kernel) {
      if (kernel.name == name && !std::exchange(met, true)) taken = take(kernel.body, left);
    });
    std::string fault;
    try {
      work(tampered);
    } catch (const KernelError& error) {
      fault = error.what();
    }
    if (!taken) return faults;
    faults[fmt::format("{} {}", ir::info(taken->op).name, seen[taken->op]++)] = fault;
  }
}

std::vector<std::string> unnoticed(const std::map<std::string, std::string>& faults) {
  std::vector<std::string> names;
  for (const auto& [name, fault] : faults) {
    if (fault.empty()) names.push_back(name);
  }
  return names;
}

View zeroed(const Device& device, DType dtype, const Shape& shape) {
  View view(device.stream().allocate(dtype, element_count(shape)), shape);
  device.stream().zero(view.buffer());
  return view;
}

template <int M, int N, int K, Schedule kSchedule = Schedule::automatic>
void multiply(const Device& device) {
  blas::gemm(device.stream(), zeroed(device, DType::bf16, {M, N}),
             zeroed(device, DType::bf16, {M, K}),
             zeroed(device, DType::bf16, {N, K}).transpose(0, 1), {},
             {.schedule = kSchedule, .splits = 1});
}

template <Schedule kSchedule, bool kBackward = false>
void attend(const Device& device) {
  const auto matrix = [&] { return zeroed(device, DType::bf16, {1, 2, 400, 64}); };
  const View x = matrix();
  const View log_totals = zeroed(device, DType::f32, {1, 2, 400, 2});
  if (!kBackward)
    return dnn::attention(device.stream(), matrix(), log_totals, {x, x, x},
                          {.causal = true, .schedule = kSchedule});
  dnn::attention_backward(device.stream(), {{}, matrix(), matrix()}, x, x, log_totals, {x, x, x},
                          {.causal = true, .schedule = kSchedule});
}

/// With two processors, even a small product makes each block take several tiles.
Device small_hopper() {
  Target target = Device("check").target();
  target.processors = 2;
  return runtime::open_device("small", drivers::check_driver(target), "");
}

// It follows the set-up of the mbarriers, as CUDA's guide has it, but `mbarrier_init` has a fence
// of its own.
constexpr const char* kSetUpFence = "fence_async 0";

TEST(HopperGemm, NeedsEachSynchronisationInACluster) {
  const auto faults = delete_each(small_hopper(), "gemm_hopper", multiply<256, 512, 192>);
  EXPECT_THAT(faults.at("cluster_barrier 0"),
              AllOf(StartsWith("kernel gemm_hopper: "), HasSubstr("pipeline.h:"),
                    HasSubstr("thread (256, 0, 0) of block (0, 0, 0)"),
                    HasSubstr("in a data race with the mbarrier_init at ")));
  EXPECT_THAT(
      faults.at("subgroup_barrier 1"),
      ContainsRegex("gemm_hopper.cpp:[0-9]+: .* reads, by tensor_store, .*address 0x.* in a data "
                    "race with the store_matrix at .*staging.cpp:[0-9]+: thread"));
  EXPECT_THAT(faults.at("mbarrier_wait 5"), HasSubstr("before the wait for the tensor_load at "));
  EXPECT_THAT(faults.at("wgmma_wait 0"), HasSubstr("before the wait for the wgmma at "));
  // The producer ends with a wait for each of four stages. They are released in order, so the last
  // wait would do.
  EXPECT_THAT(unnoticed(faults),
              ElementsAre(kSetUpFence, "mbarrier_wait 1", "mbarrier_wait 2", "mbarrier_wait 3"));
}

TEST(HopperGemm, NeedsEachSynchronisationAlone) {
  const auto faults = delete_each(small_hopper(), "gemm_hopper", multiply<300, 56, 456>);
  EXPECT_THAT(faults.at("barrier 0"),
              AllOf(StartsWith("kernel gemm_hopper: "), HasSubstr("in a data race with")));
  EXPECT_THAT(unnoticed(faults), ElementsAre(kSetUpFence));
}

TEST(PlainGemm, NeedsBothBarriers) {
  const auto faults = delete_each(Device("check:1"), "gemm_plain", multiply<5, 5, 20>);
  EXPECT_THAT(faults, ElementsAre(Pair("barrier 0", HasSubstr("in a data race with the write")),
                                  Pair("barrier 1", HasSubstr("in a data race with the read"))));
}

TEST(GeneralGemm, NeedsEachSynchronisation) {
  const auto faults =
      delete_each(small_hopper(), "gemm_general", multiply<16, 64, 520, Schedule::general>);
  // The last wait is for copies of zeros, which nothing reads.
  EXPECT_THAT(unnoticed(faults), ElementsAre("copy_wait 2"));
}

TEST(HopperAttention, NeedsEachSynchronisation) {
  // Each ring is set up with a fence and a barrier, and the last barrier would do for all.
  EXPECT_THAT(unnoticed(delete_each(small_hopper(), "attention_hopper", attend<Schedule::hopper>)),
              ElementsAre("barrier 0", "barrier 1", "barrier 2", kSetUpFence, "fence_async 1",
                          "fence_async 2", "fence_async 3"));
  // One wait is there only for ptxas. A later commit covers another.
  EXPECT_THAT(unnoticed(delete_each(small_hopper(), "attention_hopper_backward",
                                    attend<Schedule::hopper, true>)),
              ElementsAre("barrier 0", "barrier 1", kSetUpFence, "fence_async 1", "fence_async 2",
                          "mbarrier_wait 5", "wgmma_commit 2"));
}

TEST(SwigluBackward, NeedsEachSynchronisation) {
  const auto faults = delete_each(small_hopper(), "swiglu_backward", [](const Device& device) {
    const auto half = [&](const Shape& shape) { return zeroed(device, DType::bf16, shape); };
    blas::swiglu_backward(
        device.stream(), {half({600, 256}), half({600, 64}), half({256, 64}), half({32, 128})},
        {half({600, 256}), half({600, 128}), half({256, 64}), half({600, 64}), half({600, 32})});
  });
  // Each of the four accumulators of a tile has a fence and a wait, which can cover one another.
  EXPECT_THAT(unnoticed(faults), ElementsAre(kSetUpFence, "wgmma_fence 4", "wgmma_wait 0"));
}

TEST(GeneralAttention, NeedsEachSynchronisation) {
  EXPECT_THAT(
      unnoticed(delete_each(small_hopper(), "attention_general", attend<Schedule::general>)),
      ElementsAre("copy_wait 1"));
}

TEST(PagedAttention, NeedsEachSynchronisation) {
  const auto faults = delete_each(Device("check"), "paged_plain", [](const Device& device) {
    const View one = zeroed(device, DType::i32, {1});
    dnn::paged_attention(
        device.stream(), zeroed(device, DType::bf16, {1, 1, 64}),
        zeroed(device, DType::bf16, {1, 1, 64}),
        {zeroed(device, DType::bf16, {1, 2, 16, 64}), zeroed(device, DType::i32, {1, 1}), one, one},
        {.schedule = Schedule::plain});
  });
  EXPECT_EQ(faults.size(), 5);
  EXPECT_THAT(unnoticed(faults), testing::IsEmpty());
}

}  // namespace
}  // namespace heddle::test
