#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <heddle/nn/module.h>

namespace heddle::llm {

struct GenerateOptions {
  std::int64_t max_tokens = 512;
  /// 0 takes the likeliest token. Where it is left out: `ModelInfo::temperature`.
  std::optional<float> temperature = {};
  /// Fixes the random draws. Where it is left out, each call has a new one.
  std::optional<std::uint64_t> seed = {};
  /// Goes on past the model's stop tokens.
  bool ignore_eos = false;
  /// Is given each token in turn, and returns false to stop. It must not call `generate` on the
  /// same model. An exception that it throws reaches the caller, and the model stays usable.
  std::function<bool(std::int32_t)> on_token = {};
};

enum class FinishReason : std::uint8_t {
  stop,    ///< A stop token, or `on_token`.
  length,  ///< `max_tokens`, or the end of the context.
};

/// "stop" or "length".
std::string_view to_string(FinishReason reason);

struct Generation {
  /// The new tokens, with the stop token if one ended them.
  std::vector<std::int32_t> token_ids;
  FinishReason finish_reason = FinishReason::length;
  /// From the call to the first token, which includes any compiling.
  double prefill_seconds = 0;
  /// From the first token to the last.
  double decode_seconds = 0;
};

/// What a model's settings say.
struct ModelInfo {
  std::int64_t vocabulary_size = 0;
  /// The most tokens that a prompt and its answer can have together.
  std::int64_t context_length = 0;
  std::vector<std::int32_t> stop_ids;
  /// 0 unless `generation_config.json` asks for sampling.
  float temperature = 0;
};

class Generator;
class KvCache;
struct Batch;

/// A causal language model, whose tensors have the names of its checkpoint. A token id outside the
/// vocabulary throws `IndexError`, and a sequence past the context length `ValueError`. Its
/// parameters start frozen, and it stays on its device and in its dtype.
class Model : public nn::Module {
 public:
  ~Model() override;

  const ModelInfo& info() const { return info_; }
  Device device() const { return device_; }
  DType dtype() const { return dtype_; }

  /// f32 [batch, tokens, vocabulary] for i32 or i64 `ids` [batch, tokens] on any device.
  Tensor logits(const Tensor& ids) const;

  /// Continues a prompt of one token or more. Calls from several threads take turns. The model
  /// keeps its cache and its captured step for the next call.
  Generation generate(const std::vector<std::int32_t>& prompt_ids,
                      const GenerateOptions& options = {});

 protected:
  Model(ModelInfo info, const Device& device, DType dtype);

 private:
  friend class Generator;

  void check_conversion(const nn::Conversion& conversion) const override;

  // What a family defines.
  virtual KvCache make_cache() const = 0;
  /// The last layer's output [rows, width]. The batch's keys and values join its cache.
  virtual Tensor hidden_states(const Batch& batch) const = 0;
  /// f32 logits [rows, vocabulary].
  virtual Tensor head(const Tensor& hidden) const = 0;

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
};

/// Loads a model from a folder or a hub name (see `io::resolve_model`). It needs no tokenizer.
/// Throws `UnsupportedError` naming an architecture or a setting that Heddle lacks, and `IoError`
/// or `ValueError` naming a file or a weight that is absent or wrong.
std::shared_ptr<Model> load(const std::string& name_or_folder, const LoadOptions& options = {});

}  // namespace heddle::llm
