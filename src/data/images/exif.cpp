#include "data/images/pixels.h"

namespace heddle::data::images {

int exif_orientation(std::string_view tiff) {
  constexpr std::size_t kOrientationTag = 0x112;
  constexpr std::size_t kEntryBytes = 12;  // A tag, a type, a count, and at byte 8 the value.
  const bool is_big_endian = tiff.starts_with("MM");
  if (!is_big_endian && !tiff.starts_with("II")) return 1;
  // Zero past the end.
  const auto number_at = [&](std::size_t offset, std::size_t bytes) {
    std::size_t number = 0;
    for (std::size_t i = 0; i < bytes && offset + bytes <= tiff.size(); ++i) {
      const char byte = tiff[offset + (is_big_endian ? i : bytes - 1 - i)];
      number = number << 8 | static_cast<unsigned char>(byte);
    }
    return number;
  };
  const std::size_t directory = number_at(4, 4);
  for (std::size_t i = 0; i < number_at(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + i * kEntryBytes;
    if (number_at(entry, 2) != kOrientationTag) continue;
    const std::size_t orientation = number_at(entry + 8, 2);
    return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : 1;
  }
  return 1;
}

}  // namespace heddle::data::images
