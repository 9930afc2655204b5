// The C++ side of the hybrid layers. tests/python compares their values with the oracles.
#include <heddle/nn.h>

#include <thread>

#include "support/devices.h"
#include "support/errors.h"

namespace heddle::nn {
namespace {

CompressedAttention small_csa() {
  return {24,
          Compression::csa,
          {.heads = 2,
           .head_size = 16,
           .query_rank = 12,
           .groups = 2,
           .output_rank = 8,
           .window = 5,
           .top_k = 3,
           .index_heads = 24,
           .index_head_size = 8,
           .rotary = {4}}};
}

TEST(HybridLayers, EveryParameterGetsAGradient) {
  const CompressedAttention attention = small_csa();
  const HyperConnection around(24);
  const HyperHead head(24);
  Tensor indexer_loss;
  const Tensor streams = around.forward(randn({2, 27, 4, 24}), [&](const Tensor& x) {
    const IndexedAttention result = attention.forward_with_loss(x);
    indexer_loss = result.indexer_loss;
    return result.output;
  });
  (mean(square(head(streams))) + indexer_loss).backward();
  for (const Module* module : std::array<const Module*, 3>{&attention, &around, &head}) {
    for (const auto& [name, parameter] : module->named_parameters())
      EXPECT_GT(norm(parameter.grad()).item<float>(), 0) << name;
  }
}

TEST(CompressedCache, ForksGoOnInThreadsOfTheirOwn) {
  const NoGrad untaped;
  const CompressedAttention attention = small_csa();
  const Tensor past = randn({2, 27, 24});
  CompressedCache cache = attention.make_cache(2);
  attention.forward(past, cache);
  const std::array futures{randn({2, 300, 24}), randn({2, 300, 24})};
  std::array<std::vector<Tensor>, 2> results;
  {
    std::vector<std::jthread> threads;
    threads.reserve(futures.size());
    for (std::size_t i = 0; i < futures.size(); ++i) {
      threads.emplace_back([&, i, own = cache.fork()]() mutable {
        for (const Tensor& part : futures.at(i).split(20, 1)) {
          const NoGrad here_too;
          results.at(i).push_back(attention.forward(part, own));
        }
      });
    }
  }
  for (std::size_t i = 0; i < futures.size(); ++i) {
    const Tensor whole = attention.forward(cat({past, futures.at(i)}, 1));
    EXPECT_TRUE(allclose(cat(results.at(i), 1), whole.slice(1, 27), 1e-4, 1e-5));
  }
  EXPECT_EQ(cache.length(), 27);
}

TEST(CompressedAttention, RefusesAParameterOfAnotherShape) {
  CompressedAttention attention = small_csa();
  attention.set_tensor("sinks", zeros({1}));
  EXPECT_THAT([&] { attention.forward(zeros({1, 3, 24})); },
              test::fails_with<ValueError>("sinks must have the shape [2]"));
}

}  // namespace
}  // namespace heddle::nn
