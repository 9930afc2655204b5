#pragma once

#include <cstdint>
#include <vector>

namespace heddle::data::images {

/// Red, green and blue bytes on the host: [3, height, width].
struct Planes {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::vector<std::uint8_t> bytes = {};
};

/// Bicubic, with the filter widened where the image shrinks. The width goes first, and the bytes
/// are those that Pillow gives for that. No size is 0.
Planes resize(const Planes& image, std::int64_t height, std::int64_t width);

}  // namespace heddle::data::images
