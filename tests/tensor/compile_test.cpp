// The generated kernels' GPU forms compile, without a spill.
#include "support/compile_only.h"
#include "tensor/tensors.h"

namespace heddle::test {
namespace {

class GeneratedForGpus : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    device_ = compile_only_device(GetParam());
    if (!device_) GTEST_SKIP() << "the compiler is absent";
  }

  Tensor make(const Shape& shape, DType dtype) const { return empty(shape, {dtype, device_}); }

  /// Runs the queue while the results are held, and gives the launches.
  std::int64_t launches(const std::vector<Tensor>& /*results*/) const {
    const std::int64_t before = device_->kernel_stats().launches;
    device_->synchronize();
    return device_->kernel_stats().launches - before;
  }

  std::optional<Device> device_;
};

TEST_P(GeneratedForGpus, PointwiseOperators) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::i64, DType::u8}) {
    const Tensor x = make({1001}, dtype);
    const Tensor y = make({1001}, dtype);
    EXPECT_EQ(launches({where(x < y, maximum(x, 1) * -y, minimum(abs(x) - y, relu(y))) / 2}), 1);
    EXPECT_EQ(launches({tanh(silu(x)) + sigmoid(log(y)) * rsqrt(sqrt(x)), pow(x, y), x == 1}), 1);
    EXPECT_EQ(launches({sin(x) * cos(y)}), 1);
  }
}

TEST_P(GeneratedForGpus, Layouts) {
  const Tensor x = make({64, 64}, DType::f16);
  EXPECT_EQ(launches({x + x.t() * x[0] - x.narrow(1, 0, 1)}), 1);
  EXPECT_EQ(launches({x.slice(1, 1).to(DType::f64)}), 1);
  EXPECT_EQ(launches({x.to(DType::boolean)}), 1);
  EXPECT_EQ(launches({make({std::int64_t{1} << 32}, DType::boolean).clone()}), 1);
}

TEST_P(GeneratedForGpus, Conversions) {
  const std::array dtypes{DType::boolean, DType::i8,  DType::i16,  DType::u32,
                          DType::i64,     DType::f16, DType::bf16, DType::f64};
  for (const DType from : dtypes) {
    const Tensor x = make({100}, from);
    std::vector<Tensor> copies{x.clone()};
    for (const DType to : dtypes) copies.push_back(x.to(to));
    EXPECT_EQ(launches(copies), 1);
  }
  EXPECT_EQ(launches({make({100}, DType::f8_e4m3).clone()}), 1);
}

TEST_P(GeneratedForGpus, Factories) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const TensorOptions options{dtype, device_};
    // Random numbers are drawn at once, by the library.
    const Tensor noise = rand({100}, options);
    const Tensor more = randn({100}, options);
    EXPECT_EQ(launches({arange(100, options) + ones({100}, options) + noise * more}), 1);
  }
}

TEST_P(GeneratedForGpus, Reductions) {
  for (const DType dtype : {DType::bf16, DType::i32}) {
    const Tensor x = make({64, 64}, dtype);
    EXPECT_EQ(launches({sum(x, {0})}), 1);
    EXPECT_EQ(launches({amax(x, {1}), argmax(x, 1)}), 1);
    const Tensor large = make({1 << 22}, dtype);
    EXPECT_EQ(launches({sum(large), argmax(large)}), 2);
  }
}

TEST_P(GeneratedForGpus, RowsInRegistersAndInLoops) {
  // The library would take an input in memory, and on Hopper the widths between the last two.
  for (const std::int64_t width : {768, 16384, 300007}) {
    const Tensor out = softmax(make({512, width}, DType::bf16) * 2, 1);
    EXPECT_EQ(launches({out}), 1);
  }
  EXPECT_EQ(launches({softmax(make({64, 96, 1024}, DType::bf16), 1)}), 1);
}

TEST_P(GeneratedForGpus, NormsAndActivationsWithTheirGradients) {
  const Tensor x = make({32768, 4096}, DType::bf16).requires_grad_();
  const Tensor weight = make({4096}, DType::bf16).requires_grad_();
  const auto forward_and_backward = [&](const Tensor& y) {
    EXPECT_EQ(launches({y}), 1);
    EXPECT_EQ(
        launches(autograd::grad({y}, {x, weight}, {.grad_outputs = {make(y.shape(), y.dtype())}})),
        2);
  };
  const auto norm = [&] {
    const Tensor wide = x.to(DType::f32);
    return (wide * rsqrt(mean(wide * wide, {-1}, true) + 1e-6)).to(DType::bf16) * weight;
  };
  const auto activation = [&] {
    const Tensor y = x + weight;
    return 0.5 * y * (1 + tanh(0.797884 * (y + 0.044715 * pow(y, 3))));
  };
  const Tensor normalised = norm();
  forward_and_backward(normalised);
  const Tensor activated = activation();
  forward_and_backward(activated);
}

TEST_P(GeneratedForGpus, Epilogues) {
  const Tensor x = make({4, 1024, 512}, DType::bf16);
  const Tensor weight = make({4096, 512}, DType::bf16);
  const Tensor residual = make({4, 1024, 4096}, DType::bf16);
  const auto layer = [&](const Tensor& input, const Tensor& added) {
    return tanh(linear(input, weight, make({4096}, DType::bf16))) * 0.5 + added;
  };
  const Tensor tiled = layer(x, residual);
  EXPECT_EQ(launches({tiled}), 1);
  const Tensor single = layer(x[0][0], residual[0][0]);
  EXPECT_EQ(launches({single}), 1);
}

HEDDLE_WITH_EACH_CUDA_COMPILER(GeneratedForGpus);
HEDDLE_FOR_EACH_AMD_GPU(GeneratedForGpus);

}  // namespace
}  // namespace heddle::test
