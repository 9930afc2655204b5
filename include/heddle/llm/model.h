#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <heddle/llm/generation.h>
#include <heddle/nn/module.h>

namespace heddle::llm {

/// What `generation_config.json` asks for. Unless it sets `do_sample`, the temperature is 0.
struct SamplingDefaults {
  float temperature = 0;
  std::int64_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
};

/// What a model's settings say.
struct ModelInfo {
  std::int64_t vocabulary_size = 0;
  /// The most tokens that a prompt and its answer can have together.
  std::int64_t context_length = 0;
  std::vector<std::int32_t> stop_ids;
  SamplingDefaults sampling = {};
  bool takes_images = false;
  /// The hub name or the path that `load` was given.
  std::string name = {};
};

/// The label of a token that is read and not learned.
inline constexpr std::int32_t kUnsupervised = -100;

/// A sequence to learn from.
struct Example {
  std::vector<std::int32_t> ids;
  /// One for each id: the token to predict there from those before, or `kUnsupervised`. The first
  /// has none before it, and never counts. Where it is empty, it is `ids`.
  std::vector<std::int32_t> labels = {};

  std::int64_t supervised_tokens() const;
};

struct LossOptions {
  /// The mean over the supervised tokens, which is 0 where there is none; or the sum.
  LossReduction reduction = LossReduction::mean;
  /// Keeps only each layer's input, and runs the layer again in the backward pass.
  bool checkpoint_activations = false;
};

/// All that a model learns from, as f32 scalars. Each is 0 where the model has no such part.
/// With the sum as the reduction, each is its mean times the number of supervised tokens.
struct Losses {
  /// As `Model::loss` gives it.
  Tensor language;
  /// The sum over CSA layers of their indexers' losses, which alone train those. Each is a mean
  /// over tokens, supervised or not.
  Tensor indexer;
  /// The sum over a hybrid model's mixtures of experts of `nn::MoE`'s balance loss.
  Tensor balance;
};

/// A causal language model, whose tensors have the names of its checkpoint. A token id outside the
/// vocabulary throws `IndexError`, and a sequence past the context length `ValueError`. A loaded
/// one's parameters start frozen. It stays on its device and in its dtype.
class Model : public nn::Module {
 public:
  ~Model() override;

  const ModelInfo& info() const { return info_; }
  Device device() const { return device_; }
  DType dtype() const { return dtype_; }

  /// f32 [batch, tokens, vocabulary] for i32 or i64 `ids` [batch, tokens] on any device. It has
  /// gradients for the parameters that require them.
  Tensor logits(const Tensor& ids) const;
  /// f32 [tokens, vocabulary], in which each image counts as the tokens that it becomes.
  Tensor prompt_logits(const Prompt& prompt) const;
  /// The f32 cross-entropy of the examples' supervised tokens. They are packed into one pass, in
  /// which none attends to another, and their logits never all exist.
  Tensor loss(const std::vector<Example>& examples, const LossOptions& options = {}) const;
  /// That, with the losses of its layers. For a `dense` warm-up of the indexers, a CSA layer
  /// attends to every entry that it sees.
  Losses losses(const std::vector<Example>& examples, const LossOptions& options = {},
                bool dense = false) const;

  /// Continues a prompt of one token or more, on this thread. For text, images or many prompts at
  /// once, use an `Engine`. Calls from several threads take turns. The model keeps its cache and
  /// its captured step for the next call. Autocast has no effect on it.
  ///
  /// `on_token` is given each token in turn, and returns false to cancel. It must not call
  /// `generate` on the same model. An exception that it throws reaches the caller, and the model
  /// stays usable.
  Generation generate(const std::vector<std::int32_t>& prompt_ids,
                      const GenerateOptions& options = {},
                      const std::function<bool(std::int32_t)>& on_token = {});

 private:
  friend class CausalModel;
  struct Generator;

  Model(ModelInfo info, const Device& device, DType dtype);
  void check_conversion(const nn::Conversion& conversion) const override;

  ModelInfo info_;
  Device device_;
  DType dtype_;
  std::recursive_mutex mutex_;
  bool generating_ = false;
  std::unique_ptr<Generator> generator_;
};

struct LoadOptions {
  /// `Device::best()` where it is left out.
  std::optional<Device> device = {};
  /// f32, f16 or bf16; the checkpoint's where it is left out.
  std::optional<DType> dtype = {};
  /// NF4 alone, as bitsandbytes makes it. Every linear layer and expert but the output layer is
  /// rounded as it is read, unless its inputs are no multiple of 32. A checkpoint that is stored in
  /// NF4 loads as it is, and one in another quantised format is refused.
  std::optional<QuantizedWeight::Format> quantize = {};
};

/// Loads a hub name, a folder or a GGUF file (see `io::resolve_model`). It needs no tokenizer.
/// Throws `UnsupportedError` naming an architecture or a setting that Heddle lacks, and `IoError`
/// or `ValueError` naming a file or a weight that is absent or wrong.
std::shared_ptr<Model> load(const std::string& model, const LoadOptions& options = {});

struct SaveOptions {
  /// f32, f16 or bf16; the model's where it is left out.
  std::optional<DType> dtype = {};
  /// The most bytes of weights in a file, unless one tensor has more.
  std::int64_t shard_bytes = 5'000'000'000;
};

/// Writes a folder that `load` and transformers read, with the tokenizer, chat template and other
/// settings of the model's own folder, which may be the same one. Quantised weights are decoded and
/// adapters merged, in f32, a tensor at a time. The model stays as it is.
///
/// It replaces a model that the folder holds only once the new one is on the disk, and leaves other
/// files alone. Throws `UnsupportedError` for a model from a GGUF file, `ValueError` for a folder
/// that holds an adapter or another model's settings, or a weight too large for the dtype, and
/// `IoError`.
void save(const Model& model, const std::string& folder, const SaveOptions& options = {});

}  // namespace heddle::llm
