// Checkpoints that transformers has saved with bitsandbytes' four-bit layers.
#pragma once

#include "llm/weights/stored_weight.h"

namespace heddle::llm {

/// For a `quantization_config`. Throws `UnsupportedError` for bitsandbytes' other formats.
bool is_bitsandbytes_nf4(const Config& settings);

/// Makes one weight of the several tensors that the checkpoint has for each quantised one.
void gather_bitsandbytes(const io::Checkpoint& checkpoint, StoredWeights& weights);

}  // namespace heddle::llm
