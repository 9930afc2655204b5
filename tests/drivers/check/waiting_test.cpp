// Barriers that not all threads reach, deadlocks, and loops that cannot end.
#include "planted.h"

namespace heddle::kernel {
namespace {

using namespace test;
using testing::ElementsAre;
using testing::HasSubstr;
using Waiting = OnCheck;

/// Launches a kernel whose parameter is two zeros.
Buffer<int> run(const Device& device, const KernelOptions& options, int blocks,
                const std::function<void(InOut<int>)>& body) {
  const Kernel kernel{"wait", options, [&](InOut<int> x) { body(x); }};
  auto x = zeros<int>(device, 2);
  kernel.launch(device.stream(), {.blocks = blocks}, x);
  return x;
}

TEST_P(Waiting, AtABarrierTakesEveryThread) {
  for (const auto& [reaching, fate] : {std::pair{5, "goes another way"}, {width(), "has ended"}}) {
    const int count = reaching;
    const std::string fault = fault_of([&](bool planted) {
      run(device(), {.block = 2 * width()}, 1, [&](auto) {
        if_(thread_index() < (planted ? count : 2 * width()), [&] { barrier(first.here()); });
      });
    });
    EXPECT_EQ(fault, fmt::format("kernel wait: {} is at a barrier that not all threads reach: "
                                 "thread ({}, 0, 0) of block (0, 0, 0) {}",
                                 first.thread(0), count, fate));
  }
}

TEST_P(Waiting, AtABarrierAfterSomeThreadsHaveReturnedIsAFault) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 8}, 2, [&](auto) {
      return_if(global_index() >= (planted ? 11 : 8));
      barrier(first.here());
    });
  });
  EXPECT_THAT(fault, is_fault("wait", first.thread(0, 1),
                              "is at a barrier that not all threads reach: thread (3,"));
}

TEST_P(Waiting, AtTwoDifferentBarriersIsAFault) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 2 * width()}, 2, [&](auto) {
      if_((planted ? subgroup_index() : block_index()) == 0, [&] { barrier(first.here()); },
          [&] { barrier(second.here()); });
    });
  });
  EXPECT_THAT(fault, is_fault("wait", second.thread(width()),
                              "is at a barrier that not all threads reach: thread (0, 0, 0) of "
                              "block (0, 0, 0) is at the one at {}",
                              first.line()));
}

TEST_P(Waiting, InALoopTakesTheSameTripsInEachThread) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 8}, 1, [&](auto) {
      for ([[maybe_unused]] auto i : range(thread_index(), planted ? 22 : 24, 8))
        barrier(first.here());
    });
  });
  EXPECT_THAT(fault, is_fault("wait", first.thread(0),
                              "is at a barrier that not all threads reach: thread (6,"));
}

/// A loop that is long enough in thread 0 for the others to be given a turn.
void delay_thread_zero(InOut<int> x) {
  Var<int> trips = 0;
  while_([&] { return trips < select(thread_index() == 0, 1000, 1); }, [&] { trips += 1; });
  x.atomic_add(0, trips);
}

TEST_P(Waiting, OnSomeTripsOfALoopLetsThreadsDriftApartBetween) {
  const std::string fault = fault_of([&](bool planted) {
    const auto x = run(device(), {.block = 2}, 1, [&](InOut<int> total) {
      for (auto trip : range(4)) {
        delay_thread_zero(total);
        if_((trip + (planted ? thread_index() : Val<int>(0))) % 2 == 1,
            [&] { barrier(first.here()); });
      }
    });
    EXPECT_THAT(x.download(), ElementsAre(4004, 0));
  });
  EXPECT_THAT(fault, is_fault("wait", first.thread(0),
                              "is at a barrier that not all threads reach: thread (1, 0, 0) of "
                              "block (0, 0, 0) comes to it on another trip of a loop"));
}

TEST_P(Waiting, ForAReductionAfterSearchesOfManyLengthsTakesTheWholeSubgroup) {
  const auto x = run(device(), {.block = width()}, 1, [&](InOut<int> total) {
    Var<int> steps = 0;
    for (auto trip : range(120)) {
      for (auto i : range(100)) {
        break_if(i == (thread_index() * 7 + trip * 3) % 20);
        steps += 1;
      }
      if_(trip % 2 == 1, [&] { total.atomic_max(0, subgroup_reduce(steps)); });
    }
  });
  EXPECT_THAT(x.download(), ElementsAre(120 * width() * 19 / 2, 0));
}

TEST_P(Waiting, AtABarrierTakesEverySubgroupOnOneTripOfEachLoop) {
  for (const auto& [outer_shift, inner_shift] : {std::pair{0, 1}, {1, 0}, {1, -1}}) {
    const std::array shifts{outer_shift, inner_shift};
    const std::string fault = fault_of([&](bool planted) {
      run(device(), {.block = 2 * width()}, 2, [&](auto) {
        const auto who = planted ? subgroup_index() : block_index();
        for (auto outer : range(3)) {
          Var<int> inner = 0;
          while_([&] { return inner < 3; },
                 [&] {
                   if_((outer == 1 + who * shifts[0]) & (inner == 1 + who * shifts[1]),
                       [&] { barrier(first.here()); });
                   inner += 1;
                 });
        }
      });
    });
    EXPECT_THAT(fault, is_fault("wait", first.thread(width()),
                                "is at a barrier that not all threads reach: thread (0, 0, 0) of "
                                "block (0, 0, 0) comes to it on another trip of a loop"));
  }
}

TEST_P(Waiting, ForAShuffleTakesTheWholeSubgroup) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 2 * width()}, 1, [&](InOut<int> x) {
      if_(thread_index() >= width() + (planted ? 1 : 0),
          [&] { x.atomic_add(0, shuffle(thread_index(), first(1))); });
    });
  });
  EXPECT_THAT(fault,
              is_fault("wait", first.thread(width() + 1),
                       "is at a shuffle that not all threads reach: thread ({}, 0, 0)", width()));
}

TEST_P(Waiting, ForAShuffleFromAThreadThatIsNotThere) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 20}, 1, [&](InOut<int> x) {
      x.atomic_add(0, shuffle_xor(thread_index(), first(planted ? 4 : 2)));
    });
  });
  EXPECT_THAT(fault,
              is_fault("wait", first.thread(16), "shuffles from lane 20, which the block's"));
}

TEST_P(Waiting, OnAnAtomicThatCannotChangeIsADeadlockThoughTheLoopCounts) {
  const auto x = zeros<int>(device(), 2);
  const Kernel kernel{"spin", {.block = 2 * width()}, [&](InOut<int> flags, Val<int> raised) {
                        if_((block_index() == 1) & (thread_index() == 0),
                            [&] { flags.atomic_max(1, raised); });
                        if_((block_index() == 0) & (thread_index() == width()), [&] {
                          Var<int> spins = 0;
                          const auto lowered = [&] { return flags.atomic_load(1) == 0; };
                          const auto count = [&] { spins += 1; };
                          while_(lowered, count, first.here());
                          flags[0] = spins;
                        });
                        if_(thread_index() >= width(), [] { subgroup_barrier(); });
                      }};
  const Kernel held{"held", {.block = 2 * width()}, [&](InOut<int> flags) {
                      if_(subgroup_index() == 1,
                          [&] { while_([&] { return flags.atomic_load(1) == 1; }, [] {}); });
                      barrier(second.here());
                    }};
  const std::string fault =
      fault_of([&](bool planted) { kernel.launch(stream(), {.blocks = 2}, x, planted ? 0 : 1); });
  EXPECT_THAT(fault, is_fault("spin", first.thread(width()),
                              "is in a deadlock: it spins on {}, which no thread can change",
                              element(1, 0, x)));
  EXPECT_THAT([&] { held.launch(stream(), {.blocks = 1}, x); },
              fails_with<KernelError>("is in a deadlock: it waits at a barrier; "));
}

TEST_P(Waiting, OnAnAtomicThatCannotChangeIsADeadlockWhereverTheLoopCounts) {
  using Count = std::function<void(InOut<int>, Var<int>&, const Registers&)>;
  const std::vector<Count> counts{
      [](InOut<int> x, Var<int>& spins, auto&) {
        break_if(x.atomic_load(0) != 0);
        spins += 1;
      },
      [](auto, Var<int>& spins, auto&) { if_(thread_index() == 0, [&] { spins += 1; }); },
      [](auto, Var<int>& spins, auto&) { if_(spins >= 0, [&] { spins += 1; }); },
      [](auto, Var<int>& spins, auto&) {
        for (auto i : range(thread_index() + 2)) spins += i;
      },
      [](auto, auto&, const Registers& tally) { tally.set(1, tally.get(1) + 1); }};
  for (const Count& count : counts) {
    const std::string fault = fault_of([&](bool planted) {
      run(device(), {.block = 2}, 2, [&](InOut<int> x) {
        if_(block_index() == 1, [&] { x.atomic_max(0, planted ? 0 : 1); });
        Var<int> spins = 0;
        const Registers tally(DType::i32, 2);
        while_([&] { return x.atomic_load(0) == 0; }, [&] { count(x, spins, tally); });
        x.atomic_add(1, spins + Val<int>(tally.get(1)));
      });
    });
    EXPECT_THAT(fault, HasSubstr("is in a deadlock: it spins on element 0 of argument 0"));
  }
}

TEST_P(Waiting, ForACountThatEndsTheLoopByAnyPathIsNoDeadlock) {
  const auto x = run(device(), {.block = 1}, 1, [](InOut<int> flags) {
    Var<int> spins = 0;
    while_([&] { return flags.atomic_load(0) == 0; },
           [&] {
             for (auto i : range(2)) if_(i == 1, [&] { spins += 1; });
             if_(spins == 1000, [&] { flags.atomic_add(0, 1); });
           });
    const Registers tally(DType::i32, 2);
    while_([&] { return Val<int>(tally.get(0)) == 0; },
           [&] {
             spins += 1;
             tally.set(1, tally.get(1) + select(spins > 2000, 1, 0));
             if_(tally.get(1) == 1000, [&] { tally.set(0, 1); });
           });
    flags[1] = spins;
  });
  EXPECT_THAT(x.download(), ElementsAre(1, 3000));
}

TEST_P(Waiting, ByAWholeBlockThroughItsBarriersMayEndOrNot) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 2 * width()}, 2, [&](InOut<int> x) {
      const Shared<int> seen(1);
      if_(
          block_index() == 1, [&] { x.atomic_max(0, planted ? 0 : 1); },
          [&] {
            while_(
                [&] {
                  barrier();
                  if_(thread_index() == 0, [&] { seen[0] = x.atomic_load(0); });
                  barrier();
                  return seen[0] == 0;
                },
                [] {});
          });
    });
  });
  EXPECT_THAT(fault, HasSubstr("is in a deadlock: it spins on element 0 of argument 0"));
}

TEST_P(Waiting, ForALaterBlockMayTakeManyBarriersATrip) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 2 * width()}, 5, [&](InOut<int> x) {
      const Shared<int> seen(1);
      const auto lowered = [&] {
        for ([[maybe_unused]] auto i : range(200)) barrier();
        if_(thread_index() == 0, [&] { seen[0] = x.atomic_load(0); });
        barrier();
        return seen[0] == 0;
      };
      if_(block_index() == 0, [&] { while_(lowered, [] {}); });
      if_(block_index() == 4, [&] { x.atomic_max(0, planted ? 0 : 1); });
    });
  });
  EXPECT_THAT(fault, testing::EndsWith("which no thread can change"));
}

TEST_P(Waiting, WithALimitIsNoDeadlock) {
  const auto x = run(device(), {.block = 1}, 1, [](InOut<int> flag) {
    Var<int> tries = 0;
    while_([&] { return (flag.atomic_load(0) == 0) & (tries < 50'000); }, [&] { tries += 1; });
    flag[1] = tries;
  });
  EXPECT_THAT(x.download(), ElementsAre(0, 50'000));
}

TEST_P(Waiting, ForTheWholeGridTakesBlocksThatAllFit) {
  const int fitting = 2 * device().target().processors;
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 1024}, fitting + (planted ? 3 : 0), [](InOut<int> x) {
      if_(thread_index() == 0, [&] {
        x.atomic_add(0, 1);
        while_([&] { return x.atomic_load(0) < block_count(); }, [] {});
      });
    });
  });
  EXPECT_THAT(
      fault, HasSubstr(fmt::format("3 more blocks cannot start, as the device holds {}", fitting)));
}

TEST_P(Waiting, ForARangeThatNeverEndsIsAFault) {
  const Kernel kernel{"count", {.block = 1}, [](InOut<int> x, Val<int> step) {
                        for (auto i : range(1 << 30, INT32_MAX, step)) x[0] = i;
                      }};
  const auto count_by = [&](int step) {
    kernel.launch(stream(), {.blocks = 1}, zeros<int>(device(), 1), step);
  };
  EXPECT_THAT([&] { count_by(0); }, fails_with<KernelError>("whose step, 0, is not positive"));
  EXPECT_THAT([&] { count_by(1 << 30); }, fails_with<KernelError>("overflows a range's counter"));
  EXPECT_NO_THROW(count_by((1 << 30) - 1));
}

TEST_P(Waiting, ForARangeThatCountsDownIsAFaultThoughItMakesNoTrip) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 1}, 1, [&](InOut<int> x) {
      for (auto i : range(10, 0, x[0] + (planted ? -1 : 1), first.here())) x[1] = i;
    });
  });
  EXPECT_THAT(fault,
              is_fault("wait", first.thread(0), "runs a range whose step, -1, is not positive"));
}

HEDDLE_ON_CHECK(Waiting);

using HopperWaiting = OnHopper;

TEST_F(HopperWaiting, AtNamedBarriersSaysWhoWaitsOnWhat) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 64}, 1, [&](auto) {
      if_(
          subgroup_index() == 0, [&] { named_barrier(first(1), 64); },
          [&] { named_barrier(second(planted ? 2 : 1), 64); });
    });
  });
  EXPECT_EQ(
      fault,
      fmt::format("kernel wait: {} is in a deadlock: it waits at named barrier 1, which lacks 32 "
                  "of 64 threads; {} waits at named barrier 2, which lacks 32 of 64 threads",
                  first.thread(0), second.thread(32)));
}

TEST_F(HopperWaiting, InALongIdleTripMayStillFreeAThreadWithWorkToDo) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 96}, 1, [&](InOut<int> x) {
      const auto spin = [&](const std::function<void()>& body) {
        while_([&] { return x.atomic_load(0) == 0; }, body);
      };
      if_(subgroup_index() == 0, [&] { spin([] {}); });
      if_(subgroup_index() == 1, [&] {
        spin([] {
          for ([[maybe_unused]] auto i : range(200)) named_barrier(1, 32);
          named_barrier(2, 64);
        });
      });
      if_(subgroup_index() == 2, [&] {
        for (auto trip : range(5)) {
          x.atomic_max(0, select(trip == 4, planted ? 0 : 1, 0));
          if_(trip < 4, [] { named_barrier(2, 64); });
        }
        if (!planted) named_barrier_arrive(2, 64);
      });
    });
  });
  EXPECT_THAT(fault, HasSubstr("waits at named barrier 2, which lacks 32 of 64 threads"));
}

TEST_F(HopperWaiting, AtAClusterBarrierTakesEveryBlock) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 32, .cluster = 2}, 4, [&](auto) {
      if_(block_index() < (planted ? 3 : 2), [&] { cluster_barrier(first.here()); });
    });
  });
  EXPECT_THAT(fault, is_fault("wait", first.thread(0, 2),
                              "is at a cluster_barrier that not all threads reach: thread (0, 0, "
                              "0) of block (3, 0, 0) has ended"));
}

TEST_F(HopperWaiting, OnAnMBarrierTakesAllOfItsArrivals) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 32}, 1, [&](auto) {
      const MBarrier done;
      if_(thread_index() == 0, [&] { done.init(planted ? 32 : 31); });
      barrier();
      if_(thread_index() == 0, [&] { done.wait(first(0)); }, [&] { done.arrive(); });
    });
  });
  EXPECT_THAT(fault, is_fault("wait", first.thread(0),
                              "is in a deadlock: it waits on the mbarrier at element 0 of a shared "
                              "array (address 0x0), whose phase 0 lacks 1 of 32 arrivals"));
}

TEST_F(HopperWaiting, OnAnMBarrierMustFollowItsInitialisation) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 64}, 1, [&](auto) {
      const MBarrier done;
      if_(thread_index() == 32, [&] { done.init(1, first.here()); });
      if (!planted) barrier();
      if_(thread_index() == 0, [&] { done.arrive(second.here()); });
    });
  });
  EXPECT_THAT(fault, is_fault("wait", second.thread(0),
                              "uses, by mbarrier_arrive, element 0 of a shared array (address 0x0) "
                              "in a data race with the mbarrier_init at {}",
                              first.thread(32)));
}

TEST_F(HopperWaiting, ForEachPhaseComesBeforeTheNextOnesArrivals) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 1}, 1, [&](auto) {
      const MBarrier done;
      done.init(1);
      done.arrive();
      if (!planted) done.wait(0);
      done.arrive(first.here());
    });
  });
  EXPECT_THAT(fault, is_fault("wait", first.thread(0), "signals phase 1 of the mbarrier"));
}

TEST_F(HopperWaiting, ForRegistersTakesOthersThatGiveThemUp) {
  const std::string fault = fault_of([&](bool planted) {
    run(device(), {.block = 384, .resident_blocks = 1}, 1, [&](auto) {
      if_(
          subgroup_index() < 4, [&] { shrink_registers(planted ? 48 : 40); },
          [&] { grow_registers(232, first.here()); });
    });
  });
  EXPECT_THAT(fault, HasSubstr("is in a deadlock: it waits for 232 registers"));
}

}  // namespace
}  // namespace heddle::kernel
