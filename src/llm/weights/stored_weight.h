// A model's weights as its files hold them, whatever their format.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include <heddle/io/checkpoint.h>
#include <heddle/tensor/quantized.h>

#include "io/formats/bytes.h"
#include "llm/config.h"

namespace heddle::llm {

/// How many weights of a large tensor are converted at a time.
constexpr std::int64_t kPieceWeights = 1 << 22;

struct StoredWeight {
  /// The file's own, for errors.
  std::string name;
  /// That of `read`.
  DType dtype = DType::f32;
  Shape shape;
  /// Decodes a quantised weight.
  std::function<io::StoredTensor()> read;

  struct Quantized {
    blas::Format format;
    /// On a device.
    std::int64_t bytes;
    std::function<QuantizedWeight(const Device&)> load;
  };
  std::optional<Quantized> quantized;
  /// Whether it is [out, in] even for a layer that is transposed.
  bool is_out_by_in = false;
};

/// Under the names that transformers' checkpoints have.
using StoredWeights = std::map<std::string, StoredWeight>;

/// Those of a model's folder. Throws `UnsupportedError` for any `quantization_config` but AWQ's and
/// that of bitsandbytes' NF4.
StoredWeights folder_weights(const std::string& folder, const Config& config);

io::StoredTensor with_bytes(DType dtype, const Shape& shape, const io::Bytes& bytes);
/// Keeps the host's copy of the elements alive.
io::StoredTensor stored_copy(const Tensor& tensor);

/// Row `i` of the result is row `order[i]` of the tensor.
io::StoredTensor pick_rows(const io::StoredTensor& tensor, const std::vector<std::int64_t>& order);
/// `tensor[index]`, which shares the bytes.
io::StoredTensor select_first(io::StoredTensor tensor, std::int64_t index);

/// The name under which checkpoints have one expert's "gate", "up" or "down" matrix.
std::string expert_weight_name(const std::string& experts, std::int64_t index,
                               std::string_view part);

}  // namespace heddle::llm
