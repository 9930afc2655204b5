// PNG and JPEG files.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <heddle/data/dataset.h>

namespace heddle::data {

struct ImageOptions {
  /// 3 for red, green and blue, or 1 for grey, whatever the file holds.
  int channels = 3;
  /// A larger image is refused before it is decoded.
  std::int64_t max_pixels = 100'000'000;
};

/// u8 [channels, height, width] on "cpu", turned upright as its Exif data says. Alpha and colour
/// profiles are ignored, and 16 bits are cut to 8. Throws `ValueError` for a damaged or unfinished
/// image, and for any other format.
Tensor decode_image(std::string_view bytes, const ImageOptions& options = {});
/// The same of a file, which its errors name.
Tensor read_image(const std::string& path, const ImageOptions& options = {});

/// A folder with a subfolder of images for each class. A sample has "image", as `read_image` gives
/// it, and "label", its class's place in `classes()`. Samples are in the order of their labels, and
/// then of their paths.
///
/// Hidden files and those that are no images are passed over. An image of another format is a
/// `ValueError`, as its class would silently lose it.
class ImageFolder : public Dataset {
 public:
  /// The classes are the subfolders' names in order, and each needs an image. Or give those of
  /// another folder, to get its labels where this one lacks some.
  explicit ImageFolder(const std::string& path, const ImageOptions& options = {},
                       const std::vector<std::string>& classes = {});

  const std::vector<std::string>& classes() const { return classes_; }

 private:
  std::vector<std::string> classes_;
};

}  // namespace heddle::data
