#pragma once

#include "io/json.h"

namespace heddle::llm {

/// The `tokenizer.ggml.*` entries for a model's folder, under their full keys. Ids are unsigned, to
/// be written as u32; `token_type` is signed, for i32; and `scores` are for f32. Unused tokens fill
/// the list up to the `vocab_size` of `config.json`.
///
/// Throws `UnsupportedError`, naming the part, for a pipeline that GGUF cannot express.
io::Json gguf_tokenizer_entries(const std::string& folder);

}  // namespace heddle::llm
