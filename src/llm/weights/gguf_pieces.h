// How a GGUF file's tensors differ from transformers' weights, beyond their names.
#pragma once

#include "llm/weights/gguf_names.h"
#include "llm/weights/stored_weight.h"

namespace heddle::llm {

/// One weight that a stored tensor holds.
struct GgufPiece {
  std::string name;
  Shape shape;
  /// Makes it from that tensor. For a matrix it only picks rows, so it takes blocks too.
  std::function<io::StoredTensor(const io::StoredTensor&)> make;
};

/// For the tensor that `name_from_gguf` calls `name`. Only a piece whose shape is the one that
/// `config` implies may be made.
std::vector<GgufPiece> gguf_pieces(const std::string& name, const Shape& shape,
                                   const GgufArchitecture& architecture, const Config& config);

}  // namespace heddle::llm
