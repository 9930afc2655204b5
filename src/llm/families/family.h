// What a model family is made from. Each has a function here and a row in load.cpp.
#pragma once

#include <heddle/llm/model.h>

#include "llm/config.h"

namespace heddle::llm {

struct Blueprint {
  const Config& config;
  ModelInfo info;
  Device device;
  DType dtype;
  /// Whether the output layer is the embedding table.
  bool tied;

  /// Parameters are only allocated, as the checkpoint fills them.
  nn::ModuleOptions options() const {
    return {.dtype = dtype, .device = device, .initialize = false, .requires_grad = false};
  }
};

std::shared_ptr<Model> make_llama(const Blueprint& blueprint);

}  // namespace heddle::llm
