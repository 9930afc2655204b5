// From a prompt's images to their pixels, their tokens and their places, as Qwen's models have
// them.
#pragma once

#include "llm/batch.h"
#include "llm/config.h"

#include <heddle/llm/generation.h>

namespace heddle::llm {

class ImageProcessor {
 public:
  /// From `processor_config.json` or `preprocessor_config.json`; nothing if the folder has neither.
  /// A token stands for a square of pixels with that side.
  static std::optional<ImageProcessor> read(const std::string& folder, std::int64_t token_side);

  std::int64_t most_pixels() const { return most_pixels_; }

  /// Resizes each image, and repeats its `image_token` for each of its squares.
  Input expand(std::string_view operation, const Prompt& prompt, std::int32_t image_token,
               const PromptLimits& limits) const;
  /// f32 [3, height, width], scaled and centred.
  Tensor normalize(const data::images::Planes& pixels, const Device& device) const;

 private:
  ImageProcessor(const Config& settings, std::int64_t token_side);

  /// The nearest height and width in whole squares that keep the area within its bounds.
  std::array<std::int64_t, 2> fit(std::string_view operation, const Tensor& image,
                                  std::int64_t most) const;

  std::int64_t token_side_;
  std::int64_t fewest_pixels_;
  std::int64_t most_pixels_;
  std::vector<float> gains_;
  std::vector<float> offsets_;
};

}  // namespace heddle::llm
