// Seeded random programs give the same fused as one call at a time. They compute in integers, so
// any difference is an error. HEDDLE_TEST_SEEDS=FIRST:COUNT runs other seeds, on every device.
#include <random>

#include "tensor/fusion_checks.h"

namespace heddle::test {
namespace {

class RandomProgram {
 public:
  explicit RandomProgram(unsigned seed) : random_(seed) {}

  /// A few of the tensors that it made.
  Results run() {
    const Shape shapes[] = {{4, 4}, {2, 3, 4}, {6, 6, 2}, {1, 5}, {20, 64}, {36, 36}, {3, 7, 60}};
    shape_ = shapes[below(std::size(shapes))];
    for (int i = 0; i < 3; ++i) all_.push_back(input());
    for (int calls = 4 + below(20); calls > 0; --calls) all_.push_back(next());
    Results kept{all_.back()};
    for (const Tensor& tensor : std::exchange(all_, {})) {
      if (below(5) == 0) kept.push_back(tensor);
    }
    return kept;
  }

 private:
  int below(std::size_t count) { return static_cast<int>(random_() % count); }

  Tensor input() {
    std::vector<std::int32_t> values(element_count(shape_));
    for (std::int32_t& value : values) value = below(19) - 9;
    return from_host(values.data(), DType::i32, shape_, TensorTest::on());
  }

  Tensor any() {
    const std::size_t reach = below(3) == 0 ? all_.size() : 2;
    return all_[all_.size() - 1 - below(reach)];
  }

  /// One that broadcasts to `x`.
  Tensor partner(const Tensor& x) {
    for (int tries = 0; tries < 8; ++tries) {
      Tensor y = all_[below(all_.size())];
      const auto fits = [](std::int64_t a, std::int64_t b) { return a == 1 || a == b; };
      if (y.dim() <= x.dim() &&
          std::equal(y.shape().rbegin(), y.shape().rend(), x.shape().rbegin(), fits))
        return y;
    }
    return x;
  }

  Tensor viewed(const Tensor& x) {
    if (x.dim() == 0) return x.unsqueeze(0);
    const int axis = below(x.dim());
    switch (below(5)) {
      case 0:
        return x.transpose(axis, -1);
      case 1:
        return x.narrow(axis, x.size(axis) / 2, (x.size(axis) + 1) / 2);
      case 2:
        return x.reshape({-1, x.size(-1)});
      case 3:
        return x.numel() == element_count(shape_) ? x.reshape(shape_) : x.unsqueeze(-1);
      default:
        return x.numel() % 2 == 0 ? x.reshape({2, -1}) : x.flatten();
    }
  }

  Tensor reduced(const Tensor& x) {
    if (x.dim() == 0) return sum(x);
    Dims dims{below(2) == 0 ? x.dim() - 1 : below(x.dim())};
    if (dims[0] != 0 && below(4) == 0) dims.push_back(0);
    const bool keepdim = below(3) > 0;
    const int kind = below(4);
    if (kind == 0) return argmax(x, dims[0], keepdim);
    return kind == 1 ? amax(x, dims, keepdim) : sum(x, dims, keepdim).to(DType::i32);
  }

  Tensor next() {
    const Tensor x = any();
    const Tensor y = partner(x);
    switch (below(12)) {
      case 0:
      case 1:
        return viewed(x);
      case 2:
      case 3:
        return reduced(x);
      case 4:
        return x.add_(y);
      case 5:
        return x * y + below(5);
      case 6:
        return where(x > y, x, -y);
      case 7: {
        const Tensor whole = all_[below(all_.size())];
        return whole - partner(whole);
      }
      case 8: {
        if (x.dim() < 2 || x.size(-1) > 64) return -x;
        const Tensor factor = FusionTest::eighths({x.size(-1), x.size(-1)}) * 0 + 1;
        return (matmul((x > 0).to(DType::f32), factor) + (y > 0)).to(DType::i32);
      }
      default:
        return x.dim() == 0 ? x + y : x - amax(x + y, {below(x.dim())}, true);
    }
  }

  std::mt19937 random_;
  Shape shape_;
  Results all_;
};

using RandomFusion = FusionTest;

TEST_P(RandomFusion, FusedEqualsUnfused) {
  unsigned first = 0;
  unsigned count = GetParam() == "check:0" ? 100 : 0;
  if (const char* seeds = std::getenv("HEDDLE_TEST_SEEDS")) {
    ASSERT_EQ(std::sscanf(seeds, "%u:%u", &first, &count), 2);
  }
  if (count == 0) GTEST_SKIP() << "one device that compiles nothing is enough";
  for (unsigned seed = first; seed < first + count; ++seed) {
    const Results fused = RandomProgram(seed).run();
    device().synchronize();
    const Results expected = unfused([&] { return RandomProgram(seed).run(); });
    for (std::size_t i = 0; i < fused.size(); ++i) {
      ASSERT_EQ(fused[i].to_vector<std::int64_t>(), expected[i].to_vector<std::int64_t>())
          << "seed " << seed << ", result " << i;
    }
  }
}

HEDDLE_ON_EACH_DEVICE(RandomFusion);

}  // namespace
}  // namespace heddle::test
