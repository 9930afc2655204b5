// Data races, and the correct ways of sharing memory that must not be taken for them.
#include "planted.h"

namespace heddle::kernel {
namespace {

using namespace test;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr Ordering kAcquire{MemoryOrder::acquire};
constexpr Ordering kRelease{MemoryOrder::release};

class Races : public OnCheck {
 protected:
  /// Thread `writer` writes a shared cell and thread `reader` reads it, with `between` in between.
  void pass(int writer, int reader, const std::function<void()>& between) {
    const Kernel kernel{"pass", {.block = 2 * width()}, [&](Out<int> out) {
                          const Shared<int> cells(4);
                          if_(thread_index() == writer, [&] { cells[first(3)] = 7; });
                          between();
                          if_(thread_index() == reader, [&] { out[0] = cells[second(3)]; });
                        }};
    const auto out = zeros<int>(device(), 1);
    kernel.launch(stream(), {.blocks = 1}, out);
    EXPECT_THAT(out.download(), ElementsAre(7));
  }

  /// Block 1 writes a value and raises a flag, for which block 0 waits before it reads the value.
  void signal(const std::function<void(InOut<int>)>& raise,
              const std::function<void(InOut<int>)>& wait) {
    const Kernel kernel{"signal", {.block = 1}, [&](InOut<int> data, InOut<int> flag) {
                          if_(
                              block_index() == 1,
                              [&] {
                                data[first(0)] = 7;
                                raise(flag);
                              },
                              [&] {
                                wait(flag);
                                data[1] = data[second(0)];
                              });
                        }};
    stream().zero(data);
    kernel.launch(stream(), {.blocks = 2}, data, zeros<int>(device(), 1));
    EXPECT_THAT(data.download(), Each(7));
  }
  auto is_unordered_signal() const {
    return is_fault("signal", second.thread(0),
                    "reads {} in a data race with the write at {}; only a release and an acquire",
                    element(0, 0, data), first.thread(0, 1));
  }
  static void spin(const InOut<int>& flag, Ordering ordering) {
    while_([&] { return flag.atomic_load(0, ordering) == 0; }, [] {});
  }

  Buffer<int> data = zeros<int>(device(), 2);
};

TEST_P(Races, WithinASubgroupNeedItsBarrierAndAShuffleIsNone) {
  const std::string fault = fault_of([&](bool planted) {
    pass(1, 2, [&] {
      if_(shuffle(thread_index(), 0) < 0, [] { fence(); });
      if (!planted) subgroup_barrier();
    });
  });
  EXPECT_EQ(
      fault,
      fmt::format("kernel pass: {} reads element 3 of a shared array (address 0xc) in a data race "
                  "with the write at {}; put a subgroup_barrier or a barrier between them",
                  second.thread(2), first.thread(1)));
}

TEST_P(Races, BetweenSubgroupsAreFoundWhicheverRunsFirst) {
  const auto between = [](bool planted) {
    return [=] { planted ? subgroup_barrier() : barrier(); };
  };
  std::string fault = fault_of([&](bool planted) { pass(0, width(), between(planted)); });
  EXPECT_THAT(fault, is_fault("pass", second.thread(width()),
                              "reads element 3 of a shared array (address 0xc) in a data race with "
                              "the write at {}; put a barrier",
                              first.thread(0)));
  fault = fault_of([&](bool planted) { pass(width(), 0, between(planted)); });
  EXPECT_THAT(fault, is_fault("pass", first.thread(width()),
                              "writes element 3 of a shared array (address 0xc) in a data race "
                              "with the read at {}; put a barrier",
                              second.thread(0)));
}

TEST_P(Races, AnOverwriteMustFollowEveryReaderAndNotOnlyTheLast) {
  const int last = 3 * width() - 1;
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"reuse", {.block = last + 1}, [&](InOut<int> x, Out<int> out) {
                          out[thread_index()] = x[first(0)];
                          planted ? subgroup_barrier() : barrier();
                          if_(thread_index() == last, [&] { x[second(0)] = 1; });
                        }};
    kernel.launch(stream(), {.blocks = 1}, data, zeros<int>(device(), last + 1));
  });
  EXPECT_THAT(fault,
              is_fault("reuse", second.thread(last), "writes {} in a data race with the read at {}",
                       element(0, 0, data), first.thread(width())));
}

TEST_P(Races, BetweenBlocksAreNotEndedByBarriers) {
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"total", {.block = 1}, [&](InOut<int> total) {
                          barrier();
                          if (planted) {
                            total[first(1)] = 1;
                          } else {
                            total.atomic_add(1, 1);
                          }
                          barrier();
                        }};
    kernel.launch(stream(), {.blocks = 3}, data);
  });
  EXPECT_THAT(fault,
              is_fault("total", first.thread(0, 1), "writes {} in a data race with the write at {}",
                       element(1, 0, data), first.thread(0, 0)));
}

TEST_P(Races, ThroughOverlappingArgumentsAreFoundByTheByte) {
  const auto words = zeros<std::uint32_t>(device(), 9);
  const Buffer<std::uint8_t> bytes(words.reinterpret(DType::u8));
  const Kernel kernel{"narrow", {.block = 8}, [&](In<std::uint32_t> from, Out<std::uint8_t> to) {
                        const auto value = from[first(thread_index())];
                        to[second(thread_index() * 4)] = cast<std::uint8_t>(value + 1);
                      }};
  const std::string fault = fault_of([&](bool planted) {
    kernel.launch(stream(), {.blocks = 1}, words, bytes.slice(planted ? 4 : 3, 32));
  });
  EXPECT_THAT(fault,
              is_fault("narrow", second.thread(0), "writes {} in a data race with the read at {}",
                       element(0, 1, bytes.slice(4, 32)), first.thread(1)));
}

TEST_P(Races, AnAtomicRacesWithAPlainAccess) {
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"mixed", {.block = 2}, [&](InOut<int> x) {
                          if_(thread_index() == 0, [&] { x.atomic_add(first(0), 1); });
                          if_(thread_index() == 1,
                              [&] { x[1] = planted ? Val<int>(x[second(0)]) : x.atomic_load(0); });
                        }};
    kernel.launch(stream(), {.blocks = 1}, data);
  });
  EXPECT_THAT(fault,
              is_fault("mixed", second.thread(1), "reads {} in a data race with the atomic at {}",
                       element(0, 0, data), first.thread(0)));
}

TEST_P(Races, AtomicsOfBlockScopeRaceBetweenBlocks) {
  const Kernel kernel{"scoped", {.block = 2 * width()}, [&](InOut<int> x) {
                        x.atomic_add(first(0), 1, {.scope = Scope::block});
                      }};
  const std::string fault =
      fault_of([&](bool planted) { kernel.launch(stream(), {.blocks = planted ? 2 : 1}, data); });
  EXPECT_THAT(fault, is_fault("scoped", first.thread(0, 1),
                              "atomically updates {} in a data race with the atomic at {}; give "
                              "both atomics device scope",
                              element(0, 0, data), first.thread(width())));
}

TEST_P(Races, AFlagNeedsBothItsReleaseAndItsAcquire) {
  for (const bool at_writer : {false, true}) {
    const std::string fault = fault_of([&](bool planted) {
      signal(
          [&](auto flag) {
            flag.atomic_exchange(0, 1, planted && at_writer ? Ordering{} : kRelease);
          },
          [&](auto flag) { spin(flag, planted && !at_writer ? Ordering{} : kAcquire); });
    });
    EXPECT_THAT(fault, is_unordered_signal());
  }
}

TEST_P(Races, FencesOrderRelaxedAtomicsWithinTheirScope) {
  for (const bool at_writer : {false, true}) {
    const std::string fault = fault_of([&](bool planted) {
      signal(
          [&](auto flag) {
            fence(planted && at_writer ? Scope::block : Scope::device);
            flag.atomic_exchange(0, 1);
          },
          [&](auto flag) {
            spin(flag, {});
            fence(planted && !at_writer ? Scope::block : Scope::system);
          });
    });
    EXPECT_THAT(fault, is_unordered_signal());
  }
}

TEST_P(Races, AFenceCountsOnlyBetweenTheBarrierAndTheAtomic) {
  for (const bool at_writer : {false, true}) {
    const std::string fault = fault_of([&](bool planted) {
      const Kernel kernel{"last", {.block = 2}, [&](InOut<int> parts, InOut<int> done) {
                            const Shared<int> ticket(1);
                            parts[global_index()] = 1;
                            fence();
                            barrier();
                            if_(thread_index() == 0, [&] {
                              if (!planted || !at_writer) fence();
                              ticket[0] = done.atomic_add(0, 1);
                              if (!planted || at_writer) fence();
                            });
                            barrier();
                            if_((ticket[0] == 1) & (thread_index() == 1),
                                [&] { done[1] = parts[first(1)]; });
                          }};
      stream().zero(data);
      kernel.launch(stream(), {.blocks = 2}, device().allocate<int>(4), data);
    });
    EXPECT_THAT(fault, is_fault("last", first.thread(1, 1), "reads element 1 of argument 0"));
    EXPECT_THAT(fault, HasSubstr("a fence counts only in the thread of the atomic"));
  }
}

TEST_P(Races, TheLastBlockMayAddUpWhatTheOthersWrote) {
  constexpr int kBlocks = 500;
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{
        "last", {.block = 70}, [&](InOut<int> parts, InOut<int> done) {
          const Shared<int> ticket(1);
          const Ordering order{planted ? MemoryOrder::release : MemoryOrder::acquire_release};
          if_(thread_index() == 69, [&] { parts[first(block_index())] = block_index(); });
          barrier();
          if_(thread_index() == 0, [&] { ticket[0] = done.atomic_add(0, 1, order); });
          barrier();
          if_(ticket[0] == kBlocks - 1, [&] {
            for (auto i : range(thread_index(), kBlocks, 70)) done.atomic_add(1, parts[second(i)]);
          });
        }};
    stream().zero(data);
    kernel.launch(stream(), {.blocks = kBlocks}, device().allocate<int>(kBlocks), data);
  });
  EXPECT_THAT(fault,
              is_fault("last", second.thread(0, kBlocks - 1), "reads element 0 of argument 0"));
  EXPECT_THAT(fault, HasSubstr("in a data race with the write at " + first.thread(69, 0)));
  EXPECT_THAT(data.download(), ElementsAre(kBlocks, kBlocks * (kBlocks - 1) / 2));
}

TEST_P(Races, AScanMayLookBackAtMoreBlocksThanFitAtOnce) {
  constexpr int kBlocks = 2000;
  const Kernel scan{"scan", {.block = 1}, [](InOut<int> sums, InOut<int> ready) {
                      const auto i = block_index();
                      Var<int> before = 0;
                      if_(i > 0, [&] {
                        while_([&] { return ready.atomic_load(i - 1, kAcquire) == 0; }, [] {});
                        before = sums[i - 1] + sums[0];
                      });
                      sums[i] = before + cast<int>(i == 0);
                      ready.atomic_exchange(i, 1, kRelease);
                    }};
  const auto sums = device().allocate<int>(kBlocks);
  scan.launch(stream(), {.blocks = kBlocks}, sums, zeros<int>(device(), kBlocks));
  EXPECT_EQ(sums.download(), tabulate<int>(kBlocks, [](int i) { return i + 1; }));
}

TEST_P(Races, ThreadsOfOneSubgroupMayTakeALockInTurn) {
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"lock", {.block = 80}, [&](InOut<int> x) {
                          while_([&] { return x.atomic_compare_exchange(0, 0, 1, kAcquire) != 0; },
                                 [] {});
                          x[first(1)] += 1;
                          x.atomic_exchange(0, 0, planted ? Ordering{} : kRelease);
                          barrier();
                        }};
    stream().zero(data);
    kernel.launch(stream(), {.blocks = 3}, data);
  });
  EXPECT_THAT(
      fault, is_fault("lock", first.thread(width()), "reads {} in a data race with the write at {}",
                      element(1, 0, data), first.thread(0)));
  EXPECT_THAT(data.download(), ElementsAre(0, 240));
}

HEDDLE_ON_CHECK(Races);

using NamedBarriers = OnHopper;

TEST_F(NamedBarriers, OrderOnlyThoseThatTakePart) {
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"named", {.block = 96}, [&](InOut<int> x) {
                          if_(thread_index() == 0, [&] { x[first(0)] = 1; });
                          if_(subgroup_index() == 0, [] { named_barrier_arrive(1, 64); });
                          if_(subgroup_index() == 1, [] { named_barrier(1, 64); });
                          if_(thread_index() == (planted ? 64 : 32), [&] { x[1] = x[second(0)]; });
                        }};
    kernel.launch(stream(), {.blocks = 1}, zeros<int>(device(), 2));
  });
  EXPECT_THAT(fault, is_fault("named", second.thread(64), "reads element 0"));
  EXPECT_THAT(fault, HasSubstr("in a data race with the write at " + first.thread(0)));
}

TEST_F(NamedBarriers, MustCountAllThatMayArriveTogether) {
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"named", {.block = 128}, [&](Out<int> x) {
                          const Shared<int> passed(128);
                          const auto t = thread_index();
                          passed[t] = t;
                          named_barrier(first(planted ? Val<int>(1) : 1 + t / 64), 64);
                          x[t] = passed[t ^ 32];
                        }};
    kernel.launch(stream(), {.blocks = 1}, zeros<int>(device(), 128));
  });
  EXPECT_THAT(fault, is_fault("named", first.thread(64),
                              "arrives at named barrier 1 with no wait for the phase before, so it "
                              "may take the place of {}",
                              first.thread(0)));
}

TEST_F(NamedBarriers, NeedAProducerToWaitForItsConsumerWhicheverRunsFirst) {
  for (const int producer : {0, 1}) {
    const std::string fault = fault_of([&](bool planted) {
      const Kernel kernel{"named", {.block = 64}, [&](Out<int> x) {
                            const Shared<int> passed(96);
                            for (auto i : range(lane_index(), 96, 32)) {
                              const auto produce = [&] {
                                passed[i] = i;
                                named_barrier_arrive(first(1), 64);
                                if (!planted) named_barrier(2, 64);
                              };
                              if_(subgroup_index() == producer, produce, [&] {
                                named_barrier(1, 64);
                                x[i] = passed[i];
                                if (!planted) named_barrier_arrive(2, 64);
                              });
                            }
                          }};
      kernel.launch(stream(), {.blocks = 1}, zeros<int>(device(), 96));
    });
    EXPECT_THAT(fault,
                is_fault("named", first.thread(32 * producer), "arrives at named barrier 1 {}",
                         producer == 0 ? "twice in one phase" : "with no wait for the phase"));
  }
}

TEST_F(NamedBarriers, PassToOtherSubgroupsOnceOneThreadOfEachHasWaited) {
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"named", {.block = 128}, [&](InOut<int>) {
                          const MBarrier free;
                          const auto t = thread_index();
                          if_(t == 0, [&] { free.init(1); });
                          barrier();
                          if (!planted) if_((t >= 64) & (lane_index() == 7), [&] { free.wait(0); });
                          named_barrier(first(1), 64);
                          if_(t == 5, [&] { free.arrive(); });
                        }};
    kernel.launch(stream(), {.blocks = 1}, zeros<int>(device(), 1));
  });
  EXPECT_THAT(fault, HasSubstr("arrives at named barrier 1 with no wait for the phase before"));
}

using Clusters = OnHopper;

TEST_F(Clusters, AreOrderedByTheirBarrier) {
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"swap", {.block = 1, .cluster = 2}, [&](InOut<int> x) {
                          x[first(block_index())] = 1;
                          planted ? barrier() : cluster_barrier();
                          x[block_index() + 2] = x[second(block_index() ^ 1)];
                        }};
    kernel.launch(stream(), {.blocks = 2}, zeros<int>(device(), 4));
  });
  EXPECT_THAT(fault, is_fault("swap", second.thread(0), "reads element 1"));
  EXPECT_THAT(fault, HasSubstr("the write at " + first.thread(0, 1) + "; put a cluster_barrier"));
}

TEST_F(Clusters, DoNotPublishBuffersThroughAnMBarrier) {
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"publish", {.block = 1, .cluster = 2}, [&](InOut<int> x) {
                          const MBarrier ready;
                          ready.init(1);
                          cluster_barrier();
                          x[first(block_index())] = x[block_index() + 2];
                          ready.arrive_in(cluster_rank() ^ 1);
                          ready.wait(0);
                          x[(block_index() ^ 1) + 2] =
                              1;  // That the other has finished reading is known.
                          if (!planted) cluster_barrier();
                          x[block_index() + 4] = x[second(block_index() ^ 1)];
                        }};
    kernel.launch(stream(), {.blocks = 2}, zeros<int>(device(), 6));
  });
  EXPECT_THAT(fault, is_fault("publish", second.thread(0, 1), "reads element 0"));
  EXPECT_THAT(fault,
              HasSubstr("the write at " + first.thread(0) + "; an mbarrier does not publish"));
}

}  // namespace
}  // namespace heddle::kernel
