// The generator's own behaviour. The Python tests hold its numbers against transformers'.
#include <heddle/llm.h>

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <thread>

#include "llama_folder.h"
#include "runtime/scripted_driver.h"
#include "support/devices.h"
#include "support/errors.h"

namespace heddle::llm {
namespace {

using Ids = std::vector<std::int32_t>;
using test::fails_with;

Ids prompt_of(int length) {
  Ids ids;
  for (int i = 0; i < length; ++i) ids.push_back(1 + i * 37 % 99);
  return ids;
}

class Generate : public test::OnEachDevice {
 public:
  static std::shared_ptr<Model> make(const test::LlamaShape& shape = {}) {
    return load(test::LlamaFolder(shape).path(), {.device = device()});
  }
  Ids answer(int prompt_length, int tokens) const {
    return model->generate(prompt_of(prompt_length), {.max_tokens = tokens, .ignore_eos = true})
        .token_ids;
  }
  static std::int64_t launches_of(const std::function<void()>& work) {
    device().synchronize();
    const std::int64_t before = device().kernel_stats().launches;
    work();
    device().synchronize();
    return device().kernel_stats().launches - before;
  }

  std::shared_ptr<Model> model = make();
};

TEST(Plans, AreCautiousWhereTheMemoryIsUnknown) {
  const Device device = runtime::open_device("untold", std::make_unique<test::UntoldDriver>());
  const test::LlamaFolder folder({.context = 1 << 20, .random = false});
  device.allocate<char>(1 << 20);
  ASSERT_GT(device.memory_stats().cached_bytes, 0);

  const MemoryPlan plan = plan_memory(folder.path(), {.device = device});
  EXPECT_EQ(plan.free_bytes, MemoryInfo::kUnknown);
  EXPECT_EQ(plan.max_sequences, 128);
  EXPECT_GT(plan.cache_bytes, 1 << 29);
  EXPECT_LE(plan.cache_bytes, 1 << 30);

  device.memory_guard().set_budget(std::int64_t{8} << 30);
  const MemoryPlan budgeted = plan_memory(folder.path(), {.device = device});
  EXPECT_EQ(budgeted.free_bytes, std::int64_t{8} << 30);
  EXPECT_GT(budgeted.cache_bytes, std::int64_t{4} << 30);
  EXPECT_LE(budgeted.total_bytes(), budgeted.free_bytes);
}

TEST(Plans, CountRecurrentStatesInACautiousCache) {
  const Device device = runtime::open_device("untold", std::make_unique<test::UntoldDriver>());
  const test::LlamaFolder folder({.random = false});
  folder.write("config.json", R"({"model_type": "qwen3_5_text", "num_hidden_layers": 32,
      "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4,
      "num_key_value_heads": 4, "head_dim": 256, "vocab_size": 100,
      "max_position_embeddings": 262144})");
  const MemoryPlan plan = plan_memory(folder.path(), {.device = device});
  EXPECT_GT(plan.max_sequences, 1);
  EXPECT_LT(plan.max_sequences, 16);
  EXPECT_GT(plan.cache_bytes, 1 << 29);
  EXPECT_LE(plan.cache_bytes, 1 << 30);
}

TEST_P(Generate, CachedStepsAgreeWithOnePassAcrossChunksAndGrowth) {
  // The first prompt has two chunks. The second answer outgrows the cache that the first left.
  for (const auto& [length, tokens] : {std::pair{530, 5}, {3, 700}, {1, 40}}) {
    Ids ids = prompt_of(length);
    const Ids generated = answer(length, tokens);
    ASSERT_EQ(std::ssize(generated), tokens);
    ids.insert(ids.end(), generated.begin(), generated.end());
    const auto logits = model->logits(tensor(ids).unsqueeze(0)).to_vector<float>();
    for (int i = 0; i < tokens; ++i) {
      const auto row = logits.begin() + (length - 1 + i) * std::ptrdiff_t{100};
      ASSERT_NEAR(row[generated[i]], *std::max_element(row, row + 100), 1e-3)
          << length << " + " << i;
    }
  }
}

TEST_P(Generate, TenThousandStepsLeaveMemoryFlat) {
  constexpr int kTokens = 500;  // Within the room that the first answer makes for its cache.
  const auto footprint = [] {
    const MemoryStats stats = device().memory_stats();
    return std::array{stats.used_bytes, stats.reserved_bytes, stats.pinned_bytes,
                      stats.cache_misses};
  };
  const auto heap = [] { return static_cast<std::int64_t>(mallinfo2().uordblks); };
  answer(4, kTokens);
  answer(4, kTokens);
  const auto before = footprint();
  const std::int64_t heap_before = heap();
  for (int steps = 0; steps < 10'000; steps += kTokens) {
    ASSERT_EQ(answer(4, kTokens).size(), kTokens);
    ASSERT_EQ(footprint(), before);
  }
  EXPECT_LT(heap() - heap_before, 10'000 * 4) << "a step leaks host memory";

  // Nor does one long answer take anything between the times that its cache doubles.
  std::set<std::int64_t> allocations;
  const auto note = [&](std::int32_t) {
    allocations.insert(device().memory_stats().allocations);
    return true;
  };
  model->generate(prompt_of(4), {.max_tokens = 2000, .ignore_eos = true}, note);
  EXPECT_LE(allocations.size(), 3);
}

TEST_P(Generate, ALayerIsFiveLaunchesAndAStepIsOneReplay) {
  const auto deeper = make({.layers = 3});
  const Tensor ids = tensor({1}).unsqueeze(0);
  const auto pass = [&](const Model& m) {
    return launches_of([&] { m.logits(ids).to_vector<float>(); });
  };
  // The embedding, the angles, the slots and the head, and the cast of the ids for checking.
  EXPECT_LE(pass(*model), 2 * 5 + 5);
  EXPECT_EQ(pass(*deeper), pass(*model) + 5);
  answer(8, 20);
  EXPECT_EQ(launches_of([&] { answer(8, 20); }), launches_of([&] { answer(8, 10); }) + 10);
}

TEST_P(Generate, OtherLengthsCompileNothing) {
  const auto kernels = [] {
    return device().kernel_stats().compiled + device().kernel_stats().from_disk;
  };
  answer(40, 1);
  const std::int64_t before = kernels();
  answer(41, 700);
  answer(513, 3);
  EXPECT_EQ(kernels(), before);
}

TEST_P(Generate, TheCacheIsSizedForTheRequest) {
  model = make({.context = 1 << 20});
  const std::int64_t before = device().memory_stats().allocated_bytes;
  answer(5, 5);
  EXPECT_LT(device().memory_stats().allocated_bytes - before, 1 << 20);
}

TEST_P(Generate, ACallbackStopsOrThrowsAndTheModelGoesOn) {
  const Ids whole = answer(5, 10);
  Ids seen;
  const auto take_three = [&](std::int32_t id) {
    seen.push_back(id);
    return seen.size() < 3;
  };
  const Generation stopped = model->generate(prompt_of(5), {.ignore_eos = true}, take_three);
  EXPECT_EQ(stopped.finish_reason, FinishReason::cancelled);
  EXPECT_EQ(stopped.token_ids, Ids(whole.begin(), whole.begin() + 3));
  EXPECT_EQ(seen, stopped.token_ids);
  const auto reenter = [&](std::int32_t) { return answer(1, 1).empty(); };
  EXPECT_THAT([&] { model->generate({1}, {}, reenter); }, fails_with("on_token cannot generate"));
  EXPECT_EQ(answer(5, 10), whole);
}

TEST_P(Generate, ThreadsTakeTurns) {
  const Ids alone = answer(6, 30);
  const std::jthread other([&] { EXPECT_EQ(answer(6, 30), alone); });
  EXPECT_EQ(answer(6, 30), alone);
}

TEST_P(Generate, ASeedFixesTheDraws) {
  const auto draw = [&](std::optional<std::uint64_t> seed) {
    return model
        ->generate(prompt_of(5),
                   {.max_tokens = 30, .temperature = 5, .seed = seed, .ignore_eos = true})
        .token_ids;
  };
  EXPECT_EQ(draw(1), draw(1));
  EXPECT_NE(draw(1), draw(2));
  EXPECT_NE(draw({}), draw({}));
}

TEST_P(Generate, TheContextsEndIsALengthAndPastItAnError) {
  model = make({.context = 128});
  const Generation cut = model->generate(prompt_of(120), {.ignore_eos = true});
  EXPECT_EQ(cut.token_ids.size(), 8);
  EXPECT_EQ(cut.finish_reason, FinishReason::length);
  EXPECT_EQ(answer(5, 0), Ids());
  EXPECT_THAT([&] { answer(128, 1); }, fails_with("context length of 128"));
  EXPECT_THAT([&] { model->logits(tensor(prompt_of(129)).unsqueeze(0)); },
              fails_with("context length of 128"));
}

TEST_P(Generate, BadArgumentsAreRefused) {
  EXPECT_THAT([&] { model->generate({1, 100}); },
              fails_with<IndexError>("100 is outside the vocabulary of 100"));
  EXPECT_THAT([&] { model->logits(tensor({-1}, {.device = device()}).unsqueeze(0)); },
              fails_with<IndexError>("-1 is outside"));
  EXPECT_THAT([&] { model->logits(tensor({1})); }, fails_with("[batch, tokens]"));
  EXPECT_THAT([&] { model->generate({}); }, fails_with("no tokens"));
  EXPECT_THAT([&] { answer(1, -1); }, fails_with("not -1"));
  EXPECT_THAT([&] { model->generate({1}, {.temperature = NAN}); }, fails_with("temperature"));
}

TEST_P(Generate, NanLogitsAreAnError) {
  model->load_state_dict({{"model.norm.weight", full({64}, NAN)}}, {.strict = false});
  EXPECT_THAT([&] { answer(5, 5); }, fails_with("are NaN"));
}

TEST_P(Generate, AReplacedWeightReachesTheCapturedStep) {
  answer(5, 5);
  nn::Module& head = *model->named_children().back().second;
  head.set_tensor("weight", zeros_like(head.get_tensor("weight")));
  EXPECT_THAT(model->generate({1}, {.max_tokens = 5, .ignore_eos = true}).token_ids,
              testing::Each(0));
  EXPECT_THAT([&] { model->to(DType::f16); }, fails_with<UnsupportedError>("keeps its device"));
}

HEDDLE_ON_EACH_FAST_DEVICE(Generate);

using EveryDevice = test::OnEachDevice;

// Small enough for `check`, on which any fault in a model's kernels throws.
TEST_P(EveryDevice, GeneratesWhatTheCpuDoes) {
  const test::LlamaFolder folder;
  const auto answer = [&](const Device& on, DType dtype) {
    return load(folder.path(), {.device = on, .dtype = dtype})
        ->generate(prompt_of(19), {.max_tokens = 6, .ignore_eos = true})
        .token_ids;
  };
  const Ids expected = answer(Device("cpu"), DType::f32);
  EXPECT_EQ(answer(device(), DType::f32), expected);
  EXPECT_EQ(answer(device(), DType::f16), expected);
}

HEDDLE_ON_EACH_DEVICE(EveryDevice);

}  // namespace
}  // namespace heddle::llm
