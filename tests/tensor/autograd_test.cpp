// The tape from C++. Gradients are compared with PyTorch's in tests/python.
#include <thread>

#include "tensor/tensors.h"

namespace heddle::test {
namespace {

using autograd::CheckpointPolicy;
using testing::Each;
using testing::ElementsAre;

class Autograd : public TensorTest {
 protected:
  static Tensor leaf(const Shape& shape) { return counting(shape).requires_grad_(); }
};

TEST_P(Autograd, FlowsThroughViewsWritesHooksAndAFunction) {
  const Tensor x = leaf({4});
  const HookHandle doubling = x.register_hook([](const Tensor& grad) { return grad * 2; });
  const autograd::Function reversed{
      "reversed",
      [](auto&, const autograd::Tensors& in) { return autograd::Tensors{in[0].clone()}; },
      [](auto&, const autograd::Tensors& grads) { return autograd::Tensors{-grads[0]}; }};
  const Tensor y = x * x;
  y.narrow(0, 2, 2).copy_(reversed({x.narrow(0, 0, 2)})[0]);
  sum(y).backward({}, /*retain_graph=*/true);
  EXPECT_THAT(floats(x.grad()), ElementsAre(-2, 2, 0, 0));
  doubling.remove();
  sum(y).backward();
  EXPECT_THAT(floats(x.grad()), ElementsAre(-3, 3, 0, 0));
  EXPECT_THAT([&] { sum(y).backward(); }, fails_with("retain_graph"));
}

TEST_P(Autograd, AKernelCannotDropAGradientSilently) {
  const Tensor x = leaf({4});
  EXPECT_THAT([&] { x.buffer_view(); }, fails_with("autograd::Function"));
  const NoGrad no_grad;
  EXPECT_EQ(x.buffer_view().size(0), 4);
}

TEST_P(Autograd, AKernelsWriteDoesNotReachWhatIsRecomputed) {
  const Tensor x = leaf({4});
  const Tensor shift = counting({4});
  const Tensor loss = sum(square(x + shift));
  stream().zero(shift.buffer_view().buffer());
  loss.backward();
  EXPECT_THAT(floats(x.grad()), ElementsAre(0, 4, 8, 12));
}

TEST_P(Autograd, AWholeStepReplaysFromAGraph) {
  const Tensor weights = leaf({4});
  const Tensor target = ones({4}, on());
  const Tensor stale = sum(square(weights - target));
  const Graph step = Graph::capture(stream(), [&] {
    const Tensor grad = autograd::grad({sum(square(weights - target))}, {weights})[0];
    const NoGrad no_grad;
    weights.sub_(grad, 0.25);
  });
  for (int i = 0; i < 2; ++i) step.launch(stream());
  EXPECT_THAT(floats(weights), ElementsAre(0.75, 1, 1.25, 1.5));
  // It could only be computed again from the new weights.
  try {
    stale.backward();
    EXPECT_THAT(floats(weights.grad()), ElementsAre(-2, 0, 2, 4));
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), testing::HasSubstr("captured after the forward pass"));
  }
}

TEST_P(Autograd, ThreadsAddToOneLeafWithModesOfTheirOwn) {
  const Tensor x = leaf({4});
  const Tensor shared = x * 3;
  const NoGrad no_grad;
  const Autocast autocast(DType::bf16);
  {
    std::vector<std::jthread> threads(3);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        EXPECT_FALSE(autocast_dtype("cpu"));
        for (int i = 0; i < 5; ++i) shared.backward(ones_like(x), /*retain_graph=*/true);
      });
    }
  }
  EXPECT_EQ(autocast_dtype("cpu"), DType::bf16);
  EXPECT_THAT(floats(x.grad()), Each(45));
}

TEST_P(Autograd, APolicySaysWhichLayersRunTwice) {
  const auto runs_under = [&](CheckpointPolicy policy) {
    const Tensor x = leaf({4});
    std::vector<int> runs(4);
    std::vector<autograd::Layer> layers;
    layers.reserve(runs.size());
    for (int& count : runs)
      layers.emplace_back([&count](const Tensor& h) { return ++count, relu(h); });
    autograd::checkpoint_sequential(layers, x, policy).backward(ones_like(x));
    EXPECT_THAT(floats(x.grad()), ElementsAre(0, 1, 1, 1));
    return runs;
  };
  EXPECT_THAT(runs_under(CheckpointPolicy::store_all()), ElementsAre(1, 1, 1, 1));
  EXPECT_THAT(runs_under(CheckpointPolicy::every(3)), ElementsAre(2, 1, 1, 2));
  EXPECT_THAT(runs_under(CheckpointPolicy::recompute_all()), ElementsAre(2, 2, 2, 2));
}

HEDDLE_ON_EACH_DEVICE(Autograd);

TEST(Tape, ALongChainIsWalkedAndFreedOnASmallStack) {
  constexpr int kLength = 100'000;
  const auto work = [](void*) -> void* {
    const Tensor x = ones({2, 2}, {.requires_grad = true});
    Tensor y = x;
    for (int i = 0; i < kLength; ++i) y = y.t();
    y.backward(eye(2, 2));
    EXPECT_THAT(floats(x.grad()), ElementsAre(1, 0, 0, 1));
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 2 << 20);
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, work, nullptr), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(ComplexTensors, GoToAndFromTheHost) {
  using Number = std::complex<float>;
  const Tensor z = tensor({Number(1, 2), Number(0, -1)});
  EXPECT_THAT((z * Number(0, 1)).to_vector<Number>(), ElementsAre(Number(-2, 1), Number(1, 0)));
  EXPECT_EQ(z[0].item<Number>(), Number(1, 2));
  EXPECT_THAT([&] { z[0].item<float>(); }, fails_with<ValueError>("complex"));
  EXPECT_EQ(to_string(z), "tensor([1.+2.j, 0.-1.j], dtype=complex64)");
}

}  // namespace
}  // namespace heddle::test
