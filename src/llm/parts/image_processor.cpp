#include "llm/parts/image_processor.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/fail.h"

namespace heddle::llm {
namespace {

constexpr std::int64_t kBicubic = 3;
constexpr std::int64_t kLargestArea = 1 << 28;
constexpr std::int64_t kWidestAspect = 200;

/// The older key wins, as in transformers.
std::int64_t area_bound(const Config& settings, const char* older, const char* newer,
                        std::int64_t usual) {
  return settings.size(older, settings.child("size").size(newer, usual, kLargestArea),
                       kLargestArea);
}

std::vector<double> by_channel(const Config& settings, const char* key, std::vector<double> usual) {
  std::vector<double> values = settings.has(key) ? settings.reals(key) : std::move(usual);
  if (values.size() == 1) values.resize(3, values[0]);
  HEDDLE_REQUIRE(values.size() == 3, "{}: {} must have three numbers", settings.path(), key);
  return values;
}

}  // namespace

std::optional<ImageProcessor> ImageProcessor::read(const std::string& folder,
                                                   std::int64_t token_side) {
  for (const bool is_nested : {true, false}) {
    const std::string path =
        folder + (is_nested ? "/processor_config.json" : "/preprocessor_config.json");
    if (std::error_code ignored; !std::filesystem::exists(path, ignored)) continue;
    const Config file = Config::read(path);
    if (!is_nested) return ImageProcessor(file, token_side);
    if (file.has("image_processor"))
      return ImageProcessor(file.child("image_processor"), token_side);
  }
  return std::nullopt;
}

ImageProcessor::ImageProcessor(const Config& settings, std::int64_t token_side)
    : token_side_(token_side),
      fewest_pixels_(area_bound(settings, "min_pixels", "shortest_edge", 3136)),
      most_pixels_(area_bound(settings, "max_pixels", "longest_edge", 1003520)) {
  const std::string type = settings.text("image_processor_type", "Qwen2VLImageProcessor");
  if (!type.starts_with("Qwen2VLImageProcessor"))
    settings.refuse("image processor", type, "Qwen2VLImageProcessor");
  if (const std::int64_t filter = settings.count("resample", kBicubic); filter != kBicubic)
    settings.refuse("resampling filter", fmt::to_string(filter), "3, which is bicubic");
  if (!settings.flag("do_resize", true)) settings.refuse("do_resize", "false", "only true");
  HEDDLE_REQUIRE(settings.size("patch_size", 14) * settings.size("merge_size", 2) == token_side,
                 "{}: its patch_size and merge_size are not those of config.json", settings.path());
  HEDDLE_REQUIRE(fewest_pixels_ <= most_pixels_, "{}: the least area is above the largest",
                 settings.path());

  const double scale =
      settings.flag("do_rescale", true) ? settings.real("rescale_factor", 1 / 255.0) : 1;
  const bool centres = settings.flag("do_normalize", true);
  // The defaults are CLIP's.
  const auto means = by_channel(settings, "image_mean", {0.48145466, 0.4578275, 0.40821073});
  const auto deviations = by_channel(settings, "image_std", {0.26862954, 0.26130258, 0.27577711});
  for (int i = 0; i < 3; ++i) {
    HEDDLE_REQUIRE(deviations[i] > 0, "{}: image_std must be above 0", settings.path());
    gains_.push_back(static_cast<float>(centres ? scale / deviations[i] : scale));
    offsets_.push_back(static_cast<float>(centres ? -means[i] / deviations[i] : 0));
  }
}

std::array<std::int64_t, 2> ImageProcessor::fit(std::string_view operation, const Tensor& image,
                                                std::int64_t most) const {
  HEDDLE_REQUIRE(image.defined() && image.dtype() == DType::u8 && image.dim() == 3 &&
                     image.size(0) == 3 && image.numel() > 0,
                 "{}: an image must be u8 [3, height, width], with at least one pixel", operation);
  const std::array sides{image.size(1), image.size(2)};
  HEDDLE_REQUIRE(std::ranges::max(sides) <= kWidestAspect * std::ranges::min(sides),
                 "{}: an image of {} by {} is more than {} times as long as it is wide", operation,
                 sides[1], sides[0], kWidestAspect);
  const auto square = static_cast<double>(token_side_);
  const auto with = [&](const auto& squares) {
    const auto one = [&](int i) {
      return static_cast<std::int64_t>(squares(static_cast<double>(sides.at(i)))) * token_side_;
    };
    return std::array{one(0), one(1)};
  };
  const auto area = static_cast<double>(sides[0] * sides[1]);
  const std::array nearest = with([&](double side) { return std::nearbyint(side / square); });
  if (nearest[0] * nearest[1] > most) {
    const double excess = std::sqrt(area / static_cast<double>(most));
    return with([&](double side) { return std::max(std::floor(side / excess / square), 1.0); });
  }
  const std::int64_t fewest = std::min(fewest_pixels_, most);
  if (nearest[0] * nearest[1] >= fewest) return nearest;
  const double lack = std::sqrt(static_cast<double>(fewest) / area);
  return with([&](double side) { return std::ceil(side * lack / square); });
}

Input ImageProcessor::expand(std::string_view operation, const Prompt& prompt,
                             std::int32_t image_token, const PromptLimits& limits) const {
  const auto marks = std::ranges::count(prompt.ids, image_token);
  HEDDLE_REQUIRE(marks == std::ssize(prompt.images),
                 "{}: the prompt has {} image tokens for {} images", operation, marks,
                 prompt.images.size());
  std::int64_t length = std::ssize(prompt.ids) - marks;
  for (const Tensor& image : prompt.images) {
    const auto [height, width] = fit(operation, image, limits.image_pixels);
    length += height * width / (token_side_ * token_side_);
  }
  HEDDLE_REQUIRE(length <= limits.context_length,
                 "{}: with its images, a prompt of {} tokens leaves no room in the context length "
                 "of {}; use fewer or smaller ones",
                 operation, length, limits.context_length);

  Input input;
  std::int32_t next = 0;
  for (const std::int32_t id : prompt.ids) {
    if (id != image_token) {
      input.ids.push_back(id);
      input.places.push_back({next, next, next});
      ++next;
      continue;
    }
    const Tensor& image = prompt.images[input.images.size()];
    const auto [height, width] = fit(operation, image, limits.image_pixels);
    const auto rows = static_cast<std::int32_t>(height / token_side_);
    const auto columns = static_cast<std::int32_t>(width / token_side_);
    const data::images::Planes given{image.size(1), image.size(2), image.to_vector<std::uint8_t>()};
    input.images.push_back(
        {std::ssize(input.ids), std::int64_t{rows} * columns,
         std::make_shared<Image>(Image{data::images::resize(given, height, width)})});
    for (std::int32_t i = 0; i < rows * columns; ++i) {
      input.ids.push_back(id);
      input.places.push_back({next, next + i / columns, next + i % columns});
    }
    next += std::max(rows, columns);
  }
  input.later_shift = next - static_cast<std::int32_t>(length);
  return input;
}

Tensor ImageProcessor::normalize(const data::images::Planes& pixels, const Device& device) const {
  const TensorOptions place{.device = device};
  const Tensor bytes = tensor(pixels.bytes, place).view({3, pixels.height, pixels.width});
  return bytes.to(DType::f32) * tensor(gains_, place).view({3, 1, 1}) +
         tensor(offsets_, place).view({3, 1, 1});
}

}  // namespace heddle::llm
