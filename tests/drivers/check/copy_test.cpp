// Asynchronous copies, tensor copies, and what the blocks of a cluster send one another.
#include "planted.h"

namespace heddle::kernel {
namespace {

using namespace test;
using testing::HasSubstr;

enum class Flaw : std::uint8_t {
  none,
  commit,
  wait,
  barrier,
  fence,
  store_wait,
  end_wait,
  alignment,
  bytes,
  corner,
};

class Copies : public OnHopper {
 protected:
  static std::string with(Flaw flaw, const std::function<void(Flaw)>& run) {
    return fault_of([&](bool planted) { run(planted ? flaw : Flaw::none); });
  }

  /// Each thread copies two vectors in two groups, and reads its neighbour's first.
  void stage(Flaw flaw) {
    const Kernel kernel{"stage", {.block = 2}, [&](In<float> x, Out<float> out) {
                          const Shared<float> staged(20);
                          const auto t = thread_index();
                          const auto from = t * 4 + (flaw == Flaw::alignment ? 2 : 0);
                          copy_async(staged, first(t * 4), x, from, 16);
                          if (flaw != Flaw::commit) copy_commit();
                          copy_async(staged, t * 4 + 8, x, t * 4, 16);
                          copy_commit();
                          copy_wait(flaw == Flaw::wait ? 2 : 1);
                          if (flaw != Flaw::barrier) barrier();
                          out[t] = staged[second(4 - t * 4)];
                        }};
    const auto out = zeros<float>(device(), 2);
    kernel.launch(stream(), {.blocks = 1}, source, out);
    EXPECT_THAT(out.download(), testing::ElementsAre(4, 0));
  }

  /// Loads a tile, doubles it, stores it and clears it.
  void twice(Flaw flaw) {
    const Kernel kernel{
        "twice", {.block = 32}, [&](TensorMap from, OutTensorMap to) {
          const SharedTile tile(from.layout());
          const MBarrier full;
          const auto t = thread_index();
          if_(t == 0, [&] {
            full.init(1);
            full.arrive_expecting(tile.layout().bytes() * (flaw == Flaw::bytes ? 2 : 1));
            from.load(tile, {0, flaw == Flaw::corner ? 1 : 0}, full, 0, load.here());
          });
          barrier();
          if (flaw != Flaw::wait) full.wait(wait(0));
          for (int row = 0; row < 8; ++row) tile.memory()[first(tile.index(row, t))] *= 2.0F;
          if (flaw != Flaw::fence) fence_async();
          if (flaw != Flaw::barrier) barrier();
          if_(t == 0, [&] {
            to.store(tile, {0, 0}, store.here());
            if (flaw != Flaw::commit) tensor_store_commit();
            if (flaw != Flaw::store_wait && flaw != Flaw::end_wait) tensor_store_wait();
          });
          barrier();
          if (flaw != Flaw::end_wait) tile.memory()[second(t)] = 0.0F;
        }};
    const TileLayout layout{DType::f32, 8, 32};
    const auto out = device().allocate<float>(256);
    kernel.launch(stream(), {.blocks = 1}, {View(source, {8, 32}), layout},
                  {View(out, {8, 32}), layout});
    EXPECT_EQ(out.download(), tabulate<float>(256, [](int i) { return 2 * i; }));
  }

  /// Block 0 sends a value to block 1.
  void send(Flaw flaw) {
    const Kernel kernel{"send", {.block = 1, .cluster = 2}, [&](Out<float> out) {
                          const Shared<float> inbox(1);
                          const MBarrier arrived;
                          arrived.init(1, load.here());
                          arrived.arrive_expecting(4);
                          if (flaw != Flaw::barrier) cluster_barrier();
                          if_(cluster_rank() == 0, [&] { arrived.send(first(1), inbox, 0, 5.0F); });
                          if (flaw == Flaw::wait || flaw == Flaw::end_wait) {
                            cluster_barrier();
                          } else {
                            if_(cluster_rank() == 1, [&] { arrived.wait(0); });
                          }
                          if (flaw != Flaw::end_wait)
                            if_(cluster_rank() == 1, [&] { out[0] = inbox[second(0)]; });
                        }};
    kernel.launch(stream(), {.blocks = 2}, zeros<float>(device(), 1));
  }

  Buffer<float> source = device().upload(counting<float>(256));
  Site load;
  Site wait;
  Site store;
};

TEST_F(Copies, AnAsyncOneNeedsItsCommitItsWaitAndABarrier) {
  for (const Flaw flaw : {Flaw::commit, Flaw::wait, Flaw::barrier}) {
    const std::string fault = with(flaw, [&](Flaw f) { stage(f); });
    EXPECT_THAT(fault, is_fault("stage", second.thread(0),
                                "reads element 4 of a shared array (address 0x10) before the wait "
                                "for the copy_async at {}",
                                first.thread(1)));
  }
}

TEST_F(Copies, AnAsyncOneMustBeAligned) {
  const std::string fault = with(Flaw::alignment, [&](Flaw f) { stage(f); });
  EXPECT_THAT(
      fault,
      is_fault(
          "stage", first.thread(0),
          "reads, by copy_async, {}, which is misaligned: the address must be a multiple of 16",
          element(2, 0, source)));
}

TEST_F(Copies, ATensorLoadNeedsItsWaitAndTheRightCountOfBytes) {
  std::string fault = with(Flaw::wait, [&](Flaw f) { twice(f); });
  EXPECT_THAT(fault, is_fault("twice", first.thread(0),
                              "reads element 0 of a shared array (address 0x0) before the wait for "
                              "the tensor_load at {}",
                              load.thread(0)));
  fault = with(Flaw::bytes, [&](Flaw f) { twice(f); });
  EXPECT_THAT(fault, is_fault("twice", wait.thread(0), "is in a deadlock"));
  EXPECT_THAT(fault, HasSubstr("lacks 0 of 1 arrivals and 1024 bytes"));
}

TEST_F(Copies, ATensorLoadMustStartAligned) {
  const std::string fault = with(Flaw::corner, [&](Flaw f) { twice(f); });
  EXPECT_THAT(fault,
              is_fault("twice", load.thread(0), "copies a box from column 1, which is misaligned"));
}

TEST_F(Copies, ATensorStoreNeedsAFenceAndABarrierAfterTheWrites) {
  std::string fault = with(Flaw::fence, [&](Flaw f) { twice(f); });
  EXPECT_THAT(fault, is_fault("twice", store.thread(0),
                              "reads, by tensor_store, element 0 of a shared array (address 0x0) "
                              "with no fence_async after the write at {}",
                              first.thread(0)));
  fault = with(Flaw::barrier, [&](Flaw f) { twice(f); });
  EXPECT_THAT(fault, is_fault("twice", store.thread(0),
                              "reads, by tensor_store, element 1 of a shared array (address 0x4) "
                              "in a data race with the write at {}",
                              first.thread(1)));
}

TEST_F(Copies, WhatATensorStoreReadsMustLastUntilItsWait) {
  for (const Flaw flaw : {Flaw::commit, Flaw::store_wait}) {
    const std::string fault = with(flaw, [&](Flaw f) { twice(f); });
    EXPECT_THAT(fault, is_fault("twice", second.thread(0),
                                "writes element 0 of a shared array (address 0x0) before the wait "
                                "for the tensor_store at {}",
                                store.thread(0)));
  }
  const std::string fault = with(Flaw::end_wait, [&](Flaw f) { twice(f); });
  EXPECT_THAT(fault, is_fault("twice", store.thread(0),
                              "runs tensor_store, which may still be using the shared memory of "
                              "block (0, 0, 0) when it ends"));
}

TEST_F(Copies, ASentValueNeedsItsReceiverToBeReadyAndToWait) {
  std::string fault = with(Flaw::barrier, [&](Flaw f) { send(f); });
  EXPECT_THAT(fault, is_fault("send", first.thread(0), "uses, by cluster_send, "));
  EXPECT_THAT(fault, HasSubstr("in a data race with the mbarrier_init at " + load.thread(0, 1)));
  fault = with(Flaw::wait, [&](Flaw f) { send(f); });
  EXPECT_THAT(fault, is_fault("send", second.thread(0, 1),
                              "reads element 0 of a shared array (address 0x0) before the wait for "
                              "the cluster_send at {}",
                              first.thread(0)));
  fault = with(Flaw::end_wait, [&](Flaw f) { send(f); });
  EXPECT_THAT(fault, is_fault("send", first.thread(0),
                              "runs cluster_send, which may still be using the shared memory of "
                              "block (1, 0, 0) when it ends"));
}

TEST_F(Copies, RowsOfMatricesMustBeAligned) {
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"rows", {.block = 32}, [&](Out<Half> out) {
                          const Shared<Half> rows(128);
                          const auto t = thread_index();
                          rows.store(t * 4, constant({DType::f16, 4}, 1));
                          subgroup_barrier();
                          const auto row = t % 8 * (planted ? 12 : 16);
                          out.store(t * 2, load_matrices(rows, first(row), 1));
                        }};
    kernel.launch(stream(), {.blocks = 1}, device().allocate<Half>(64));
  });
  EXPECT_THAT(fault, is_fault("rows", first.thread(1),
                              "reads, by load_matrix, element 12 of a shared array (address 0x18), "
                              "which is misaligned"));
}

}  // namespace
}  // namespace heddle::kernel
