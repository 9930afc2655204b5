// Linear layers, embeddings, dropout and activations. For other functions, see `Lambda`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <heddle/nn/containers.h>

namespace heddle::nn {

/// A layer whose "weight" is a matrix, or else is quantised.
class MatrixLayer : public Layer {
 public:
  /// Undefined while the weights are quantised.
  const Tensor& weight() const { return get_tensor("weight"); }
  std::optional<QuantizedWeight> quantized_weight() const;
  /// Shares those, which have the shape of the weights, in their place. They are the buffers
  /// "codes", "scales" and "zeros", all of integers, so that `to` never rounds a scale.
  void set_quantized_weight(const QuantizedWeight& weight);

  /// That of the weights, or of what they were before they were quantised. `to` changes it.
  DType dtype() const;
  /// [out, in], whether the weights are quantised or transposed.
  Shape shape() const;
  /// Whether "weight" is [in, out], as in GPT-2. Quantised weights never are.
  bool is_transposed() const { return is_transposed_; }

 protected:
  explicit MatrixLayer(bool is_transposed = false) : is_transposed_(is_transposed) {}

 private:
  bool is_transposed_;
  std::optional<QuantizedWeight::Format> format_;
  DType scale_dtype_ = DType::f32;
};

/// LoRA: a layer's weights [out, in] count as `weights + scale() * up * down`.
struct Lora {
  /// [rank, in], which PEFT calls A.
  Tensor down;
  /// [out, rank], which it calls B.
  Tensor up;
  double alpha = 1;
  bool rslora = false;
  /// Drops inputs of `down`, while the layer is training and gradients are on.
  double dropout = 0;

  /// `alpha / rank`, or with `rslora`, `alpha / sqrt(rank)`.
  double scale() const;
};

class Linear : public MatrixLayer {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, bool bias = true,
         const ModuleOptions& options = {});
  /// Shares `weight` [out, in] and an optional `bias` [out], which ties them to their other users.
  /// They keep their `requires_grad`.
  explicit Linear(const Tensor& weight, const Tensor& bias = {}) : Linear(weight, bias, false) {}
  /// The same for a `weight` [in, out].
  static Linear transposed(const Tensor& weight, const Tensor& bias = {}) {
    return {weight, bias, true};
  }

  Tensor forward(const Tensor& x) const override;
  /// `fused_linear`, with this module's bias and LoRA in place of the fusion's.
  Tensor forward(const Tensor& x, LinearFusion fusion) const;

  /// Undefined where there is none.
  const Tensor& bias() const { return get_tensor("bias"); }

  std::optional<Lora> lora() const;
  /// Shares the two matrices as the parameters "lora_A.weight" and "lora_B.weight", in the place of
  /// any before. They keep their `requires_grad`.
  void set_lora(const Lora& lora);
  void remove_lora();

 private:
  Linear(const Tensor& weight, const Tensor& bias, bool is_transposed);

  /// Without its tensors, which are found by name.
  std::optional<Lora> lora_;
};

/// Linear layers that take one input and share one storage, so that they run as one product whose
/// columns are theirs side by side. The owner gains a `Linear` for each part, on a view of it.
class PackedLinear {
 public:
  struct Part {
    std::string name;
    std::int64_t out_features;
  };

  PackedLinear(Module& owner, std::int64_t in_features, const std::vector<Part>& parts,
               bool bias = true, const ModuleOptions& options = {});

  /// The parts are copied together first if they need gradients, or lie side by side no longer.
  /// Quantised parts are never copied: each run of them that lies side by side in one format is a
  /// product of its own.
  Tensor forward(const Tensor& x, LinearFusion fusion = {}) const;

 private:
  friend struct Registry;
  PackedLinear() = default;

  std::vector<std::shared_ptr<Linear>> parts_;
};

class Embedding : public MatrixLayer {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
            const ModuleOptions& options = {});
  /// The row `padding_index` starts as zeros, and gets no gradient.
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
            std::optional<std::int64_t> padding_index, const ModuleOptions& options);

  Tensor forward(const Tensor& ids) const override;
  std::optional<std::int64_t> padding_index() const { return padding_index_; }

 private:
  std::optional<std::int64_t> padding_index_;
};

class Dropout : public Layer {
 public:
  explicit Dropout(double probability = 0.5) { set_probability(probability); }

  Tensor forward(const Tensor& x) const override { return dropout(x, probability_, is_training()); }
  double probability() const { return probability_; }
  void set_probability(double probability);

 private:
  double probability_ = 0;
};

struct Flatten : Lambda {
  explicit Flatten(int start_dim = 1, int end_dim = -1)
      : Lambda([=](const Tensor& x) { return x.flatten(start_dim, end_dim); }) {}
};

struct ReLU : Lambda {
  ReLU() : Lambda([](const Tensor& x) { return relu(x); }) {}
};

struct GELU : Lambda {
  explicit GELU(Gelu form = Gelu::exact)
      : Lambda([form](const Tensor& x) { return gelu(x, form); }) {}
};

struct SiLU : Lambda {
  SiLU() : Lambda([](const Tensor& x) { return silu(x); }) {}
};

}  // namespace heddle::nn
