#pragma once

#include <fmt/format.h>

#include <random>

#include <heddle/base.h>

#include "support/files.h"

namespace heddle::test {

struct LlamaShape {
  int layers = 2;
  int width = 64;
  int inner_width = 96;
  int heads = 4;
  int key_heads = 2;
  int vocabulary = 100;
  int context = 2048;
  DType dtype = DType::f32;
  /// Random f32 weights; else zeros, in a file that takes no room.
  bool random = true;
};

/// A folder that holds a Llama, whose stop token is 0.
class LlamaFolder : public TemporaryFolder {
 public:
  explicit LlamaFolder(const LlamaShape& shape = {}) : dtype_(shape.dtype) {
    write(
        "config.json",
        fmt::format(
            R"({{"model_type": "llama", "num_hidden_layers": {}, "hidden_size": {}, "intermediate_size": {},
      "num_attention_heads": {}, "num_key_value_heads": {}, "vocab_size": {},
      "max_position_embeddings": {}, "eos_token_id": 0}})",
            shape.layers, shape.width, shape.inner_width, shape.heads, shape.key_heads,
            shape.vocabulary, shape.context));
    const int keys = shape.width / shape.heads * shape.key_heads;
    add("model.embed_tokens", {shape.vocabulary, shape.width});
    add("model.norm", {shape.width});
    add("lm_head", {shape.vocabulary, shape.width});
    for (int i = 0; i < shape.layers; ++i) {
      const std::string layer = fmt::format("model.layers.{}.", i);
      for (const char* name : {"input_layernorm", "post_attention_layernorm"})
        add(layer + name, {shape.width});
      for (const char* name : {"self_attn.q_proj", "self_attn.o_proj"})
        add(layer + name, {shape.width, shape.width});
      for (const char* name : {"self_attn.k_proj", "self_attn.v_proj"})
        add(layer + name, {keys, shape.width});
      for (const char* name : {"mlp.gate_proj", "mlp.up_proj"})
        add(layer + name, {shape.inner_width, shape.width});
      add(layer + "mlp.down_proj", {shape.width, shape.inner_width});
    }
    const std::string header = fmt::format("{{{}}}", fmt::join(entries_, ","));
    std::string content = bytes_of(std::uint64_t{header.size()}) + header;
    const std::size_t total = content.size() + bytes_;
    std::mt19937 engine(1);  // NOLINT(cert-msc51-cpp)
    std::normal_distribution<float> normal(0, 0.5F);
    while (shape.random && content.size() < total) content += bytes_of(normal(engine));
    std::filesystem::resize_file(write("model.safetensors", content), total);
  }

 private:
  template <class T>
  static std::string bytes_of(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof(T)};
  }

  void add(const std::string& name, const Shape& shape) {
    const std::int64_t start = bytes_;
    bytes_ += element_count(shape) * size_of(dtype_);
    const char* type = dtype_ == DType::f32 ? "F32" : "F16";
    entries_.push_back(
        fmt::format(R"("{}.weight": {{"dtype": "{}", "shape": {}, "data_offsets": [{}, {}]}})",
                    name, dtype_ == DType::bf16 ? "BF16" : type, to_string(shape), start, bytes_));
  }

  DType dtype_;
  std::vector<std::string> entries_;
  std::int64_t bytes_ = 0;
};

}  // namespace heddle::test
