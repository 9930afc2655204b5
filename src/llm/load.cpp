// From a model's name to its memory, its weights and its engine.
#include "llm/load.h"

#include <heddle/llm/engine.h>

#include <algorithm>
#include <filesystem>
#include <future>

#include "base/fail.h"
#include "base/files.h"
#include "llm/engine/limits.h"
#include "llm/families/family.h"
#include "llm/generation_settings.h"
#include "llm/weights/quantizing.h"

namespace heddle::llm {
namespace {

Device checked_device(const LoadOptions& options) {
  HEDDLE_REQUIRE(is_model_dtype(options.dtype.value_or(DType::f32)),
                 "load: a model's dtype is f32, f16 or bf16, not {}",
                 options.dtype.value_or(DType::f32));
  if (options.quantize && options.quantize != blas::Format::nf4) {
    fail<UnsupportedError>("load: it can quantize to nf4, and not to {}",
                           blas::to_string(*options.quantize));
  }
  return options.device ? *options.device : Device::best();
}

/// A model that has been found and checked, of which no weight has been read.
struct Found {
  Found(const std::string& model, const LoadOptions& options)
      : name(model),
        device(checked_device(options)),
        files(model),
        family(find_family(files.config())),
        geometry(family.describe(files)),
        dtype(options.dtype ? *options.dtype : files.stored_dtype()),
        quantizes(options.quantize.has_value()) {
    if (quantizes && !family.takes_nf4)
      fail<UnsupportedError>("load: it cannot quantize a model of the family {}",
                             family.model_type);
  }

  MemoryPlan plan(const EngineOptions& options) const {
    const StoredWeights all = quantizes ? weights(*make()) : files.weights(family.names);
    return size_engine(geometry, device, dtype, files.weight_bytes(all, family.names, dtype),
                       options)
        .memory;
  }

  /// Its parameters have no memory yet.
  std::shared_ptr<Model> make() const {
    const ModelInfo info{geometry.vocabulary_size,  geometry.context_length,
                         read_stop_ids(files),      read_sampling(files.generation()),
                         geometry.image_pixels > 0, name};
    Origin origin{std::filesystem::absolute(files.path())};
    origin.stored_name = family.names.stored_name;
    if (!files.is_gguf()) origin.settings = read_file(files.config().path());
    return family.make({files.config(), files.path(), geometry, info, device, dtype,
                        files.is_tied(family.names), origin});
  }

  StoredWeights weights(const Model& model) const {
    return quantizes ? weights_in_nf4(files, family.names, model) : files.weights(family.names);
  }

  std::shared_ptr<Model> load() const {
    auto model = make();
    files.load_into(*model, weights(*model), family.names);
    if (family.check_values != nullptr) family.check_values(*model);
    return model;
  }

  std::string name;
  Device device;
  ModelFiles files;
  const Family& family;
  Geometry geometry;
  DType dtype;
  bool quantizes;
};

}  // namespace

std::shared_ptr<Model> load(const std::string& model, const LoadOptions& options) {
  return Found(model, options).load();
}

std::shared_ptr<Model> load_resolved(const std::string& name, const std::string& path,
                                     const LoadOptions& options) {
  Found found(path, options);
  found.name = name;
  return found.load();
}

void check_model(const std::string& model) {
  const Found found(model, {.device = Device("cpu")});
  found.files.check(*found.make(), found.family.names);
}

MemoryPlan plan_memory(const std::string& model, const LoadOptions& load,
                       const EngineOptions& options) {
  return Found(model, load).plan(options);
}

Engine Engine::load(const std::string& model, const LoadOptions& load,
                    const EngineOptions& options) {
  const Found found(model, load);
  const MemoryPlan plan = found.plan(options);
  if (plan.total_bytes() > plan.free_bytes) {
    const auto mib = [](std::int64_t bytes) { return (bytes + (1 << 20) - 1) >> 20; };
    fail<OutOfMemoryError>(
        "load: {} needs {} MiB of memory ({} for weights, {} for a cache of {} tokens and {} to "
        "work in), but {} has {} MiB free; use a quantized model, or fewer sequences, tokens or "
        "pixels",
        model, mib(plan.total_bytes()), mib(plan.weight_bytes), mib(plan.cache_bytes),
        plan.cache_tokens, mib(plan.working_bytes), found.device.name(), plan.free_bytes >> 20);
  }
  auto tokenizer = std::async(std::launch::async, Tokenizer::from_model, found.files.path());
  const std::shared_ptr<Model> loaded = found.load();
  EngineOptions planned = options;
  planned.cache_tokens = plan.cache_tokens;
  planned.max_sequences = plan.max_sequences;
  return Engine(loaded, tokenizer.get(), planned);
}

}  // namespace heddle::llm
