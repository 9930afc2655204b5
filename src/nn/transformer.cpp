#include <heddle/nn/transformer.h>

#include "base/fail.h"

namespace heddle::nn {

TransformerBlock::TransformerBlock(bool attends_to_memory, std::int64_t width, std::int64_t heads,
                                   const TransformerOptions& block, const ModuleOptions& options)
    : activation_(block.activation), norm_first_(block.norm_first) {
  HEDDLE_REQUIRE(activation_ != nullptr, "TransformerBlock: the activation is empty");
  const MultiheadOptions attention{
      .dropout = block.dropout, .bias = block.bias, .batch_first = block.batch_first};
  register_module("self_attn", MultiheadAttention(width, heads, attention, options));
  if (attends_to_memory)
    register_module("multihead_attn", MultiheadAttention(width, heads, attention, options));
  register_module("linear1", Linear(width, block.feedforward_width, block.bias, options));
  register_module("dropout", Dropout(block.dropout));
  register_module("linear2", Linear(block.feedforward_width, width, block.bias, options));
  const int branches = attends_to_memory ? 3 : 2;
  for (int number = 1; number <= branches; ++number) {
    register_module(fmt::format("norm{}", number),
                    LayerNorm({width}, {.epsilon = block.epsilon, .bias = block.bias}, options));
  }
  for (int number = 1; number <= branches; ++number)
    register_module(fmt::format("dropout{}", number), Dropout(block.dropout));
}

Tensor TransformerBlock::add_branch(int number, const Tensor& x,
                                    const Lambda::Function& branch) const {
  const auto& norm = child<Layer>(fmt::format("norm{}", number));
  const auto& drop = child<Layer>(fmt::format("dropout{}", number));
  if (norm_first_) return x + drop(branch(norm(x)));
  const Tensor sum = x + drop(branch(x));
  return norm(sum);
}

Tensor TransformerBlock::attend_to_self(const Tensor& x, const AttentionMasks& masks) const {
  return add_branch(1, x, [&](const Tensor& y) {
    return child<MultiheadAttention>("self_attn").forward(y, y, y, masks);
  });
}

Tensor TransformerBlock::feed_forward(const Tensor& x) const {
  // A statement each, so that no result is held, and thus stored, longer than it is needed.
  Tensor hidden = activation_(child<Layer>("linear1")(x));
  hidden = child<Layer>("dropout")(hidden);
  return child<Layer>("linear2")(hidden);
}

Tensor TransformerEncoderLayer::forward(const Tensor& x, const AttentionMasks& masks) const {
  return add_branch(2, attend_to_self(x, masks), [&](const Tensor& y) { return feed_forward(y); });
}

Tensor TransformerDecoderLayer::forward(const Tensor& x, const Tensor& memory,
                                        const AttentionMasks& masks,
                                        const AttentionMasks& memory_masks) const {
  const Tensor informed = add_branch(2, attend_to_self(x, masks), [&](const Tensor& y) {
    return child<MultiheadAttention>("multihead_attn").forward(y, memory, memory, memory_masks);
  });
  return add_branch(3, informed, [&](const Tensor& y) { return feed_forward(y); });
}

}  // namespace heddle::nn
