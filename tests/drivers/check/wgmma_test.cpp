#include "planted.h"

namespace heddle::kernel {
namespace {

using namespace test;

enum class WgmmaFlaw : std::uint8_t {
  none,
  fence_async,
  barrier,
  fence,
  late_write,
  commit,
  wait,
  overwrite,
  end_wait,
  one_subgroup,
};

class Wgmma : public OnHopper {
 protected:
  std::string with(WgmmaFlaw flaw) {
    return fault_of([&](bool planted) { square(planted ? flaw : WgmmaFlaw::none); });
  }

  /// Multiplies a tile of ones by its own transpose, and clears it.
  void square(WgmmaFlaw flaw) {
    const Kernel kernel{"square", {.block = 128}, [&](Out<float> out) {
                          const SharedTile tile({DType::f16, 64, 16, 32});
                          const auto t = thread_index();
                          const auto clear = [&] {
                            tile.memory().store(cleared(t * 8), constant({DType::f16, 8}, 0));
                          };
                          tile.memory().store(written(t * 8), constant({DType::f16, 8}, 1));
                          if (flaw != WgmmaFlaw::fence_async) fence_async();
                          if (flaw != WgmmaFlaw::barrier) barrier();
                          const Accumulator sums(64);
                          if (flaw != WgmmaFlaw::fence) sums.fence();
                          if (flaw == WgmmaFlaw::late_write) sums.set(0, 1.0F);
                          if_(t < (flaw == WgmmaFlaw::one_subgroup ? 32 : 128),
                              [&] { sums.wgmma(tile, tile, started(true)); });
                          if (flaw != WgmmaFlaw::commit) Accumulator::commit();
                          if (flaw == WgmmaFlaw::end_wait || flaw == WgmmaFlaw::one_subgroup)
                            return;
                          if (flaw == WgmmaFlaw::overwrite) clear();
                          sums.wait(flaw == WgmmaFlaw::wait ? 1 : 0);
                          out[t] = Val<float>(sums.get(5, read.here()));
                          clear();
                        }};
    const auto out = device().allocate<float>(128);
    kernel.launch(stream(), {.blocks = 1}, out);
    EXPECT_THAT(out.download(), testing::Each(16));
  }

  Site written;
  Site started;
  Site read;
  Site cleared;
};

TEST_F(Wgmma, ItsResultNeedsItsCommitAndItsWait) {
  for (const WgmmaFlaw flaw : {WgmmaFlaw::commit, WgmmaFlaw::wait}) {
    const std::string fault = with(flaw);
    EXPECT_THAT(fault,
                is_fault("square", read.thread(0),
                         "reads register 5 of an accumulator before the wait for the wgmma at {}",
                         started.thread(0)));
  }
}

TEST_F(Wgmma, ItsAccumulatorNeedsAFenceAfterAnyOtherUse) {
  for (const WgmmaFlaw flaw : {WgmmaFlaw::fence, WgmmaFlaw::late_write}) {
    const std::string fault = with(flaw);
    EXPECT_THAT(fault, is_fault("square", started.thread(0), "starts a wgmma with no fence"));
  }
}

TEST_F(Wgmma, ItsTilesNeedAFenceAndABarrierAfterTheirWrites) {
  std::string fault = with(WgmmaFlaw::fence_async);
  EXPECT_THAT(fault, is_fault("square", started.thread(0),
                              "reads, by wgmma, element 0 of a shared array (address 0x0) with no "
                              "fence_async after the write at {}",
                              written.thread(0)));
  fault = with(WgmmaFlaw::barrier);
  EXPECT_THAT(fault, is_fault("square", started.thread(1),
                              "reads, by wgmma, element 0 of a shared array (address 0x0) in a "
                              "data race with the write at {}",
                              written.thread(0)));
}

TEST_F(Wgmma, ItsTilesMustLastUntilItsWait) {
  std::string fault = with(WgmmaFlaw::overwrite);
  EXPECT_THAT(
      fault,
      is_fault(
          "square", cleared.thread(0),
          "writes element 0 of a shared array (address 0x0) before the wait for the wgmma at {}",
          started.thread(0)));
  fault = with(WgmmaFlaw::end_wait);
  EXPECT_THAT(fault, is_fault("square", started.thread(0), "runs wgmma, which may still be using"));
}

TEST_F(Wgmma, TakesTheWholeWarpgroup) {
  const std::string fault = with(WgmmaFlaw::one_subgroup);
  EXPECT_THAT(fault, is_fault("square", started.thread(0),
                              "is at a wgmma that not all threads reach: thread (32,"));
}

using Warpgroups = OnHopper;

void run_block(const Stream& stream, int threads, const std::function<void()>& body) {
  const Kernel kernel{"group", {.block = threads, .resident_blocks = 1}, [&] { body(); }};
  kernel.launch(stream, {.blocks = 1});
}

TEST_F(Warpgroups, RunEachOfTheirOperationsInEverySubgroup) {
  const std::vector<std::pair<std::string, std::function<void(Location)>>> operations{
      {"wgmma_fence", [](Location at) { Accumulator(8).fence(at); }},
      {"wgmma_commit", [](Location at) { Accumulator::commit(at); }},
      {"wgmma_wait", [](Location at) { Accumulator(8).wait(0, at); }},
      {"register_budget", [](Location at) { shrink_registers(40, at); }}};
  for (const auto& operation : operations) {
    for (const int absent : {0, 3}) {
      const std::string fault = fault_of([&](bool planted) {
        run_block(stream(), 256, [&] {
          if_(planted ? subgroup_index() != absent : subgroup_index() < 4,
              [&] { operation.second(first.here()); });
        });
      });
      EXPECT_THAT(fault, is_fault("group", first.thread(absent == 0 ? 32 : 0),
                                  "is at a {} that not all threads reach: thread ({}, 0, 0) of "
                                  "block (0, 0, 0) has ended",
                                  operation.first, 32 * absent));
    }
  }
}

TEST_F(Warpgroups, RunAnOperationOnOneTripOfALoop) {
  const std::string fault = fault_of([&](bool planted) {
    run_block(stream(), 256, [&] {
      for (auto trip : range(8)) {
        if_(trip == subgroup_index() / (planted ? 2 : 4),
            [&] { Accumulator::commit(first.here()); });
      }
    });
  });
  EXPECT_THAT(fault, is_fault("group", first.thread(0),
                              "is at a wgmma_commit that not all threads reach: thread (64, 0, 0) "
                              "of block (0, 0, 0) comes to it on another trip"));
}

TEST_F(Warpgroups, NeedNotComeToAnOperationTogether) {
  EXPECT_NO_THROW(run_block(stream(), 128, [] {
    if_(subgroup_index() == 0, [] { named_barrier(1, 64); });
    Accumulator::commit();
    if_(subgroup_index() == 1, [] { named_barrier_arrive(1, 64); });
  }));
}

TEST_F(Warpgroups, GrowTheirRegistersUpwardsAndShrinkThemDownwards) {
  const auto with_swapped = [&](bool giver) {
    return fault_of([&](bool planted) {
      run_block(stream(), 384, [&] {
        if_(
            subgroup_index() < 4,
            [&] { (planted && giver ? grow_registers : shrink_registers)(40, first.here()); },
            [&] { (planted && !giver ? shrink_registers : grow_registers)(232, second.here()); });
      });
    });
  };
  std::string fault = with_swapped(true);
  EXPECT_THAT(fault, is_fault("group", first.thread(0),
                              "grows its registers from 168 to 40; call shrink_registers"));
  fault = with_swapped(false);
  EXPECT_THAT(fault, is_fault("group", second.thread(128),
                              "shrinks its registers from 168 to 232; call grow_registers"));
}

}  // namespace
}  // namespace heddle::kernel
