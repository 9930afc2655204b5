#include "llm/weights/merged.h"

#include <heddle/nn/layers.h>

#include "base/fail.h"
#include "io/quote.h"
#include "llm/weights/fill.h"
#include "llm/weights/model_files.h"
#include "nn/quantized.h"
#include "nn/ties.h"

namespace heddle::llm {
namespace {

/// A tensor of the checkpoint to be.
struct Merging {
  Tensor dense;
  std::optional<QuantizedWeight> quantized = {};
  std::optional<nn::Lora> lora = {};
  /// Whether the checkpoint has the transpose.
  bool is_transposed = false;

  static Merging of(const nn::MatrixLayer& layer) {
    const auto* linear = dynamic_cast<const nn::Linear*>(&layer);
    return {nn::dense_matrix(layer), layer.quantized_weight(),
            linear != nullptr ? linear->lora() : std::nullopt, layer.is_transposed()};
  }

  Shape shape() const { return quantized ? quantized->shape() : dense.shape(); }

  Merging rows(std::int64_t first, std::int64_t count) const {
    Merging part = *this;
    if (quantized) {
      part.quantized = quantized->rows(first, count);
    } else {
      part.dense = dense.narrow(0, first, count);
    }
    if (part.lora) part.lora->up = part.lora->up.narrow(0, first, count);
    return part;
  }

  Tensor values() const {
    Tensor base = quantized ? quantized->dequantize() : dense;
    if (!lora) return base;
    return base.to(DType::f32) +
           matmul(lora->up.to(DType::f32), lora->down.to(DType::f32)) * lora->scale();
  }
};

/// A few rows at a time, so that the device never holds a large tensor in f32.
io::Bytes merged_bytes(const std::string& name, const Merging& source, DType dtype) {
  const NoGrad no_grad;
  const Autocast no_autocast(std::nullopt);
  const auto write = [&](const Tensor& exact, char* out) {
    const Tensor rounded = exact.to(dtype);
    HEDDLE_REQUIRE(dtype != DType::f16 || exact.dtype() == dtype ||
                       !any(logical_and(isfinite(exact), isinf(rounded))).item<bool>(),
                   "a value of {} is too large for f16", io::quote(name));
    rounded.copy_to_host(out);
  };
  const Shape shape = source.shape();
  return io::Bytes::make(element_count(shape) * size_of(dtype), [&](char* out) {
    if (source.is_transposed) return write(source.values().t(), out);
    if (shape.size() != 2 || shape[1] == 0) return write(source.values(), out);
    const std::int64_t step = std::max<std::int64_t>(kPieceWeights / shape[1], 1);
    for (std::int64_t first = 0; first < shape[0]; first += step) {
      write(source.rows(first, std::min(step, shape[0] - first)).values(),
            out + first * shape[1] * size_of(dtype));
    }
  });
}

class Merger {
 public:
  Merger(const Model& model, DType dtype) : own_dtype_(model.dtype()), dtype_(dtype) {
    add_module("", model);
    const bool is_tied = head_ && !head_->lora && head_->dense.defined() &&
                         tables_.contains(nn::elements_of(head_->dense));
    if (head_ && !is_tied) add(kHeadName, *head_);
  }

  StoredWeights take() { return std::move(weights_); }

 private:
  void add(const std::string& name, const Merging& source) {
    const bool follows = source.quantized || source.dense.dtype() == own_dtype_;
    const DType dtype = follows ? dtype_ : source.dense.dtype();
    Shape shape = source.shape();
    if (source.is_transposed) std::swap(shape[0], shape[1]);
    weights_.emplace(name, StoredWeight{name, dtype, shape, [=] {
                                          return with_bytes(dtype, shape,
                                                            merged_bytes(name, source, dtype));
                                        }});
  }

  void add_module(const std::string& prefix, const nn::Module& module) {
    if (holds_experts(prefix)) return add_experts(prefix.substr(0, prefix.size() - 1), module);
    if (const auto* layer = dynamic_cast<const nn::MatrixLayer*>(&module))
      return add_layer(prefix, *layer);
    for (const auto& [name, tensor] : module.state_dict()) {
      if (name.find('.') == std::string::npos) add(prefix + name, {tensor});
    }
    for (const auto& [name, child] : module.named_children())
      add_module(prefix + name + ".", *child);
  }

  void add_layer(const std::string& prefix, const nn::MatrixLayer& layer) {
    if (prefix + "weight" == kHeadName) {
      head_ = Merging::of(layer);
    } else {
      add(prefix + "weight", Merging::of(layer));
    }
    if (const auto* linear = dynamic_cast<const nn::Linear*>(&layer)) {
      if (linear->bias().defined()) add(prefix + "bias", {linear->bias()});
    } else if (layer.weight().defined()) {
      tables_.insert(nn::elements_of(layer.weight()));
    }
  }

  void add_experts(const std::string& name, const nn::Module& experts) {
    const auto stack = [&](const std::string& part) -> Merging {
      const Tensor& dense = experts.get_tensor(part + "_proj");
      if (dense.defined()) return {dense.detach().flatten(0, 1)};
      return Merging::of(dynamic_cast<const nn::Linear&>(*modules_below(experts).at(part + ".")));
    };
    const Merging gate_up = stack("gate_up");
    const Merging down = stack("down");
    const std::int64_t width = gate_up.shape()[1];
    const std::int64_t inner = down.shape()[1];
    for (std::int64_t i = 0; i < down.shape()[0] / width; ++i) {
      add(expert_weight_name(name, i, "gate"), gate_up.rows(2 * i * inner, inner));
      add(expert_weight_name(name, i, "up"), gate_up.rows((2 * i + 1) * inner, inner));
      add(expert_weight_name(name, i, "down"), down.rows(i * width, width));
    }
  }

  DType own_dtype_;
  DType dtype_;
  StoredWeights weights_;
  std::optional<Merging> head_;
  std::set<nn::Elements> tables_;
};

}  // namespace

StoredWeights merged_weights(const Model& model, DType dtype) {
  return Merger(model, dtype).take();
}

}  // namespace heddle::llm
