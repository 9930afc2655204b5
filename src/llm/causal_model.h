#pragma once

#include <heddle/llm/model.h>
#include <heddle/nn/layers.h>

#include "llm/batch.h"
#include "llm/config.h"

namespace heddle::llm {

/// What a model remembers of its files, so that it can be saved.
struct Origin {
  /// The folder or the GGUF file, as an absolute path; empty for a model that was not loaded.
  std::string path = {};
  /// The text of `config.json`, which a GGUF file lacks.
  std::optional<std::string> settings = {};
  /// As in `WeightNames`.
  std::string (*stored_name)(const std::string& name) = nullptr;
};

/// What a family's model is made from.
struct Blueprint {
  const Config& config;
  /// Where further files, such as an image processor's settings, may be.
  std::string path = {};
  Geometry geometry;
  ModelInfo info;
  Device device;
  DType dtype;
  /// Whether the output layer is the embedding table.
  bool tied;
  Origin origin = {};
  /// Whether it starts from random parameters, to be trained.
  bool is_new = false;

  /// Unless it is new, the checkpoint fills the parameters, or puts quantised weights in their
  /// place.
  nn::ModuleOptions options() const {
    if (is_new) return {.dtype = dtype, .device = device};
    return {.dtype = dtype,
            .device = device,
            .initialize = false,
            .requires_grad = false,
            .lazy = true};
  }
  nn::Linear make_head(const nn::Embedding& table) const {
    return tied ? nn::Linear(table.weight())
                : nn::Linear(geometry.width, geometry.vocabulary_size, false, options());
  }
};

/// What a family defines. Every `Model` is one of these.
class CausalModel : public Model {
 public:
  static const CausalModel& of(const Model& model) {
    return dynamic_cast<const CausalModel&>(model);
  }

  const Geometry& geometry() const { return geometry_; }
  const Origin& origin() const { return origin_; }

  /// Checks a prompt, and gives each image its tokens. `operation` opens an error's message.
  /// Images are refused before any work on them if they would pass the context length.
  Input read(std::string_view operation, const Prompt& prompt, const PromptLimits& limits) const;

  /// The last layer's output [rows, width]. The batch joins its cache. A decoding step is captured,
  /// so this may depend on the batch's shapes, and never waits for its values.
  virtual Tensor hidden_states(const Batch& batch) const = 0;
  /// Those, with the losses that its layers have of their own, which are undefined where none has.
  struct Learning {
    Tensor hidden;
    Tensor indexer = {};
    Tensor balance = {};
  };
  virtual Learning hidden_states_with_losses(const Batch& batch, bool /*dense*/) const {
    return {hidden_states(batch)};
  }
  /// f32 logits [rows, vocabulary].
  Tensor head(const Tensor& hidden) const;
  /// The sum of the cross-entropy of those logits, for i32 `targets` [rows].
  Tensor head_loss(const Tensor& hidden, const Tensor& targets) const;
  /// Spends about `work` multiplications on the input's images. True once all have embeddings.
  bool encode(const Input& input, double work) const;

 protected:
  explicit CausalModel(const Blueprint& blueprint)
      : Model(blueprint.info, blueprint.device, blueprint.dtype),
        geometry_(blueprint.geometry),
        origin_(blueprint.origin) {}

  /// The output layer with its input, and with a norm of that if one is still to come.
  struct Head {
    const nn::Linear& layer;
    Tensor input;
    LinearFusion norm = {};
  };

 private:
  virtual Head prepare_head(const Tensor& hidden) const = 0;
  /// For a prompt with images. It runs on the caller's thread, and only on the host.
  virtual Input expand_images(std::string_view operation, const Prompt& prompt,
                              const PromptLimits& limits) const;
  virtual std::unique_ptr<ImageEncoding> start_encoding(const data::images::Planes& pixels) const;

  Geometry geometry_;
  Origin origin_;
};

}  // namespace heddle::llm
