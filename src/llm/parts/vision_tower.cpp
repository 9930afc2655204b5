#include "llm/parts/vision_tower.h"

#include <cmath>

#include "base/fail.h"
#include "nn/parameters.h"

namespace heddle::llm {
namespace {

constexpr nn::NormOptions kVisionNorm{.epsilon = 1e-6};

}  // namespace

class VisionBlock : public nn::Module {
 public:
  VisionBlock(const VisionSettings& s, const nn::ModuleOptions& options)
      : heads_(s.heads),
        gelu_(s.gelu),
        attention_norm_(register_module("norm1", nn::LayerNorm({s.width}, kVisionNorm, options))),
        mlp_norm_(register_module("norm2", nn::LayerNorm({s.width}, kVisionNorm, options))) {
    const auto attention = register_module("attn", nn::Module());
    qkv_ = attention->register_module("qkv", nn::Linear(s.width, 3 * s.width, true, options));
    output_ = attention->register_module("proj", nn::Linear(s.width, s.width, true, options));
    const auto mlp = register_module("mlp", nn::Module());
    up_ = mlp->register_module("linear_fc1", nn::Linear(s.width, s.inner_width, true, options));
    down_ = mlp->register_module("linear_fc2", nn::Linear(s.inner_width, s.width, true, options));
  }

  /// The queries, the keys and the values, each [heads, patches, head size].
  std::vector<Tensor> project(const Tensor& x, const Tensor& angles) const {
    const Tensor all = (*qkv_)((*attention_norm_)(x)).view({x.size(0), 3 * heads_, -1});
    std::vector<Tensor> heads =
        rotate(all.narrow(1, 0, 2 * heads_), angles).transpose(0, 1).chunk(2);
    heads.push_back(all.narrow(1, 2 * heads_, heads_).transpose(0, 1));
    return heads;
  }

  /// The block's result for the patches `x`, which start at `first`.
  Tensor finish(const Tensor& x, std::int64_t first, const std::vector<Tensor>& heads) const {
    const Tensor mixed =
        scaled_dot_product_attention(heads[0].narrow(1, first, x.size(0)), heads[1], heads[2]);
    const Tensor y = output_->forward(mixed.transpose(0, 1).flatten(1), {.residual = x});
    return down_->forward(gelu((*up_)((*mlp_norm_)(y)), gelu_), {.residual = y});
  }

 private:
  std::int64_t heads_;
  Gelu gelu_;
  std::shared_ptr<nn::LayerNorm> attention_norm_;
  std::shared_ptr<nn::LayerNorm> mlp_norm_;
  std::shared_ptr<nn::Linear> qkv_;
  std::shared_ptr<nn::Linear> output_;
  std::shared_ptr<nn::Linear> up_;
  std::shared_ptr<nn::Linear> down_;
};

VisionSettings::VisionSettings(const Config& config, std::int64_t output_width)
    : layers(config.size("depth", 27, 1024)),
      width(config.size("hidden_size", 1152, 1 << 16)),
      inner_width(config.size("intermediate_size", 4304)),
      heads(config.size("num_heads", 16)),
      patch(config.size("patch_size", 16, 256)),
      merge(config.size("spatial_merge_size", 2, 16)),
      frames(config.size("temporal_patch_size", 2, 16)),
      grid_side(std::lround(std::sqrt(config.size("num_position_embeddings", 2304)))),
      output_width(output_width),
      rope_theta(static_cast<float>(config.child("rope_parameters").real("rope_theta", 10000))) {
  const std::string activation = config.text("hidden_act", "gelu_pytorch_tanh");
  if (activation != "gelu" && activation != "gelu_pytorch_tanh")
    config.refuse("activation", activation, "gelu and gelu_pytorch_tanh");
  gelu = activation == "gelu" ? Gelu::exact : Gelu::tanh;
  const std::string rope = config.child("rope_parameters").text("rope_type", "axial");
  if (rope != "axial" && rope != "default") config.refuse("RoPE type", rope, "axial for images");
  if (!config.ids("deepstack_visual_indexes").empty())
    config.refuse("setting", "deepstack_visual_indexes", "only the last layer's features");
  HEDDLE_REQUIRE(width % (4 * heads) == 0 && rope_theta > 0,
                 "{}: the images' RoPE needs heads of a multiple of 4, and a rope_theta above 0",
                 config.path());
}

std::int64_t VisionSettings::pixel_bytes() const {
  // The pixels as they come and as patches, and a block's input, projections and turned heads.
  return 3 * (1 + 4 * (1 + frames)) + 4 * 6 * width / (patch * patch) + 1;
}

VisionTower::VisionTower(const VisionSettings& s, const nn::ModuleOptions& options) : s_(s) {
  projection_ = register_module("patch_embed", nn::Module())->register_module("proj", nn::Module());
  nn::add_parameter(*projection_, "weight", Shape{s.width, 3, s.frames, s.patch, s.patch}, options,
                    {});
  nn::add_parameter(*projection_, "bias", Shape{s.width}, options, {});
  positions_ = register_module("pos_embed", nn::Module());
  nn::add_parameter(*positions_, "weight", Shape{s.grid_side * s.grid_side, s.width}, options, {});
  const auto blocks = register_module("blocks", nn::Module());
  for (std::int64_t i = 0; i < s.layers; ++i)
    blocks_.push_back(blocks->register_module(std::to_string(i), VisionBlock(s, options)));
  const std::int64_t merged = s.width * s.merge * s.merge;
  const auto merger = register_module("merger", nn::Module());
  norm_ = merger->register_module("norm", nn::LayerNorm({s.width}, kVisionNorm, options));
  up_ = merger->register_module("linear_fc1", nn::Linear(merged, merged, true, options));
  down_ = merger->register_module("linear_fc2", nn::Linear(merged, s.output_width, true, options));
}

Tensor VisionTower::in_token_order(const Tensor& grid) const {
  const Tensor squares = grid.unflatten(1, {-1, s_.merge}).unflatten(0, {-1, s_.merge});
  return squares.transpose(1, 2).reshape({grid.size(0) * grid.size(1), -1});
}

Tensor VisionTower::embed(const Tensor& pixels) const {
  const std::int64_t rows = pixels.size(1) / s_.patch;
  const std::int64_t columns = pixels.size(2) / s_.patch;
  const Tensor& weight = projection_->get_tensor("weight");
  const Tensor patches = pixels.to(weight.dtype())
                             .view({3, 1, rows, s_.patch, columns, s_.patch})
                             .permute({2, 4, 0, 1, 3, 5})
                             .expand({-1, -1, -1, s_.frames, -1, -1});
  const Tensor table = positions_->get_tensor("weight").to(DType::f32);
  const Tensor stretched =
      interpolate(table.view({1, s_.grid_side, s_.grid_side, -1}).permute({0, 3, 1, 2}),
                  {rows, columns}, {.mode = dnn::Interpolation::linear, .align_corners = true});
  LinearFusion fusion;
  fusion.bias = projection_->get_tensor("bias");
  fusion.residual = in_token_order(stretched[0].permute({1, 2, 0}));
  return fused_linear(in_token_order(patches), weight.flatten(1), fusion);
}

/// Half of a head's pairs turn by the patch's row, and half by its column.
Tensor VisionTower::angles(std::int64_t rows, std::int64_t columns, const Device& device) const {
  const std::int64_t half = s_.width / s_.heads / 2;
  std::vector<float> frequencies;
  for (std::int64_t i = 0; i < half; i += 2)
    frequencies.push_back(
        1 / std::pow(s_.rope_theta, static_cast<float>(i) / static_cast<float>(half)));
  const Tensor index = arange(rows * columns, {DType::i32, device}).view({rows, columns, 1});
  const Tensor places = in_token_order(cat({floor_divide(index, columns), index % columns}, 2));
  const Tensor by_axis = rotary_angles(places, tensor(frequencies, {.device = device}));
  return by_axis.unflatten(2, {2, -1}).transpose(1, 2).flatten(1);
}

/// Attention grows with the square of the patches, so even one block goes a few of them at a time.
class VisionTower::Encoding : public ImageEncoding {
 public:
  Encoding(const VisionTower& tower, const Tensor& pixels)
      : tower_(tower),
        angles_(tower.angles(pixels.size(1) / tower.s_.patch, pixels.size(2) / tower.s_.patch,
                             pixels.device())),
        x_(tower.embed(pixels)) {}

  Tensor advance(double& work) override {
    constexpr double kFewest = 256;
    constexpr double kMost = 8192;
    const VisionSettings& s = tower_.s_;
    const std::int64_t patches = x_.size(0);
    const auto each =
        static_cast<double>(s.width * (4 * s.width + 2 * s.inner_width + 2 * patches));
    while (block_ < tower_.blocks_.size()) {
      if (work <= 0) return {};
      const VisionBlock& block = *tower_.blocks_[block_];
      if (done_ == 0) heads_ = block.project(x_, angles_);
      const double affordable = std::min(std::ceil(work / each / kFewest) * kFewest, kMost);
      const Tensor part =
          x_.narrow(0, done_, std::min(static_cast<std::int64_t>(affordable), patches - done_));
      part.copy_(block.finish(part, done_, heads_));
      work -= each * static_cast<double>(part.size(0));
      done_ = (done_ + part.size(0)) % patches;
      if (done_ > 0) continue;
      heads_.clear();
      ++block_;
    }
    const Tensor merged = (*tower_.norm_)(x_).view({-1, s.width * s.merge * s.merge});
    return (*tower_.down_)(gelu((*tower_.up_)(merged)));
  }

 private:
  const VisionTower& tower_;
  Tensor angles_;
  Tensor x_;
  std::vector<Tensor> heads_;
  std::size_t block_ = 0;
  std::int64_t done_ = 0;
};

std::unique_ptr<ImageEncoding> VisionTower::start(const Tensor& pixels) const {
  return std::make_unique<Encoding>(*this, pixels);
}

}  // namespace heddle::llm
