// Multi-head attention and transformer blocks. A sequence is [tokens, batch, width], or with
// `batch_first` [batch, tokens, width], or [tokens, width] alone.
#pragma once

#include <heddle/nn/layers.h>
#include <heddle/nn/norms.h>

namespace heddle::nn {

/// What is given applies together. As in PyTorch's modules, and unlike `AttentionOptions::mask`, a
/// bool is true where a key is hidden; a float is added to the score.
struct AttentionMasks {
  /// [queries, keys] or [batch * heads, queries, keys].
  Tensor mask = {};
  /// [batch, keys].
  Tensor key_padding = {};
  bool causal = false;
};

struct MultiheadOptions {
  double dropout = 0;
  bool bias = true;
  /// The widths of the keys and the values, where they are not the queries'.
  std::optional<std::int64_t> key_width = {};
  std::optional<std::int64_t> value_width = {};
  bool batch_first = false;
};

/// A query that sees no key gives the output's bias alone.
class MultiheadAttention : public Module {
 public:
  struct Weighted {
    Tensor output;
    /// [batch, heads, queries, keys], after dropout.
    Tensor weights;
  };

  MultiheadAttention(std::int64_t width, std::int64_t heads, const MultiheadOptions& attention = {},
                     const ModuleOptions& options = {});

  Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionMasks& masks = {}) const;
  /// It stores every score, which `forward` does not.
  Weighted forward_with_weights(const Tensor& query, const Tensor& key, const Tensor& value,
                                const AttentionMasks& masks = {}) const;

  std::int64_t width() const { return width_; }
  std::int64_t heads() const { return heads_; }
  bool batch_first() const { return batch_first_; }
  double dropout_probability() const { return dropout_; }

 private:
  /// Three of [batch, heads, tokens, head size].
  std::vector<Tensor> project(const Tensor& query, const Tensor& key, const Tensor& value) const;
  Tensor join_heads(const Tensor& mixed, bool is_batched) const;

  std::int64_t width_;
  std::int64_t heads_;
  double dropout_;
  bool batch_first_;
};

struct TransformerOptions {
  std::int64_t feedforward_width = 2048;
  double dropout = 0.1;
  /// It is not registered, so it cannot have parameters.
  Lambda::Function activation = [](const Tensor& x) { return relu(x); };
  double epsilon = 1e-5;
  bool batch_first = false;
  /// Normalises each branch's input, and not its sum with the residual.
  bool norm_first = false;
  bool bias = true;
};

/// What the two blocks below share: residual branches, of which the last is an MLP.
class TransformerBlock : public Module {
 public:
  bool norm_first() const { return norm_first_; }

 protected:
  TransformerBlock(bool attends_to_memory, std::int64_t width, std::int64_t heads,
                   const TransformerOptions& block, const ModuleOptions& options);

  /// Adds the branch of that number, from 1, with its norm and its dropout.
  Tensor add_branch(int number, const Tensor& x, const Lambda::Function& branch) const;
  Tensor attend_to_self(const Tensor& x, const AttentionMasks& masks) const;
  Tensor feed_forward(const Tensor& x) const;

 private:
  Lambda::Function activation_;
  bool norm_first_;
};

/// With `norm_first` and a causal mask, it is a block of GPT.
class TransformerEncoderLayer : public TransformerBlock {
 public:
  TransformerEncoderLayer(std::int64_t width, std::int64_t heads,
                          const TransformerOptions& block = {}, const ModuleOptions& options = {})
      : TransformerBlock(false, width, heads, block, options) {}

  Tensor forward(const Tensor& x, const AttentionMasks& masks = {}) const;
};

class TransformerDecoderLayer : public TransformerBlock {
 public:
  TransformerDecoderLayer(std::int64_t width, std::int64_t heads,
                          const TransformerOptions& block = {}, const ModuleOptions& options = {})
      : TransformerBlock(true, width, heads, block, options) {}

  Tensor forward(const Tensor& x, const Tensor& memory, const AttentionMasks& masks = {},
                 const AttentionMasks& memory_masks = {}) const;
};

}  // namespace heddle::nn
