// Rounding a checkpoint's weights to NF4 as they are read.
#pragma once

#include <heddle/llm/model.h>

#include "llm/weights/model_files.h"

namespace heddle::llm {

/// Whether weights [out, in] can stay in NF4.
bool suits_nf4(const Shape& shape);
/// What those then take on a device.
std::int64_t nf4_bytes(const Shape& shape, std::int64_t block_size);

/// `files.weights(names)`, of which those that `LoadOptions::quantize` covers in this model are
/// quantised when they are loaded. It reads none of them.
StoredWeights weights_in_nf4(const ModelFiles& files, const WeightNames& names, const Model& model);

}  // namespace heddle::llm
