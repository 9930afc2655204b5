// Adapters through the C++ API. The Python tests hold their numbers against PEFT's.
#include <heddle/llm.h>

#include "llama_folder.h"
#include "llm/adapters/places.h"
#include "support/devices.h"
#include "support/errors.h"

namespace heddle::llm {
namespace {

class Adapters : public test::OnEachDevice {
 public:
  Adapters() {
    for (const NamedModule& module : named_modules(*model)) {
      if (module.name.ends_with("v_proj")) layers.push_back(module.linear());
    }
    for (nn::Linear* layer : layers)
      layer->set_lora({randn({3, 64}).to(device()), randn({32, 3}).to(device())});
  }

  /// With the same tensors.
  void rescale(double alpha) const {
    for (nn::Linear* layer : layers) {
      nn::Lora lora = layer->lora().value();
      lora.alpha = alpha;
      layer->set_lora(lora);
    }
  }
  std::vector<std::int32_t> answer() const { return model->generate(prompt, options).token_ids; }

  const std::vector<std::int32_t> prompt{5, 6, 7};
  GenerateOptions options{.max_tokens = 6, .ignore_eos = true};
  test::LlamaFolder folder;
  std::shared_ptr<Model> model = load(folder.path(), {.device = device()});
  std::vector<nn::Linear*> layers;
};
HEDDLE_ON_EACH_FAST_DEVICE(Adapters);

TEST_P(Adapters, GenerateSeesANewScale) {
  const auto adapted = answer();
  rescale(0);
  const auto plain = answer();
  EXPECT_NE(plain, adapted);
  rescale(1);
  EXPECT_EQ(answer(), adapted);
  remove_adapter(*model);
  EXPECT_EQ(answer(), plain);
}

TEST_P(Adapters, LayersThatScaleInDifferentWaysAreSaved) {
  nn::Lora lora = layers[1]->lora().value();
  lora.rslora = true;
  layers[1]->set_lora(lora);
  save_adapter(*model, folder.path());
  EXPECT_THAT(load_adapter(*model, folder.path()), testing::SizeIs(2));
  EXPECT_DOUBLE_EQ(layers[0]->lora().value().scale(), 1.0 / 3);
  EXPECT_DOUBLE_EQ(layers[1]->lora().value().scale(), lora.scale());
}

TEST_P(Adapters, AreChosenByRequestAndCostOtherRequestsNothing) {
  save_adapter(*model, folder.path());
  const EngineOptions named{.adapters = {{"mine", folder.path()}}};
  EXPECT_THAT([&] { const Engine engine(model, {}, named); }, test::fails_with("of its own"));
  const auto adapted = answer();
  remove_adapter(*model);

  const auto launches_in = [&](Engine& engine) {
    engine.submit({prompt}, options).result();
    const std::int64_t before = device().kernel_stats().launches;
    engine.submit({prompt}, options).result();
    return device().kernel_stats().launches - before;
  };
  Engine plain(model);
  Engine engine(model, {}, named);
  EXPECT_EQ(launches_in(engine), launches_in(plain));
  options.adapter = "mine";
  EXPECT_EQ(engine.submit({prompt}, options).result().token_ids, adapted);
  EXPECT_THAT([&] { answer(); }, test::fails_with<ValueError>("needs an Engine"));
}

}  // namespace
}  // namespace heddle::llm
