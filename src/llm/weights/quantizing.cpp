#include "llm/weights/quantizing.h"

#include <heddle/nn/layers.h>

#include <numeric>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/weights/fill.h"
#include "tensor/queue.h"

namespace heddle::llm {
namespace {

constexpr std::int64_t kNf4Block = 64;

/// Pages of a mapped file count as the process's memory until it is closed, so this opens the files
/// anew after each sixteenth of the model. That is seldom enough for their headers to cost little.
class Reopening {
 public:
  Reopening(std::string path, const WeightNames& names, std::int64_t total_bytes)
      : path_(std::move(path)),
        names_(names),
        most_(std::max<std::int64_t>(total_bytes / 16, 1 << 23)) {}

  io::StoredTensor read(const std::string& name, DType dtype, const Shape& shape) {
    // A stack of experts is asked for once for each of them.
    if (name == last_name_) return last_;
    last_name_.clear();
    last_ = {};
    if (open_.empty() || taken_ >= most_) {
      open_ = ModelFiles(path_).weights(names_);
      taken_ = 0;
    }
    const auto found = open_.find(name);
    if (found == open_.end() || found->second.dtype != dtype || found->second.shape != shape)
      fail<IoError>("load: {} changed while it was being read", path_);
    taken_ += element_count(shape) * size_of(dtype);
    last_ = found->second.read();
    last_name_ = name;
    return last_;
  }

 private:
  std::string path_;
  WeightNames names_;
  std::int64_t most_;
  std::int64_t taken_ = 0;
  StoredWeights open_;
  std::string last_name_;
  io::StoredTensor last_;
};

/// As in transformers, the weights first take the model's dtype.
QuantizedWeight round_to_nf4(const io::StoredTensor& stored, bool is_transposed,
                             const TensorOptions& place) {
  const auto round = [&](const Tensor& rows) {
    return QuantizedWeight::quantize(rows, blas::Format::nf4, kNf4Block);
  };
  if (is_transposed)
    return round(from_host(stored.bytes.data(), stored.dtype, stored.shape, place).t());
  const std::int64_t rows = stored.shape[0];
  const std::int64_t width = stored.shape[1];
  // Two rows are always whole blocks.
  const std::int64_t step = 2 * std::max<std::int64_t>(kPieceWeights / 2 / width, 1);
  const Tensor codes = empty({rows, width / 4}, {DType::u16, place.device});
  const Tensor scales =
      empty({rows, width / std::gcd(width, kNf4Block)}, {DType::f32, place.device});
  for (std::int64_t first = 0; first < rows; first += step) {
    const std::int64_t count = std::min(step, rows - first);
    const QuantizedWeight piece =
        round(from_host(stored.bytes.data() + first * width * size_of(stored.dtype), stored.dtype,
                        {count, width}, place));
    codes.narrow(0, first, count).copy_(piece.codes());
    scales.narrow(0, first, count).copy_(piece.scales());
    tensors::queue_of(codes).flush();
  }
  return {blas::Format::nf4, codes, scales};
}

class Quantizing {
 public:
  Quantizing(StoredWeights& weights, DType dtype) : weights_(weights), dtype_(dtype) {}

  /// A weight that is absent or unfit is left for `fill_model` to refuse.
  void mark(const std::string& name, const Shape& shape, bool is_transposed = false) const {
    StoredWeight* weight = find(name, is_transposed ? Shape{shape[1], shape[0]} : shape);
    if (weight == nullptr || !suits_nf4(shape)) return;
    const auto load = [is_transposed, read = weight->read, dtype = dtype_](const Device& device) {
      return round_to_nf4(read(), is_transposed, {dtype, device});
    };
    weight->quantized = {blas::Format::nf4, nf4_bytes(shape, kNf4Block), load};
    weight->read = [load] { return stored_copy(load(Device("cpu")).dequantize()); };
    weight->dtype = DType::f32;
    weight->shape = shape;
    weight->is_out_by_in = true;
  }

  /// Either all of a layer's experts are quantised, or none.
  void mark_experts(const std::string& name, const nn::Module& experts) const {
    const Shape all = experts.get_tensor("down_proj").shape();
    const Shape down{all[1], all[2]};
    const Shape up{all[2], all[1]};
    if (!suits_nf4(down) || !suits_nf4(up)) return;
    if (find(name + ".down_proj", all) != nullptr &&
        find(name + ".gate_up_proj", {all[0], 2 * up[0], up[1]}) != nullptr) {
      split(name, "gate_up_proj", {"gate", "up"}, up);
      split(name, "down_proj", {"down"}, down);
    }
    for (std::int64_t i = 0; i < all[0]; ++i) {
      for (const char* part : {"gate", "up"}) mark(expert_weight_name(name, i, part), up);
      mark(expert_weight_name(name, i, "down"), down);
    }
  }

 private:
  StoredWeight* find(const std::string& name, const Shape& shape) const {
    const auto found = weights_.find(name);
    const bool fits = found != weights_.end() && found->second.shape == shape &&
                      is_weight_dtype(found->second.dtype);
    return fits ? &found->second : nullptr;
  }

  /// For a checkpoint that has the experts in one tensor.
  void split(const std::string& experts, const char* whole, const std::vector<const char*>& parts,
             const Shape& shape) const {
    const StoredWeight all = weights_.extract(experts + "." + whole).mapped();
    const std::int64_t count = all.shape[0] * std::ssize(parts);
    for (std::int64_t i = 0; i < count; ++i) {
      const auto read = [=] {
        io::StoredTensor stack = all.read();
        stack.shape = {count, shape[0], shape[1]};
        return select_first(stack, i);
      };
      weights_.emplace(expert_weight_name(experts, i / std::ssize(parts), parts[i % parts.size()]),
                       StoredWeight{all.name, all.dtype, shape, read});
    }
  }

  StoredWeights& weights_;
  DType dtype_;
};

}  // namespace

bool suits_nf4(const Shape& shape) { return shape[1] % 32 == 0; }

std::int64_t nf4_bytes(const Shape& shape, std::int64_t block_size) {
  const std::int64_t count = element_count(shape);
  return count / 2 + count / std::gcd(shape[1], block_size) * size_of(DType::f32);
}

StoredWeights weights_in_nf4(const ModelFiles& files, const WeightNames& names,
                             const Model& model) {
  StoredWeights weights = files.weights(names);
  std::int64_t bytes = 0;
  for (const auto& [name, weight] : weights) {
    if (weight.quantized && weight.quantized->format != blas::Format::nf4) {
      fail<UnsupportedError>(
          "load: {} is quantized already, as {} is {}; load it without asking for nf4",
          files.path(), io::quote(weight.name), blas::to_string(weight.quantized->format));
    }
    if (weight.is_out_by_in) return weights;
    bytes += element_count(weight.shape) * size_of(weight.dtype);
  }
  const auto source = std::make_shared<Reopening>(files.path(), names, bytes);
  for (auto& [name, weight] : weights) {
    weight.read = [source, own = name, dtype = weight.dtype, shape = weight.shape] {
      return source->read(own, dtype, shape);
    };
  }
  const Quantizing quantizing(weights, model.dtype());
  for (const auto& [prefix, module] : modules_below(model)) {
    const auto* layer = dynamic_cast<const nn::Linear*>(module);
    if (layer != nullptr && prefix + "weight" != kHeadName)
      quantizing.mark(prefix + "weight", layer->shape(), layer->is_transposed());
    if (holds_experts(prefix))
      quantizing.mark_experts(prefix.substr(0, prefix.size() - 1), *module);
  }
  return weights;
}

}  // namespace heddle::llm
