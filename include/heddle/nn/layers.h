// The modules of a transformer. Their parameters start as PyTorch's do.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <heddle/nn/module.h>

namespace heddle::nn {

class Linear : public Module {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, bool bias = true,
         const ModuleOptions& options = {});
  /// Shares `weight` [out, in] and an optional `bias` [out], which ties them to their other users.
  explicit Linear(const Tensor& weight, const Tensor& bias = {});

  Tensor forward(const Tensor& x) const;
  /// `fused_linear`, with this module's bias in place of the fusion's.
  Tensor forward(const Tensor& x, LinearFusion fusion) const;

  const Tensor& weight() const { return weight_; }
  /// Undefined where there is none.
  const Tensor& bias() const { return bias_; }

 private:
  Tensor weight_;
  Tensor bias_;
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

  Tensor forward(const Tensor& x, const LinearFusion& fusion = {}) const {
    return whole_.forward(x, fusion);
  }

 private:
  Linear whole_;
};

class Embedding : public Module {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
            const ModuleOptions& options = {});

  Tensor forward(const Tensor& ids) const { return embedding(ids, weight_); }
  const Tensor& weight() const { return weight_; }

 private:
  Tensor weight_;
};

/// Normalises along the last axis, which has `size` elements.
class RMSNorm : public Module {
 public:
  explicit RMSNorm(std::int64_t size, float epsilon = 1e-6F, const ModuleOptions& options = {});

  Tensor forward(const Tensor& x) const { return rms_norm(x, weight_, epsilon_); }
  /// `fusion` with this norm before it, for the linear layer that follows.
  LinearFusion before(LinearFusion fusion = {}) const;

  const Tensor& weight() const { return weight_; }
  float epsilon() const { return epsilon_; }

 private:
  Tensor weight_;
  float epsilon_;
};

}  // namespace heddle::nn
