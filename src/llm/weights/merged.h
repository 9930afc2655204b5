#pragma once

#include <heddle/llm/model.h>

#include "llm/weights/stored_weight.h"

namespace heddle::llm {

/// A model's weights as a checkpoint would hold them: decoded, with their adapters merged, and with
/// each expert apart. An output layer that is the embedding table is left out. Those that the model
/// keeps in its own dtype take `dtype`. Each is computed when it is read, which throws `ValueError`
/// for a value too large for that.
StoredWeights merged_weights(const Model& model, DType dtype);

}  // namespace heddle::llm
