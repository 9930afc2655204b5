#include <png.h>

#include <array>
#include <cstdio>
#include <new>

#include "base/fail.h"
#include "data/images/pixels.h"

namespace heddle::data::images {
namespace {

class PngReader {
 public:
  explicit PngReader(std::string_view bytes) : rest_(bytes) {
    if (info_ == nullptr) {
      png_destroy_read_struct(&png_, nullptr, nullptr);
      throw std::bad_alloc();
    }
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  /// libpng's errors jump back to here, so nothing on the way may have a destructor.
  void read(Pixels& pixels, std::int64_t max_pixels) {
    if (setjmp(png_jmpbuf(png_)) != 0) fail("the PNG cannot be decoded: {}", cause_.data());
    png_set_read_fn(png_, this, supply);
    // Compressed text and profiles can be far larger than the image.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER,
                                reinterpret_cast<png_const_bytep>("iCCP\0iTXt\0tEXt\0zTXt"), 4);
    png_read_info(png_, info_);
    pixels.allocate(png_get_image_height(png_, info_), png_get_image_width(png_, info_),
                    max_pixels);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    if (png_get_rowbytes(png_, info_) != 3 * static_cast<std::size_t>(pixels.width))
      png_error(png_, "its colours do not convert to RGB");
    for (int pass = 0; pass < passes; ++pass) {
      for (std::int64_t y = 0; y < pixels.height; ++y) png_read_row(png_, pixels.row(y), nullptr);
    }
    png_read_end(png_, info_);
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0)
      pixels.orientation = exif_orientation({reinterpret_cast<const char*>(exif), size});
  }

 private:
  static void supply(png_structp png, png_bytep bytes, std::size_t count) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "it is cut short");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(bytes), count));
  }

  static void give_up(png_structp png, png_const_charp message) {
    auto& cause = static_cast<PngReader*>(png_get_error_ptr(png))->cause_;
    std::snprintf(cause.data(), cause.size(), "%s", message);
    png_longjmp(png, 1);
  }

  std::string_view rest_;
  std::array<char, 200> cause_{};
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, give_up,
                                            [](png_structp, png_const_charp /*warning*/) {});
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

Pixels decode_png(std::string_view bytes, std::int64_t max_pixels) {
  Pixels pixels;
  PngReader(bytes).read(pixels, max_pixels);
  return pixels;
}

}  // namespace heddle::data::images
