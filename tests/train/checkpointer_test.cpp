// tests/python/test_resume.py kills runs, and opens the fixtures.
#include <heddle/nn.h>
#include <heddle/train.h>

#include "runtime/cache/small_disk.h"
#include "support/errors.h"
#include "support/files.h"

namespace heddle::train {
namespace {

using test::fails_with;

TEST(Checkpointer, AFullDiskLeavesTheLastCheckpointWhole) {
  const test::TemporaryFolder folder;
  const std::string disk = folder.path("disk");
  test::on_a_small_disk(disk, [&] {
    const Tensor weight = tensor(std::vector<float>(50000, 1));
    nn::Module model;
    model.register_buffer("weight", weight);
    Checkpointer checkpoints(disk + "/run");
    checkpoints.track("model", model).save();
    weight.copy_from_host(std::vector<float>(50000, 2).data());
    for (const int room : {0, 100000, 204800}) {
      test::fill_disk(disk + "/other", room);
      EXPECT_THAT([&] { checkpoints.save(); }, fails_with<IoError>("No space left"));
    }
    EXPECT_EQ(checkpoints.checkpoints().size(), 1);
    checkpoints.restore();
    EXPECT_EQ(weight.to_vector<float>(), std::vector<float>(50000, 1));
    std::filesystem::remove(disk + "/other");
    EXPECT_THAT(checkpoints.save(), testing::EndsWith("checkpoint-000002"));
  });
}

TEST(Checkpointer, FollowsAVariableThatIsGivenAnotherTensor) {
  const test::TemporaryFolder folder;
  Tensor average = zeros({});
  Checkpointer checkpoints(folder.path("run"));
  checkpoints.track("average", average);
  average = 0.5 * average + 1;
  checkpoints.save();
  average = zeros({});
  checkpoints.restore();
  EXPECT_EQ(average.item<float>(), 1);
}

TEST(Checkpointer, KeepsNumbersTextAndTheLatestFew) {
  const test::TemporaryFolder folder;
  std::int64_t step = 0;
  double best = 0.1;
  Checkpointer checkpoints(folder.path("run"), {.keep = 3});
  checkpoints.track("step", step).track("best", best);
  EXPECT_FALSE(checkpoints.restore());
  const std::string text = R"({"b": 1.50, "a": [] })";
  for (; step < 5; ++step) checkpoints.save({.json = text});
  best = 1;
  EXPECT_EQ(checkpoints.restore(checkpoints.checkpoints().front()).json, text);
  EXPECT_EQ(step, 2);
  EXPECT_EQ(best, 0.1);
  EXPECT_THAT([&] { checkpoints.save({.json = "{"}); }, fails_with("the JSON of run.own"));
  EXPECT_THAT([&] { checkpoints.track("../step", step); }, fails_with("lower-case letters"));
}

}  // namespace
}  // namespace heddle::train
