#include <heddle/data/images.h>

#include "base/fail.h"
#include "base/files.h"
#include "data/host_tensor.h"
#include "data/images/pixels.h"

namespace heddle::data {
namespace images {
namespace {

/// ITU-R BT.601's weights, in 16 bits.
std::uint8_t luma(const std::uint8_t* rgb) {
  return (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 0x8000) >> 16;
}

Tensor upright_planes(const Pixels& pixels, int channels) {
  const int turn = pixels.orientation;
  const bool flips_columns = turn == 2 || turn == 3 || turn == 7 || turn == 8;
  const bool flips_rows = turn == 3 || turn == 4 || turn == 6 || turn == 7;
  const std::uint8_t* corner =
      pixels.row(flips_rows ? pixels.height - 1 : 0) + 3 * (flips_columns ? pixels.width - 1 : 0);
  std::int64_t height = pixels.height;
  std::int64_t width = pixels.width;
  std::int64_t down = 3 * (flips_rows ? -width : width);
  std::int64_t across = flips_columns ? -3 : 3;
  if (turn >= 5) {
    std::swap(height, width);
    std::swap(down, across);
  }

  const HostTensor image(DType::u8, {channels, height, width});
  for (std::int64_t y = 0; y < height; ++y) {
    const std::uint8_t* from = corner + y * down;
    for (int channel = 0; channel < channels; ++channel) {
      auto* to = reinterpret_cast<std::uint8_t*>(image.bytes) + (channel * height + y) * width;
      for (std::int64_t x = 0; x < width; ++x)
        to[x] = channels == 1 ? luma(from + x * across) : from[x * across + channel];
    }
  }
  return image.tensor;
}

Tensor decode(std::string_view name, std::string_view bytes, const ImageOptions& options) {
  require_sound(options);
  const bool is_png = bytes.starts_with("\x89PNG");
  HEDDLE_REQUIRE(is_png || bytes.starts_with("\xFF\xD8\xFF"), "{}: the image is {}", name,
                 bytes.empty() ? "empty" : "neither PNG nor JPEG; convert it to one");
  Pixels pixels;
  try {
    pixels = (is_png ? decode_png : decode_jpeg)(bytes, options.max_pixels);
  } catch (const ValueError& error) {
    fail("{}: {}", name, error.what());
  }
  return upright_planes(pixels, options.channels);
}

}  // namespace

void Pixels::allocate(std::int64_t rows, std::int64_t columns, std::int64_t most) {
  HEDDLE_REQUIRE(rows * columns <= most, "{} by {} pixels are more than max_pixels, which is {}",
                 columns, rows, most);
  height = rows;
  width = columns;
  rgb = std::make_unique_for_overwrite<std::uint8_t[]>(3 * rows * columns);
}

void require_sound(const ImageOptions& options) {
  HEDDLE_REQUIRE(options.channels == 1 || options.channels == 3,
                 "image: channels is {}, and must be 1 or 3", options.channels);
  HEDDLE_REQUIRE(options.max_pixels >= 1, "image: max_pixels is {}, and must be at least 1",
                 options.max_pixels);
}

}  // namespace images

Tensor decode_image(std::string_view bytes, const ImageOptions& options) {
  return images::decode("decode_image", bytes, options);
}

Tensor read_image(const std::string& path, const ImageOptions& options) {
  return images::decode(path, read_file(path), options);
}

}  // namespace heddle::data
