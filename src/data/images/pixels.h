// What the decoders share. Each throws `ValueError` with a cause that names no file.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include <heddle/data/images.h>

namespace heddle::data::images {

/// Rows of red, green and blue bytes, as the file stores them.
struct Pixels {
  /// Throws where there would be more than `most`.
  void allocate(std::int64_t rows, std::int64_t columns, std::int64_t most);
  std::uint8_t* row(std::int64_t y) const { return rgb.get() + 3 * width * y; }

  std::int64_t height = 0;
  std::int64_t width = 0;
  /// Not cleared, so a header that lies costs no memory.
  std::unique_ptr<std::uint8_t[]> rgb;
  /// Exif's, from 1 to 8.
  int orientation = 1;
};

Pixels decode_png(std::string_view bytes, std::int64_t max_pixels);
Pixels decode_jpeg(std::string_view bytes, std::int64_t max_pixels);

/// From Exif data, which is laid out as a TIFF file. It is 1 where they do not say.
int exif_orientation(std::string_view tiff);

void require_sound(const ImageOptions& options);

}  // namespace heddle::data::images
