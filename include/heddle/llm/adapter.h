// A model's LoRA as a PEFT folder. docs/adapters.md lists what is read and what is refused.
#pragma once

#include <string>
#include <vector>

#include <heddle/llm/model.h>

namespace heddle::llm {

/// Writes `adapter_config.json` and `adapter_model.safetensors` in the folder, which it makes if
/// need be, and leaves other files there alone. Each file is replaced whole or not at all, and
/// equal adapters give equal bytes. Throws `IoError`, or `ValueError` where the model has no LoRA
/// or another of its parameters requires gradients.
void save_adapter(const Model& model, const std::string& folder);

struct AdapterOptions {
  /// Whether its matrices require gradients, and its dropout applies.
  bool trainable = false;
};

/// Gives the model the adapter of a folder, in f32 and in the place of any that it has. Returns the
/// adapted layers' names. Throws `UnsupportedError` naming an option that Heddle lacks, or
/// `IoError` or `ValueError` naming a file or a tensor that is wrong, and then changes nothing.
std::vector<std::string> load_adapter(Model& model, const std::string& folder,
                                      const AdapterOptions& options = {});

/// Takes the LoRA, if any, from every layer. Frozen parameters stay frozen.
void remove_adapter(Model& model);

}  // namespace heddle::llm
