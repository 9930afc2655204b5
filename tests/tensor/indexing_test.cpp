#include "tensor/tensors.h"

namespace heddle::test {
namespace {

using testing::ElementsAre;
using Indexing = TensorTest;

TEST_P(Indexing, ReadsAndWritesAsPythonsBracketsDo) {
  const Tensor x = counting({2, 3, 4});
  const Tensor part = index(x, {1, Slice{.step = 2}, Ellipsis{}, NewAxis{}});
  EXPECT_EQ(part.shape(), (Shape{2, 4, 1}));
  EXPECT_TRUE(part.shares_storage_with(x));
  const Tensor ends = tensor({0, -1});
  index_put_(x, {ends, 0, ends}, 100, /*accumulate=*/true);
  EXPECT_THAT(floats(index(x, {ends, Slice{0, 2}, ends})), ElementsAre(100, 4, 115, 19));
  EXPECT_THAT([&] { index(x, {ends + 2}); },
              fails_with<IndexError>("index: the index 2 is outside an axis of size 2"));
}

TEST_P(Indexing, JoinsAnEmptyPart) {
  EXPECT_EQ(cat({counting({2, 3}), empty({2, 0}, on())}, 1).shape(), (Shape{2, 3}));
}

TEST_P(Indexing, CanBeCapturedUnlessItCounts) {
  const Tensor x = counting({4});
  const Tensor at = tensor({1}, on());
  const Tensor out = zeros({}, on());
  const Graph graph = Graph::capture(stream(), [&] {
    index_put_(x, {x > 2}, -1);
    out.copy_(index(x, {at[0]}));
    EXPECT_THAT([&] { index(x, {x > 2}); }, fails_with<ValueError>("a capture cannot wait"));
  });
  at.fill_(3);
  graph.launch(stream());
  EXPECT_EQ(out.item<float>(), -1);
  at.fill_(4);
  const auto replay = [&] {
    graph.launch(stream());
    stream().synchronize();
  };
  EXPECT_THAT(replay, fails_with<KernelError>("index: the index 4 is outside an axis of size 4"));
}

TEST_P(Indexing, ReachesPastTwoToTheThirtyFirst) {
  const Target& target = device().target();
  if (target.backend == "check" || target.max_buffer_bytes > 0)
    GTEST_SKIP() << "too large to interpret or to bind";
  constexpr std::int64_t kCount = (std::int64_t{1} << 31) + 5;
  const Tensor flags = zeros({kCount}, on(DType::boolean));
  const Tensor places = tensor<std::int64_t>({7, kCount - 1});
  index_fill_(flags, 0, places, true);
  EXPECT_THAT(nonzero(flags).to_vector<std::int64_t>(), ElementsAre(7, kCount - 1));
  EXPECT_THAT(gather(flags, 0, places).to_vector<bool>(), ElementsAre(true, true));
}

HEDDLE_ON_EACH_DEVICE(Indexing);

}  // namespace
}  // namespace heddle::test
