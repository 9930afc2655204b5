// tests/python/test_optim.py holds each rule against its oracle.
#include <heddle/nn.h>
#include <heddle/optim.h>

#include "support/devices.h"
#include "support/errors.h"

namespace heddle::optim {
namespace {

using Optimizers = test::OnEachDevice;
using test::fails_with;

TEST_P(Optimizers, StepEveryElementOfManyParametersOnce) {
  const TensorOptions trained{DType::f32, device(), true};
  std::vector<Tensor> parameters{zeros({8193}, trained), zeros({0}, trained),
                                 zeros({1023}, trained)};
  // This one is not aligned.
  parameters.push_back(zeros({42}, {.device = device()}).slice(0, 1).requires_grad_());
  for (int size = 1; size < 70; size += 5) parameters.push_back(zeros({size}, trained));
  Optimizer optimizer(parameters, SGD{.lr = 1, .momentum = 0.5});
  const auto slope = [](const Tensor& own) {
    return arange(own.numel(), {DType::f32, own.device()});
  };
  for (int step = 0; step < 2; ++step) {
    for (const Tensor& own : parameters) own.set_grad(slope(own));
    optimizer.step();
  }
  for (const Tensor& own : parameters) EXPECT_TRUE(equal(own, -2.5 * slope(own))) << own.numel();
}

TEST_P(Optimizers, ACapturedStepFitsALineInSixteenBits) {
  nn::Linear line(2, 1, true, {DType::bf16, device()});
  Optimizer optimizer({{{line.weight()}, Adam{.lr = 0.2}}, {{line.bias()}, RMSprop{.lr = 0.1}}},
                      {.schedule = LrSchedule::cosine(100), .max_grad_norm = 1});
  GradScaler scaler(device());
  const Tensor x = tensor({1, 0, 0, 1, -1, -1}, {DType::bf16, device()}).view({3, 2});
  const Tensor y = tensor({3, -2, 2}, {DType::bf16, device()}).view({3, 1});
  const auto step = [&] {
    scaler.scale(mse_loss(line(x), y)).backward();
    optimizer.accumulate(3);
    scaler.step(optimizer);
    scaler.update();
  };
  step();
  const auto graph = TensorGraph::capture(stream(), step);
  for (int replay = 1; replay < 100; ++replay) graph.launch(stream());
  EXPECT_EQ(optimizer.steps_taken(), 100);
  EXPECT_THAT(cat({line.weight()[0], line.bias()}).to_vector<float>(),
              testing::Pointwise(testing::FloatNear(0.05F), std::vector<float>{2, -3, 1}));
}

TEST_P(Optimizers, EachRuleTakesUnequalMicroBatchesAsOne) {
  const Tensor x = cos(arange(28, {DType::f32, device()})).view({7, 4});
  const auto trained = [&](const Rule& rule, const Shape& parts) {
    const Tensor weight = eye(2, 4, {.device = device()}).requires_grad_();
    Optimizer optimizer({weight}, rule);
    for (int step = 0; step < 2; ++step) {
      for (const Tensor& part : x.split_with_sizes(parts)) {
        mean(exp(linear(part, weight))).backward();
        optimizer.accumulate(part.size(0));
      }
      optimizer.step();
    }
    return weight.detach().to_vector<float>();
  };
  for (const Rule& rule : std::vector<Rule>{SGD{.lr = 0.1}, AdamW{.lr = 0.1}, Adagrad{.lr = 0.1},
                                            LAMB{.lr = 0.1}, Muon{.lr = 0.1}}) {
    const std::vector<float> whole = trained(rule, {7});
    EXPECT_LT(whole[0], 0.99) << rule.index();
    EXPECT_THAT(trained(rule, {1, 6}), testing::Pointwise(testing::FloatNear(1e-5F), whole));
  }
}

TEST(Optimizer, OneRateDoesNotReplaceSeveral) {
  const auto leaf = [] { return ones({2}, {.requires_grad = true}); };
  Optimizer optimizer({{{leaf()}, SGD{.lr = 1}}, {{leaf()}, SGD{.lr = 2}}});
  EXPECT_THAT([&] { optimizer.set_lr(3); }, fails_with("name the group"));
  optimizer.set_lr(3, 1);
  EXPECT_EQ(optimizer.scheduled_lr(0), 1);
  EXPECT_EQ(optimizer.scheduled_lr(1), 3);
}

TEST(Optimizer, RulesKeepTheirKindAndAFailedLoadChangesNothing) {
  const Tensor weight = ones({2}, {.requires_grad = true});
  Optimizer optimizer({weight}, Adam{});
  optimizer.set_lr(0.5);
  EXPECT_THAT([&] { optimizer.set_rule(0, SGD{}); }, fails_with("has Adam, and not SGD"));
  NamedTensors state = Optimizer({weight}, Adam{.lr = 2}).state_dict();
  state.emplace_back("7.step", zeros({}));
  EXPECT_THAT([&] { optimizer.load_state_dict(state); }, fails_with("7.step has no place"));
  EXPECT_EQ(optimizer.scheduled_lr(), 0.5);
}

HEDDLE_ON_EACH_DEVICE(Optimizers);

}  // namespace
}  // namespace heddle::optim
