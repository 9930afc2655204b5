// A convolution as a product with a matrix that is never stored.
//
// The matrix of patches has a row for each pixel of the output, and a column for each tap and
// channel. The output is its product with the weights, and the weights' gradient is that of its
// transpose with the output's gradient. Each group is a product of its own.
#pragma once

#include <heddle/dnn/convolution.h>

#include "libs/map.h"
#include "libs/tuner.h"

namespace heddle::dnn {

struct ConvProblem {
  /// Whether it gives the weights' gradient, so that the sums run over the pixels.
  bool sums_pixels;
  View x;        ///< [G, N, sides..., C].
  View image;    ///< [G, N, places..., K]: the output, or its gradient.
  View weights;  ///< [G, K, taps..., C], or their gradient.
  View bias;     ///< [G, K].
  /// Along each axis, a place and a tap name `origin + place * stride + tap * dilation` of `x`.
  Shape origin;
  Shape stride;
  Shape dilation;

  int axes() const { return x.rank() - 3; }
  std::int64_t groups() const { return x.size(0); }
  std::int64_t filters() const { return image.size(-1); }
  Shape pixel_shape() const { return {image.shape().begin() + 1, image.shape().end() - 1}; }
  /// With the channels of `x`, which may be padded.
  Shape column_shape() const;
  /// The sizes of the product.
  std::int64_t rows() const { return element_count(sums_pixels ? column_shape() : pixel_shape()); }
  std::int64_t depth() const { return element_count(sums_pixels ? pixel_shape() : column_shape()); }
  /// The stored factor, as [G, a pixel's or a column's coordinates..., K].
  View factor() const;

  /// Adds "origin", "stride", "dilation" and "side" for each axis.
  void bind_geometry(libs::Arguments& arguments) const;

  autotune::Call call() const;
  /// On the operands that stand for those of `call`.
  ConvProblem moved(const std::vector<autotune::Operand>& operands) const;
};

/// The same elements with a last stride of 1. On a GPU, zeros pad that axis to whole vectors.
View with_whole_rows(const Stream& stream, const View& view);

/// Of that copy or its reverse, in a processor's cycles.
double packing_cost(const View& view);

/// A block's share of the product.
struct ConvTile {
  int rows;
  int columns;
  int depth;  ///< A part of the sums is a multiple of this.
};

/// More in a part of the weights' gradient would let the rounding error of its running sums grow.
inline constexpr std::int64_t kMostPartPixels = 1 << 16;

/// Sums [parts, G, K, taps..., C], whose channels are as those of `x`, into the weights' gradient.
void add_parts(const Stream& stream, const ConvProblem& problem, const View& parts);

/// How many parts the sums over pixels are cut into, to fill that many resident blocks.
std::int64_t count_parts(const ConvProblem& problem, const ConvTile& tile, std::int64_t slots);

/// Calls `launch` with the arguments of `ConvWork` and the number of blocks. For a gradient, it
/// then adds up the parts.
void run_tiles(const Stream& stream, const ConvProblem& problem, const View& factor,
               const ConvTile& tile, std::int64_t slots,
               const std::function<void(const libs::Arguments&, std::int64_t blocks)>& launch);

/// One tile, inside a kernel. Its numbers are i32.
class ConvWork {
 public:
  /// A row or a column of the patches. One past the end repeats the first.
  struct Line {
    kernel::Value offset;      ///< Its term of an index in `x`.
    libs::Coordinates source;  ///< Its term of each coordinate there.
    libs::Coordinates at;      ///< Its own coordinates.
    kernel::Value exists;
  };
  struct Element {
    kernel::Value index;
    kernel::Value inside;  ///< False in the padding.
  };

  ConvWork(const libs::Inputs& inputs, const ConvTile& tile);

  Line pixel(const kernel::Value& number) const;
  Line column(const kernel::Value& number) const;
  /// The line of the patches that is a row of the product, or a place along its depth.
  Line of_row(const kernel::Value& number) const {
    return sums_pixels ? column(number) : pixel(number);
  }
  Line of_depth(const kernel::Value& number) const {
    return sums_pixels ? pixel(number) : column(number);
  }
  /// The two may come in either order.
  Element element(const Line& first, const Line& second) const;

  /// Stores the sums of a row, for as many of the filters from that one as exist. It
  /// is a multiple of their lanes.
  std::function<void(const kernel::Value& filter, const kernel::Value& sums)> storer(
      const kernel::Value& row) const;

  const libs::Inputs& inputs;
  const bool sums_pixels = inputs.has("sums_pixels");
  /// The part, the group, and the tile's place down and across.
  const libs::Coordinates place = libs::unravel(inputs, "tiles", kernel::block_index());
  const libs::Array x = inputs.array("x").select({&place[1], 1});
  const libs::Array factor = inputs.array("factor").select({&place[1], 1});
  const kernel::Value rows = inputs.scalar("rows");
  const kernel::Value filters = inputs.scalar("filters");
  const kernel::Value first_row;
  const kernel::Value first_filter;
  const kernel::Value depth_begin = place[0] * inputs.scalar("part_depth");
  const kernel::Value depth_end =
      min(depth_begin + inputs.scalar("part_depth"), inputs.scalar("depth"));

 private:
  kernel::Value narrowed(const kernel::Value& offset) const;
};

// The schedules. The tiled ones take an `x` with whole rows, and sizes that are not 0.

/// `schedule` is `hopper` or `general`, and the dtype has 16 bits or is f32, taken as tf32.
void convolve_on_tensor_cores(const Stream& stream, const ConvProblem& problem, Schedule schedule);
void convolve_plain(const Stream& stream, const ConvProblem& problem);
void convolve_on_cpu(const Stream& stream, const ConvProblem& problem);
/// A thread for each result, for groups too thin for a tile.
void convolve_directly(const Stream& stream, const ConvProblem& problem);

}  // namespace heddle::dnn
