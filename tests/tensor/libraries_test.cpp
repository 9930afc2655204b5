// The library calls that no tensor operator makes, against the operators that do the same. Those
// are held to PyTorch in tests/python.
#include <heddle/libs.h>

#include "tensor/tensors.h"

namespace heddle::test {
namespace {

class OnBuffers : public TensorTest {
 protected:
  OnBuffers() { manual_seed(1); }

  static Tensor normal(const Shape& shape) { return randn(shape, on()); }
  static Tensor leaf(const Shape& shape) { return normal(shape).requires_grad_(); }
  static View view(const Tensor& x) { return x.detach().buffer_view(); }
  static Stream stream() { return device().stream(); }
  static void expect_near(const Tensor& found, const Tensor& expected) {
    EXPECT_THAT(floats(found), testing::Pointwise(testing::FloatNear(1e-4F), floats(expected)));
  }
};

TEST_P(OnBuffers, ChannelsAreNormalized) {
  const Tensor weight = normal({6});
  const Tensor bias = normal({6});
  for (const MemoryFormat format : {MemoryFormat::contiguous, MemoryFormat::channels_last}) {
    const Tensor x = (normal({3, 6, 7, 11}) + 30).contiguous(format);
    const Tensor out = empty_like(x);
    dnn::group_norm(stream(), view(out), view(x), 2, {view(weight), view(bias)});
    expect_near(out, group_norm(x, 2, weight, bias));
    const Tensor ours = ones({2, 6}, on());
    const Tensor theirs = ours.clone();
    for (const bool training : {true, false}) {
      dnn::batch_norm(stream(), view(out), view(x), {view(ours[0]), view(ours[1]), training, 0.9},
                      {view(weight), view(bias)});
      expect_near(out, batch_norm(x, theirs[0], theirs[1], weight, bias, training, 0.9));
      expect_near(ours, theirs);
    }
  }
}

TEST_P(OnBuffers, ElementsHaveLossesAndGradients) {
  const Tensor x = (0.1 + 0.8 * rand({5, 7}, on())).requires_grad_();
  const Tensor target = rand({7, 5}, on()).t();
  const Tensor scales = normal({5, 7});
  const Tensor both = empty({2, 5, 7}, on());
  const dnn::LossOutputs out{view(both[0]), view(both[1]), view(scales)};
  const auto expect = [&](const Tensor& losses) {
    expect_near(both, stack({losses, autograd::grad({losses}, {x}, {{scales}})[0]}));
  };
  constexpr LossReduction kNone = LossReduction::none;
  dnn::mse_loss(stream(), out, view(x), view(target));
  expect(mse_loss(x, target, kNone));
  dnn::l1_loss(stream(), out, view(x), view(target));
  expect(l1_loss(x, target, kNone));
  dnn::smooth_l1_loss(stream(), out, view(x), view(target), 0.3);
  expect(smooth_l1_loss(x, target, kNone, 0.3));
  dnn::binary_cross_entropy(stream(), out, view(x), view(target));
  expect(binary_cross_entropy(x, target, {}, kNone));
  dnn::binary_cross_entropy_with_logits(stream(), out, view(x), view(target));
  expect(binary_cross_entropy_with_logits(x, target, {}, kNone));
}

TEST_P(OnBuffers, ExpertsRunForwardAndBackward) {
  const ExpertChoices choices = route_experts(normal({9, 5}), 2);
  const std::vector<Tensor> inputs{(normal({9, 8}) / 3).requires_grad_(),
                                   choices.weights.requires_grad_(), leaf({5, 6, 8}),
                                   leaf({5, 8, 3})};
  const auto views = [](const std::vector<Tensor>& all) {
    return dnn::ExpertInputs{view(all[0]), view(all[1]), view(all[2]), view(all[3])};
  };
  const auto places = [](const Shape& shape) { return view(empty(shape, on(DType::i32))); };
  const dnn::Dispatch plan{places({5}), places({9, 2}), places({18})};
  dnn::plan_dispatch(stream(), plan, view(choices.experts));
  const Tensor out = empty({9, 8}, on());
  dnn::swiglu_experts(stream(), view(out), views(inputs), plan);
  const Tensor expected = swiglu_experts(inputs[0], choices, inputs[2], inputs[3]);
  expect_near(out, expected);

  const Tensor slope = normal({9, 8});
  const std::vector<Tensor> wanted = autograd::grad({expected}, inputs, {{slope}});
  const std::vector<Tensor> found{empty_like(wanted[0]), empty_like(wanted[1]),
                                  empty_like(wanted[2]), empty_like(wanted[3])};
  dnn::swiglu_experts_backward(stream(), views(found), view(slope), views(inputs), plan);
  for (int i = 0; i < 4; ++i) expect_near(found[i], wanted[i]);
}

TEST_P(OnBuffers, SparseMatricesAreMadeAndCombined) {
  const Tensor x = relu(normal({6, 6}) - 0.5);
  const Tensor y = relu(normal({6, 6}));
  const auto dense = [](const sparse::Matrix& a) {
    Tensor out = empty(a.pattern.shape(), on());
    sparse::to_dense(stream(), view(out), a);
    return out;
  };
  const sparse::Matrix a = sparse::from_dense(stream(), view(x), {sparse::Format::bsr, 1, {2, 3}});
  const sparse::Matrix b =
      sparse::convert(stream(), sparse::from_dense(stream(), view(y)), {sparse::Format::ell});
  expect_near(dense(sparse::add(stream(), a, b, 2, -3)), 2 * x - 3 * y);
  expect_near(dense(sparse::spgemm(stream(), b, a)), matmul(y, x));
  sparse::sddmm(stream(), b, view(x), view(y), {2, 3});
  expect_near(dense(b), where(y > 0, 2 * matmul(x, y) + 3 * y, 0));
}

INSTANTIATE_TEST_SUITE_P(, OnBuffers, testing::ValuesIn(device_names()), OnEachDevice::label);

}  // namespace
}  // namespace heddle::test
