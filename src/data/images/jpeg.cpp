#include <array>
#include <csetjmp>
#include <cstdio>
#include <vector>

// These need <cstdio> first, and are in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "base/fail.h"
#include "data/images/pixels.h"

namespace heddle::data::images {
namespace {

// Each scan of a progressive image passes over all of it. Encoders write about ten.
constexpr int kMostScans = 200;

class JpegReader {
 public:
  JpegReader() {
    jpeg_.client_data = this;
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = give_up;
    errors_.emit_message = judge_message;
    progress_.progress_monitor = count_scans;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  /// libjpeg's errors jump back to here, so nothing on the way may have a destructor.
  void read(std::string_view bytes, Pixels& pixels, std::int64_t max_pixels) {
    if (setjmp(escape_) != 0) fail("the JPEG cannot be decoded: {}", cause_.data());
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    pixels.allocate(jpeg_.image_height, jpeg_.image_width, max_pixels);
    pixels.orientation = orientation();
    const bool has_inks = jpeg_.out_color_space == JCS_CMYK;
    if (!has_inks) jpeg_.out_color_space = JCS_RGB;
    inks_.resize(has_inks ? 4 * pixels.width : 0);
    jpeg_start_decompress(&jpeg_);
    for (std::int64_t y = 0; y < pixels.height; ++y) {
      JSAMPROW row = has_inks ? inks_.data() : pixels.row(y);
      jpeg_read_scanlines(&jpeg_, &row, 1);
      if (has_inks) mix_inks(pixels.row(y));
    }
    jpeg_finish_decompress(&jpeg_);
  }

 private:
  static JpegReader& reader_of(j_common_ptr jpeg) {
    return *static_cast<JpegReader*>(jpeg->client_data);
  }

  static void give_up(j_common_ptr jpeg) {
    jpeg->err->format_message(jpeg, reader_of(jpeg).cause_.data());
    std::longjmp(reader_of(jpeg).escape_, 1);
  }

  /// After most warnings, libjpeg goes on with pixels that it makes up.
  static void judge_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    const bool is_in_header = reader_of(jpeg).jpeg_.input_scan_number == 0;
    const bool is_harmless =
        code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL ||
        (code == JWRN_EXTRANEOUS_DATA && (is_in_header || jpeg->err->msg_parm.i[1] == JPEG_EOI));
    if (level < 0 && !is_harmless) give_up(jpeg);
  }

  static void count_scans(j_common_ptr jpeg) {
    JpegReader& reader = reader_of(jpeg);
    if (reader.jpeg_.input_scan_number <= kMostScans) return;
    std::snprintf(reader.cause_.data(), reader.cause_.size(), "it has over %d scans", kMostScans);
    std::longjmp(reader.escape_, 1);
  }

  int orientation() const {
    constexpr std::string_view kExif{"Exif\0\0", 6};
    for (const auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(kExif)) return exif_orientation(data.substr(kExif.size()));
    }
    return 1;
  }

  /// Files hold cyan, magenta, yellow and black inverted, as Photoshop writes them.
  void mix_inks(std::uint8_t* rgb) const {
    for (std::size_t pixel = 0; pixel < inks_.size(); pixel += 4) {
      for (int ink = 0; ink < 3; ++ink)
        *rgb++ = (inks_[pixel + ink] * inks_[pixel + 3] + 127) / 255;
    }
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  std::array<char, JMSG_LENGTH_MAX> cause_{};
  std::vector<JSAMPLE> inks_;  // One row.
};

}  // namespace

Pixels decode_jpeg(std::string_view bytes, std::int64_t max_pixels) {
  Pixels pixels;
  JpegReader().read(bytes, pixels, max_pixels);
  return pixels;
}

}  // namespace heddle::data::images
