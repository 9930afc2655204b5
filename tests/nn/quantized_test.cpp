// Modules with quantised weights, against the same modules on those weights decoded.
#include <heddle/nn.h>

#include "support/devices.h"
#include "support/errors.h"

namespace heddle::nn {
namespace {

using QuantizedModules = test::OnEachDevice;
using Format = QuantizedWeight::Format;

void expect_near(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(actual.shape(), expected.shape());
  EXPECT_LE(amax(abs(actual - expected)).item<float>(), 1e-4 * amax(abs(expected)).item<float>());
}

/// Gives the twin the values that the layer then has.
void quantize_beside(MatrixLayer& layer, const MatrixLayer& twin, Format format) {
  const auto weight = QuantizedWeight::quantize(layer.weight(), format, 32);
  layer.set_quantized_weight(weight);
  twin.weight().detach().copy_(weight.dequantize());
}

struct ThreeParts : Module {
  explicit ThreeParts(const Device& device)
      : packed(*this, 64, {{"a", 16}, {"b", 8}, {"c", 8}}, true,
               {.device = device, .requires_grad = false}) {}
  Linear& part(std::size_t i) const { return dynamic_cast<Linear&>(*named_children()[i].second); }
  PackedLinear packed;
};

TEST_P(QuantizedModules, PackedPartsMayDifferInFormat) {
  ThreeParts mixed(device());
  ThreeParts twin(device());
  twin.load_state_dict(mixed.state_dict());
  quantize_beside(mixed.part(0), twin.part(0), Format::int4);
  quantize_beside(mixed.part(2), twin.part(2), Format::int8);
  const TensorOptions here{.device = device()};
  const Tensor x = randn({2, 64}, here);
  const LinearFusion gated{
      .norm_weight = randn({64}, here), .swiglu = true, .residual = randn({2, 16}, here)};
  expect_near(mixed.packed.forward(x, gated), twin.packed.forward(x, gated));

  const Tensor caches = zeros({2, 1, 2, 2, 8}, here);
  const Tensor angles = randn({2, 8}, here);
  const Tensor slots = arange(2, {DType::i32, device()});
  expect_near(mixed.packed.forward(x, {.heads = {angles, 3, caches[0], slots}}),
              twin.packed.forward(x, {.heads = {angles, 3, caches[1], slots}}));
  expect_near(caches[0], caches[1]);

  std::vector<Tensor> gradients;
  for (const ThreeParts* module : {&mixed, &twin}) {
    const Tensor input = x.clone().requires_grad_();
    sum(module->packed.forward(input, gated)).backward();
    gradients.push_back(input.grad());
  }
  expect_near(gradients[0], gradients[1]);
}

TEST(QuantizedModule, ConvertingRoundsNoScale) {
  Embedding table(5, 64);
  const Embedding twin(5, 64);
  quantize_beside(table, twin, Format::nf4);
  const Tensor ids = tensor({4, 0, 4});
  EXPECT_TRUE(equal(table(ids), twin(ids)));
  table.to(DType::bf16);
  EXPECT_TRUE(table.parameters().empty());
  EXPECT_TRUE(equal(table(ids), twin(ids).to(DType::bf16)));
  EXPECT_TRUE(equal(table.quantized_weight().value().dequantize(), twin.weight()));
  EXPECT_THAT([&] { table(tensor({5})).to_vector<float>(); }, testing::Throws<Error>());
  EXPECT_THAT([&] { Linear(64, 4).set_quantized_weight(table.quantized_weight().value()); },
              test::fails_with<ValueError>("cannot take the place of [4, 64]"));
}

HEDDLE_ON_EACH_DEVICE(QuantizedModules);

}  // namespace
}  // namespace heddle::nn
