#include <heddle/nn.h>

#include <cmath>

#include "support/devices.h"
#include "support/errors.h"

namespace heddle::nn {
namespace {

using Modules = test::OnEachDevice;
using test::fails_with;
using Names = std::vector<std::string>;
using Floats = std::vector<float>;

Names names_of(const NamedTensors& tensors) {
  Names names;
  for (const auto& named : tensors) names.push_back(named.first);
  return names;
}

struct Tied : Module {
  explicit Tied(const Device& device)
      : table(register_module("table",
                              std::make_shared<Embedding>(3, 2, ModuleOptions{.device = device}))) {
    register_module("list", std::make_shared<ModuleList<>>())
        ->append(std::make_shared<Linear>(table->weight()));
    register_buffer("count", zeros({1}, {.device = device}));
    register_buffer("scratch", zeros({1}, {.device = device}), false);
  }
  std::shared_ptr<Embedding> table;
};

template <class Given>
constexpr bool kCanRegister = requires(Module& owner, Given&& given) {
  owner.register_module("", std::forward<Given>(given));
};
static_assert(kCanRegister<Linear> && !kCanRegister<Linear&>);
static_assert(!std::constructible_from<Lambda, Linear>);

TEST(Module, EveryParameterOfTheLargerLayersGetsAGradient) {
  const Sequential images(ConvTranspose1d(3, 4, {2}), GroupNorm(2, 4));
  const TransformerDecoderLayer decoder(4, 2, {.feedforward_width = 8, .dropout = 0});
  const MoE mixture(4, 8, 3, 2);
  const Tensor x = images(randn({2, 3, 3}));
  const MoE::Balanced mixed = mixture.forward_with_loss(decoder.forward(x, x));
  EXPECT_EQ(mixed.output.shape(), (Shape{2, 4, 4}));
  (sum(mixed.output * x) + mixed.balance_loss).backward();
  for (const Module* module : std::vector<const Module*>{&images, &decoder, &mixture}) {
    for (const auto& [name, parameter] : module->named_parameters())
      EXPECT_GT(norm(parameter.grad()).item<double>(), 0) << name;
  }
}

TEST_P(Modules, NamesFollowPyTorch) {
  const Tied model(device());
  EXPECT_EQ(names_of(model.state_dict()), (Names{"count", "table.weight", "list.0.weight"}));
  EXPECT_EQ(names_of(model.named_parameters()), Names{"table.weight"});
  EXPECT_EQ(names_of(model.named_buffers()), (Names{"count", "scratch"}));
}

TEST_P(Modules, OneNameLoadsATiedTensorFromAnyDtype) {
  Tied model(device());
  model.load_state_dict({{"count", ones({1})}, {"list.0.weight", arange(6).view({3, 2})}});
  EXPECT_EQ(model.table->forward(tensor({2, 0})).to_vector<float>(), (Floats{4, 5, 0, 1}));
}

TEST_P(Modules, AFailedLoadChangesNothing) {
  Tied model(device());
  const auto load = [&](const NamedTensors& state) {
    return [&model, state] { model.load_state_dict(state); };
  };
  const std::pair<std::string, Tensor> count{"count", ones({1})};
  EXPECT_THAT(load({count}), fails_with("'table.weight' is missing"));
  EXPECT_THAT(load({count, {"table.weight", ones({2, 3})}}),
              fails_with("has the shape [2, 3], but the module needs [3, 2]"));
  EXPECT_THAT(load({count, {"table.weight", ones({3, 2})}, {"scratch", ones({1})}}),
              fails_with("'scratch' is not in the module"));
  EXPECT_EQ(model.state_dict()[0].second.item<float>(), 0);

  const LoadReport report = model.load_state_dict({count, {"other", ones({1})}}, {.strict = false});
  EXPECT_EQ(report.missing_keys, (Names{"table.weight", "list.0.weight"}));
  EXPECT_EQ(report.unexpected_keys, Names{"other"});
  EXPECT_EQ(model.state_dict()[0].second.item<float>(), 1);
}

TEST_P(Modules, PackedPartsAreViewsOfOneProduct) {
  Module owner;
  const PackedLinear packed(owner, 2, {{"a", 1}, {"b", 2}}, true,
                            {.device = device(), .initialize = false});
  EXPECT_EQ(names_of(owner.named_parameters()),
            (Names{"a.weight", "a.bias", "b.weight", "b.bias"}));
  owner.load_state_dict({{"a.weight", tensor({1, 2}).view({1, 2})},
                         {"a.bias", tensor({100})},
                         {"b.weight", tensor({3, 4, 5, 6}).view({2, 2})},
                         {"b.bias", tensor({200, 300})}});
  EXPECT_EQ(packed.forward(tensor({1.0F, 10.0F}, {.device = device()})).to_vector<float>(),
            (Floats{121, 243, 365}));
}

TEST_P(Modules, PackedPartsStayPackedAndGetGradients) {
  Module owner;
  const PackedLinear packed(owner, 2, {{"a", 1}, {"b", 2}}, false);
  const std::vector<Tensor> weights = owner.parameters();
  init::constant_(weights[0], 1).requires_grad_(false);
  init::constant_(weights[1], 2);
  owner.to({device(), DType::bf16});
  EXPECT_TRUE(weights[0].shares_storage_with(weights[1]));
  const Tensor x = tensor({1, 10}, {DType::bf16, device()});
  const Tensor y = packed.forward(x);
  EXPECT_EQ(y.to_vector<float>(), (Floats{11, 22, 22}));
  sum(y).backward();
  EXPECT_FALSE(weights[0].grad().defined());
  EXPECT_EQ(weights[1].grad().to_vector<float>(), (Floats{1, 10, 1, 10}));

  const NoGrad untaped;
  owner.named_children()[0].second->set_tensor("weight", zeros_like(weights[0]));
  EXPECT_EQ(packed.forward(x).to_vector<float>(), (Floats{0, 22, 22}));
}

TEST_P(Modules, AStateMayBeTheModulesOwnUnderOtherNames) {
  Module module;
  const Tensor a = module.register_buffer("a", zeros({1}, {.device = device()}));
  const Tensor b = module.register_buffer("b", ones({1}, {.device = device()}));
  module.load_state_dict(module.state_dict(), {.rename = [](const std::string& name) {
                           return name == "a" ? "b" : "a";
                         }});
  EXPECT_EQ(cat({a, b}).to_vector<float>(), (Floats{1, 0}));
}

TEST(Module, LayersWithoutParametersAreTheirOperators) {
  const Tensor x = randn({2, 3, 8, 8});
  const Sequential layers(AvgPool({.window = {2}}), SiLU(), AdaptiveMaxPool({2, 2}),
                          AdaptiveAvgPool({1, 2}), Flatten());
  const Tensor pooled = adaptive_max_pool(silu(avg_pool(x, {.window = {2}})), {2, 2}).values;
  EXPECT_TRUE(allclose(layers(x), mean(pooled, {2}).flatten(1)));
}

TEST_P(Modules, ANormFusesIntoTheLinearLayerAfterIt) {
  const RMSNorm norm(2, 0, {.device = device()});
  const Linear layer(2, 3, true, {.device = device()});
  const Tensor x = tensor({1.0F, -7.0F}, {.device = device()});
  EXPECT_THAT(norm.forward(x).to_vector<float>(),
              testing::Pointwise(testing::FloatNear(1e-6F), Floats{0.2F, -1.4F}));
  EXPECT_THAT(layer.forward(x, norm.before()).to_vector<float>(),
              testing::Pointwise(testing::FloatNear(1e-6F),
                                 layer.forward(norm.forward(x)).to_vector<float>()));
}

TEST_P(Modules, LinearWeightsStartUniformWithinTheFanInsBound) {
  manual_seed(1);
  const Tensor weight = Linear(100, 100, false, {.device = device()}).weight().detach();
  EXPECT_LE(amax(abs(weight)).item<float>(), 0.1F);
  EXPECT_NEAR(mean(weight).item<float>(), 0, 0.003);
  EXPECT_NEAR(mean(abs(weight)).item<float>(), 0.05, 0.003);
}

TEST(Module, RefusesBadNamesAndCycles) {
  const auto parent = std::make_shared<Module>();
  const auto child = parent->register_module("child", std::make_shared<Module>());
  EXPECT_THAT([&] { parent->register_parameter("a.b", ones({1})); }, fails_with("hold a dot"));
  EXPECT_THAT([&] { parent->register_buffer("child", ones({1})); }, fails_with("is taken"));
  EXPECT_THAT([&] { child->register_module("parent", parent); }, fails_with("a part of itself"));
}

HEDDLE_ON_EACH_DEVICE(Modules);

}  // namespace
}  // namespace heddle::nn
