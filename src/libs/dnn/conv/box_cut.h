// How tensor copies cut a batch of images into boxes.
//
// A box is some lines of the output, cut to a few columns of a few images. In shared memory a line
// takes a multiple of 8 rows. So if the input's box has the lines of a halo too, each tap of a
// column finds its pixels there at an aligned shift. The copies write the padding's zeros.
#pragma once

#include "base/math.h"
#include "libs/dnn/conv/tensor_cores.h"
#include "libs/views.h"

namespace heddle::dnn {

struct BoxCut {
  int lines;
  int columns;
  int images;

  int line_rows() const { return columns * images; }
  /// How many boxes cover the images, lines and columns of [G, N, lines, columns, C].
  std::array<std::int64_t, 3> counts(const View& image) const {
    return {ceil_div(image.size(1), images), ceil_div(image.size(2), lines),
            ceil_div(image.size(3), columns)};
  }
  std::int64_t count(const View& image) const {
    const auto [a, b, c] = counts(image);
    return a * b * c;
  }

  /// Boxes of such a view, with that many channels and `halo` more lines.
  kernel::TiledView tiles(const View& image, int channels, int halo = 0) const {
    return {.view = libs::permuted(image, {0, 2, 3, 1, 4}),
            .layout = {image.dtype(), (lines + halo) * line_rows(), channels},
            .box = {lines + halo, columns, images}};
  }

  void bind(libs::Arguments& arguments, const View& image) const {
    const auto [a, b, c] = counts(image);
    libs::bind_shape(arguments, "boxes", {a, b, c});
    arguments.count("box", lines).count("box", columns).count("box", images);
  }
  /// The first line, column and image of a box. One past the last lies outside the batch.
  static libs::Coordinates place(const libs::Inputs& inputs, const kernel::Value& box) {
    const libs::Coordinates at = libs::unravel(inputs, "boxes", box);
    const std::vector<kernel::Value> sides = inputs.scalars("box");
    return {at[1] * sides[0], at[2] * sides[1], at[0] * sides[2]};
  }
};

/// Visits each shape of that many pixels, the tallest and then the widest first.
template <class Visit>
void for_each_cut(int pixels, const Visit& visit) {
  for (int rows = 8; rows <= 32 && pixels % rows == 0; rows *= 2) {
    for (int columns = rows; columns >= 1; columns /= 2)
      visit(BoxCut{pixels / rows, columns, rows / columns});
  }
}

/// What a block's barriers take of its shared memory, with their alignment.
inline constexpr int kBoxBarrierBytes = 1024;
inline constexpr int kMostBoxStages = 8;
/// What a processor fetches in a cycle, when all do.
inline constexpr double kFetchedBytes = 52;

}  // namespace heddle::dnn
