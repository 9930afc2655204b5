// Qwen3.5's image encoder: a transformer on patches, whose neighbours are merged at the end.
#pragma once

#include <heddle/nn.h>

#include "llm/batch.h"
#include "llm/config.h"

namespace heddle::llm {

struct VisionSettings {
  VisionSettings(const Config& config, std::int64_t output_width);

  /// The side, in pixels, of the square that becomes one token.
  std::int64_t token_side() const { return patch * merge; }
  /// An upper estimate of what encoding takes for each pixel.
  std::int64_t pixel_bytes() const;

  std::int64_t layers;
  std::int64_t width;
  std::int64_t inner_width;
  std::int64_t heads;
  std::int64_t patch;
  std::int64_t merge;
  /// A patch spans that many frames of a video, and an image is each of them.
  std::int64_t frames;
  /// Of the square grid of learned positions.
  std::int64_t grid_side;
  std::int64_t output_width;
  float rope_theta;
  Gelu gelu = Gelu::tanh;
};

class VisionBlock;

class VisionTower : public nn::Module {
 public:
  VisionTower(const VisionSettings& settings, const nn::ModuleOptions& options);

  /// From `pixels` [3, height, width] to [tokens, output width], row by row.
  std::unique_ptr<ImageEncoding> start(const Tensor& pixels) const;

 private:
  class Encoding;

  /// From [rows, columns, ...] of patches to one axis, with each token's patches together.
  Tensor in_token_order(const Tensor& grid) const;
  Tensor embed(const Tensor& pixels) const;
  Tensor angles(std::int64_t rows, std::int64_t columns, const Device& device) const;

  VisionSettings s_;
  std::shared_ptr<nn::Module> projection_;
  std::shared_ptr<nn::Module> positions_;
  std::vector<std::shared_ptr<VisionBlock>> blocks_;
  std::shared_ptr<nn::LayerNorm> norm_;
  std::shared_ptr<nn::Linear> up_;
  std::shared_ptr<nn::Linear> down_;
};

}  // namespace heddle::llm
