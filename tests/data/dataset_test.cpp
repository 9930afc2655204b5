#include <set>

#include "samples.h"

namespace heddle::data {
namespace {

TEST(Values, SayWhatTheyHoldInstead) {
  Sample sample{{"label", 3}, {"tags", List{"cat", 2.5, true}}};
  sample.set("label", sample["label"].integer() + 1);
  sample.set("note", Value());
  EXPECT_EQ(sample["label"].real(), 4.0);
  EXPECT_EQ(sample["tags"][0].text(), "cat");
  EXPECT_TRUE(sample["tags"][2].boolean() && sample["note"].is_null() && !sample.contains("x"));
  EXPECT_THAT([&] { sample["lable"]; }, fails_with("the fields are 'label', 'tags', 'note'"));
  EXPECT_THAT([&] { sample["tags"][1].integer(); }, fails_with("a real number, not an integer"));
  EXPECT_THROW(sample["tags"][3], IndexError);
  EXPECT_THAT([] { Value{~std::uint64_t{0}}; }, fails_with("does not fit i64"));
  EXPECT_THAT(([] { Sample{{"a", 1}, {"a", 2}}; }), fails_with("two fields are named 'a'"));
}

TEST(Datasets, CheckIndices) {
  const Dataset dataset(std::vector<Sample>{{{"i", 5}}, {{"i", 6}}});
  EXPECT_EQ(dataset[-1]["i"].integer(), 6);
  EXPECT_THAT([&] { dataset[2]; }, fails_with<IndexError>("no sample 2 in a dataset of 2"));
  EXPECT_THROW(dataset.subset({0, -3}), IndexError);
}

TEST(Datasets, MapFilterAndSubsetCompose) {
  const Dataset dataset =
      counting(10)
          .map([](const Sample& s) { return Sample{{"i", s["i"].integer() * 3}}; })
          .filter([](const Sample& s) { return s["i"].integer() % 2 == 0; });
  EXPECT_EQ(column_of(dataset), (Integers{0, 6, 12, 18, 24}));
  EXPECT_EQ(column_of(dataset.subset({4, 0, 0})), (Integers{24, 0, 0}));
  EXPECT_THAT([&] { dataset.filter([](const Sample& s) { return s["j"].boolean(); }); },
              fails_with<ValueError>("filter: sample 0"));
}

TEST(Datasets, SplitsAreSeededAndLoseNothing) {
  const std::vector<Dataset> parts = counting(101).split({0, 0.7, 0.3}, 5);
  EXPECT_EQ((Integers{parts[0].size(), parts[1].size(), parts[2].size()}), (Integers{0, 71, 30}));
  Integers all = column_of(parts[1]);
  std::ranges::copy(column_of(parts[2]), back_inserter(all));
  EXPECT_THAT(all, testing::UnorderedElementsAreArray(count_to(101)));
  EXPECT_EQ(column_of(counting(101).split({71, 30}, 5)[1]), column_of(parts[2]));
  EXPECT_NE(column_of(counting(101).split({71, 30}, 6)[1]), column_of(parts[2]));
  for (const auto& lengths : std::vector<std::vector<double>>{{}, {5, 4}, {0.5, 0.6}, {11, -1}})
    EXPECT_THAT([&] { counting(10).split(lengths); }, fails_with("add up to 10"));
}

TEST(Datasets, EachMapSampleAndEpochHasASeedOfItsOwn) {
  const auto note = [](const char* name) {
    return [name](Sample sample, std::uint64_t seed) {
      sample.set(name, seed);
      return sample;
    };
  };
  const Dataset dataset = counting(8).map(note("a")).map(note("b"));
  std::set<std::int64_t> seeds;
  for (const std::uint64_t seed : {0, 1}) {
    Loader loader(dataset, {.batch_size = 8, .seed = seed});
    while (loader.epoch() < 3) {
      for (const Batch& batch : loader) {
        for (const char* name : {"a", "b"})
          std::ranges::copy(integers(batch[name]), inserter(seeds, seeds.end()));
      }
    }
  }
  EXPECT_EQ(seeds.size(), 8 * 2 * 3 * 2);
  Loader shuffled(dataset, {.batch_size = 3, .shuffle = true});
  EXPECT_THAT(rest_of_epoch(shuffled, "a"),
              testing::UnorderedElementsAreArray(column_of(dataset, "a")));
}

TEST(TensorDatasets, SliceAnyStrides) {
  const Tensor grid = tensor(count_to(12)).view({4, 3});
  const TensorDataset dataset{{"rows", grid.slice(0, 1)},
                              {"columns", grid.t()},
                              {"single", grid[1]},
                              {"none", grid.t().narrow(1, 0, 0)}};
  Loader loader(dataset.subset({2, 0}), {.batch_size = 2});
  const Batch batch = loader.next().value();
  EXPECT_EQ(integers(batch["rows"]), (Integers{9, 10, 11, 3, 4, 5}));
  EXPECT_EQ(integers(batch["columns"]), (Integers{2, 5, 8, 11, 0, 3, 6, 9}));
  EXPECT_EQ(integers(batch["single"]), (Integers{5, 3}));
  EXPECT_EQ(batch["none"].tensor().shape(), (Shape{2, 0}));
}

TEST(TensorDatasets, SeeQueuedWritesAndHandOutCopies) {
  const Tensor values = tensor(count_to(3));
  const TensorDataset dataset{{"i", values}};
  values.add_(10);
  dataset[1]["i"].tensor().add_(5);
  EXPECT_EQ(integers(dataset[1]["i"]), Integers{11});
}

TEST(TensorDatasets, RefuseWhatCannotBeSliced) {
  const Tensor three = tensor(count_to(3));
  EXPECT_THAT(([&] { TensorDataset{{"x", three}, {"y", three.slice(0, 1)}}; }),
              fails_with("'y' has 2 samples along axis 0, where 3"));
  EXPECT_THAT(([&] { TensorDataset{{"x", three[0]}}; }), fails_with("no axis"));
  EXPECT_THAT([] { TensorDataset(NamedTensors{}); }, fails_with("at least one"));
}

}  // namespace
}  // namespace heddle::data
