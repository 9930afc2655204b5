#include <atomic>
#include <chrono>
#include <map>
#include <thread>

#include "samples.h"
#include "support/devices.h"

namespace heddle::data {
namespace {

using namespace std::chrono_literals;
using Loaders = test::OnEachDevice;

static_assert(std::ranges::input_range<Loader>);

void await_count(const std::atomic<int>& count, int least) {
  for (int tries = 0; count < least && tries < 20'000; ++tries) std::this_thread::sleep_for(1ms);
}

std::int64_t saved(const Loader& loader, const std::string& name) {
  const NamedTensors state = loader.state_dict();
  return std::map(state.begin(), state.end()).at(name).item<std::int64_t>();
}

TEST(Loader, CutsEpochsIntoBatches) {
  Loader loader(counting(7), {.batch_size = 3});
  EXPECT_EQ(loader.size(), 3);
  EXPECT_EQ(integers(loader.next().value()["i"]), count_to(3));
  EXPECT_EQ(rest_of_epoch(loader), (Integers{3, 4, 5, 6}));
  EXPECT_EQ(loader.epoch(), 1);
  Loader dropping(counting(7), {.batch_size = 3, .drop_last = true});
  EXPECT_EQ(rest_of_epoch(dropping), count_to(6));
  Loader empty(counting(0), {.shuffle = true, .num_workers = 2});
  EXPECT_EQ(rest_of_epoch(empty), Integers{});
}

TEST(Loader, RefusesALoopThatAnotherHasOvertaken) {
  Loader loader(counting(7));
  auto outer = loader.begin();
  EXPECT_EQ(std::ranges::distance(loader.begin(), Loader::end()), 6);
  EXPECT_THAT([&] { ++outer; }, fails_with("give each loop its own loader"));
}

TEST(Loader, PassesOnWhateverAWorkerThrows) {
  struct Own {};
  Loader loader(Dataset(1, [](std::int64_t) -> Sample { throw Own(); }), {.num_workers = 1});
  EXPECT_THROW(loader.next(), Own);
}

TEST(Loader, RefusesBadOptions) {
  const auto making = [](const LoaderOptions& options) {
    return [=] { Loader(counting(3), options); };
  };
  EXPECT_THAT(making({.batch_size = 0}), fails_with("batch_size is 0"));
  EXPECT_THAT(making({.num_workers = -1}), fails_with("num_workers is -1"));
  EXPECT_THAT(making({.prefetch_factor = 0}), fails_with("prefetch_factor is 0"));
  EXPECT_THAT(making({.batch_size = 4, .drop_last = true}), fails_with("would drop all 3"));
  EXPECT_THAT(making({.padding = {0}, .collate_fn = [](const auto& all) { return all[0]; }}),
              fails_with("would ignore the padding"));
}

TEST(Loader, ShufflesEverySampleOnceAnEpoch) {
  for (const std::int64_t size : {1, 2, 255, 256, 257, 5000}) {
    Loader loader(counting(size), {.batch_size = 100, .shuffle = true});
    const Integers first = rest_of_epoch(loader);
    Integers second = rest_of_epoch(loader);
    EXPECT_TRUE(size <= 2 || first != second);
    loader.set_epoch(0);
    EXPECT_EQ(rest_of_epoch(loader), first);
    std::ranges::sort(second);
    EXPECT_EQ(second, count_to(size));
  }
}

// Saved positions and users' splits rely on these.
TEST(Loader, OrdersNeverChange) {
  Loader loader(counting(10), {.batch_size = 4, .shuffle = true, .seed = 7});
  EXPECT_EQ(rest_of_epoch(loader), (Integers{5, 3, 1, 9, 7, 2, 6, 8, 0, 4}));
  EXPECT_EQ(column_of(counting(10).split({4, 6}, 7)[0]), (Integers{1, 9, 3, 0}));
  const auto seed_of = [](const Sample& /*sample*/, std::uint64_t seed) { return seed; };
  EXPECT_EQ(counting(10).map(seed_of)[3].integer(), 1698998915359182833);
}

TEST(Loader, EveryOrderIsAsLikely) {
  constexpr int kOrders = 24;
  constexpr int kExpected = 100;
  Loader loader(counting(4), {.batch_size = 4, .shuffle = true});
  std::map<Integers, int> counts;
  while (loader.epoch() < kOrders * kExpected) ++counts[rest_of_epoch(loader)];
  double chi_square = 0;
  for (const auto& [order, count] : counts)
    chi_square += std::pow(count - kExpected, 2) / kExpected;
  EXPECT_EQ(counts.size(), kOrders);
  EXPECT_LT(chi_square, 49.7);  // Exceeded by chance once in a thousand.
}

TEST(Loader, ShufflesATrillionSamples) {
  Loader loader(counting(1'000'000'000'000), {.batch_size = 64, .shuffle = true});
  EXPECT_GT(std::ranges::max(integers(loader.next().value()["i"])), 500'000'000'000);
}

TEST(Loader, ResumesAfterAnyBatchWithAnyWorkers) {
  const Dataset dataset = counting(11).map([](const Sample& sample, std::uint64_t seed) {
    std::this_thread::sleep_for(std::chrono::microseconds(seed % 100));
    return Sample{{"i", seed % 1000 * 100 + sample["i"].integer()}};
  });
  const auto make = [&](int workers) {
    return Loader(dataset, {.batch_size = 3, .shuffle = true, .seed = 9, .num_workers = workers});
  };
  // An empty entry stands for what a run does at the end of an epoch.
  using Log = std::vector<Integers>;
  std::vector<std::pair<NamedTensors, std::size_t>> states;
  const auto run = [&](Loader& loader) {
    Log log;
    while (loader.epoch() < 3) {
      for (auto& batch : loader) {
        log.push_back(integers(batch["i"]));
        states.emplace_back(loader.state_dict(), log.size());
      }
      log.emplace_back();
    }
    return log;
  };
  Loader unbroken = make(2);
  const Log whole = run(unbroken);
  ASSERT_EQ(whole.size(), 15);
  for (const auto& [state, done] : std::exchange(states, {})) {
    Loader resumed = make(static_cast<int>(done % 4));
    resumed.next();
    resumed.load_state_dict(state);
    EXPECT_EQ(run(resumed), Log(whole.begin() + done, whole.end()));
  }
}

TEST(Loader, RefusesAStateThatDoesNotSuitIt) {
  Loader loader(counting(10), {.batch_size = 2});
  loader.next();
  const NamedTensors own = Loader(counting(10), {.batch_size = 2}).state_dict();
  for (std::size_t i = 0; i < own.size(); ++i) {
    for (const Tensor& wrong : {tensor<std::int64_t>({-1}), tensor({0.0}), Tensor()}) {
      NamedTensors state = own;
      state[i].second = wrong;
      EXPECT_THROW(loader.load_state_dict(state), ValueError) << own[i].first;
    }
    NamedTensors state = own;
    state.erase(state.begin() + i);
    EXPECT_THAT([&] { loader.load_state_dict(state); }, fails_with(own[i].first + "' is missing"));
  }
  EXPECT_THAT([&] { loader.load_state_dict(Loader(counting(10)).state_dict()); },
              fails_with("has batch_size 1 but this loader has 2"));
  EXPECT_EQ(integers(loader.next().value()["i"]), (Integers{2, 3}));
}

TEST(Loader, AnErrorComesInItsTurnAndTheBatchIsTriedAgain) {
  for (const int workers : {0, 3}) {
    std::atomic<bool> broken = true;
    const Dataset dataset(9, [&](std::int64_t i) {
      if (i == 5 && broken) throw IoError("the disk is away");
      return Sample{{"i", i}};
    });
    Loader loader(dataset.subset({0, 1, 2, 3, 5, 6}), {.batch_size = 2, .num_workers = workers});
    EXPECT_THAT([&] { rest_of_epoch(loader); },
                fails_with<IoError>("sample 4 (sample 5 of the whole dataset): the disk is away"));
    EXPECT_EQ(saved(loader, "batches"), 2);
    broken = false;
    EXPECT_EQ(rest_of_epoch(loader), (Integers{5, 6}));
  }
}

TEST(Loader, NamesTheSampleThatDoesNotCollate) {
  const Dataset dataset(4, [](std::int64_t i) { return Sample{{"i", i == 3 ? Value() : i}}; });
  Loader loader(dataset, {.batch_size = 2});
  EXPECT_THAT([&] { rest_of_epoch(loader); }, fails_with<ValueError>("loader: sample 3: collate"));
  const auto failing = [](const auto& /*samples*/) -> Batch { throw std::logic_error("no"); };
  Loader custom(dataset, {.batch_size = 2, .num_workers = 1, .collate_fn = failing});
  EXPECT_THAT([&] { custom.next(); }, fails_with("loader: samples 0, 1: no"));
}

TEST(Loader, WorkersStayABoundedWayAhead) {
  std::atomic<int> reads = 0;
  const Dataset dataset(100, [&](std::int64_t /*index*/) { return ++reads; });
  Loader loader(dataset, {.num_workers = 2, .prefetch_factor = 3});
  loader.next();
  await_count(reads, 7);
  std::this_thread::sleep_for(20ms);
  EXPECT_EQ(reads, 7);
  EXPECT_EQ(saved(loader, "batches"), 1);
}

TEST_P(Loaders, DeliverToTheDeviceInFlatMemory) {
  const Tensor all = tensor(count_to(64 * 50)).view({64, 50});
  for (const Tensor& source : {all, all.to(device())}) {
    Loader loader(TensorDataset{{"i", source}},
                  {.batch_size = 16, .num_workers = 2, .device = device()});
    std::vector<std::int64_t> held;
    while (loader.epoch() < 6) {
      EXPECT_EQ(loader.next().value()["i"].tensor().device(), device());
      EXPECT_EQ(rest_of_epoch(loader), all.slice(0, 16).to_vector<std::int64_t>());
      device().synchronize();
      held.push_back(device().memory_stats().allocated_bytes);
    }
    // A worker may not yet have dropped its indices.
    EXPECT_NEAR(held.back(), held.front(), 1024);
  }
}

TEST_P(Loaders, WorkersLeaveACaptureAlone) {
  std::atomic<int> captures = 0;
  std::atomic<int> reads = 0;
  const Dataset dataset(4, [&](std::int64_t i) {
    if (i > 0) await_count(captures, 1);
    ++reads;
    return i == 2 ? Sample{{"i", tensor({i}, {.device = device()})}} : Sample{{"i", List{i}}};
  });
  Loader loader(dataset, {.num_workers = 3, .device = device()});
  const Tensor input = loader.next().value()["i"].tensor();
  const Tensor total = input.clone();
  const Graph step = Graph::capture(stream(), [&] {
    ++captures;
    await_count(reads, 5);  // The sample that makes a tensor has been refused at least once.
    EXPECT_THAT([&] { loader.next(); }, fails_with("a graph cannot record taking a batch"));
    total.add_(input);
  });
  for (const Batch& batch : loader) {
    input.copy_(batch["i"].tensor());
    step.launch(stream());
  }
  EXPECT_EQ(total.item<int>(), 1 + 2 + 3);
}

HEDDLE_ON_EACH_DEVICE(Loaders);

}  // namespace
}  // namespace heddle::data
