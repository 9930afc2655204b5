// A run through the C++ interface, on each device. The Python tests hold its numbers against
// PEFT's.
#include <heddle/llm.h>

#include <algorithm>

#include "llama_folder.h"
#include "support/devices.h"
#include "support/errors.h"

namespace heddle::llm {
namespace {

class Finetune : public test::OnEachDevice {};
HEDDLE_ON_EACH_FAST_DEVICE(Finetune);

TEST_P(Finetune, StopsResumesAndLeavesAnAdapterThatHasLearned) {
  const test::LlamaFolder base({.layers = 1});
  const test::TemporaryFolder work;
  const std::string data = work.write("rows.jsonl", R"({"input_ids": [5, 6, 7, 8]}
{"input_ids": [9, 10, 11], "labels": [-100, -100, 11]})");
  FinetuneOptions options{
      .load = {.device = device()}, .steps = 6, .learning_rate = 3e-3, .eval_data = data};
  std::vector<double> losses;
  const auto note = [&](const FinetuneStep& step) {
    EXPECT_EQ(step.supervised_tokens, 4);
    losses.push_back(step.loss);
    return step.step != 2;
  };

  EXPECT_FALSE(finetune(base.path(), data, work.path("out"), options, note).finished());
  const FinetuneResult result = finetune(base.path(), data, work.path("out"), options, note);
  EXPECT_TRUE(result.finished());
  EXPECT_EQ(result.resumed_from, 2);
  ASSERT_EQ(losses.size(), 6);

  const std::vector<Example> examples = read_examples(base.path(), data);
  const auto model = load(base.path(), options.load);
  EXPECT_NEAR(model->loss(examples).item<double>(), losses[0], 1e-4 * losses[0]);
  load_adapter(*model, work.path("out"));
  EXPECT_NEAR(model->loss(examples).item<double>(), result.eval_loss.value(), 1e-4 * losses[0]);
  EXPECT_TRUE(std::ranges::is_sorted(losses, std::greater()));
  EXPECT_LT(result.eval_loss, losses.back());

  options.seed = 1;
  EXPECT_THAT([&] { finetune(base.path(), data, work.path("out"), options); },
              test::fails_with<ValueError>("seed was 0 and is now 1"));
}

}  // namespace
}  // namespace heddle::llm
