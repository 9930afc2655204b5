// The schedule for targets whose blocks run on one core.
//
// A block has some rows of the product and one register tile's filters. For each slab of the depth
// it packs that piece of the patches and of the other factor, which then stay in the core's cache.
#include <fmt/format.h>

#include "base/math.h"
#include "libs/dnn/conv/problem.h"
#include "libs/serial.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

constexpr int kRegisterRows = 6;
constexpr int kCpuConvRevision = 1;

struct SlabTiling {
  int rows;
  int depth;

  /// Three quarters of the registers hold sums.
  ConvTile tile(const Target& target, DType dtype) const {
    return {rows, target.vector_bytes / size_of(dtype) * target.vector_registers / 8, 1};
  }
  std::string name() const { return fmt::format("{}x{}", rows, depth); }

  friend bool operator==(const SlabTiling&, const SlabTiling&) = default;
};

constexpr auto kSlabTilings =
    std::to_array<SlabTiling>({{192, 128}, {96, 128}, {192, 256}, {48, 256}, {384, 64}});

class SlabProduct {
 public:
  SlabProduct(const SlabTiling& tiling, const libs::Inputs& inputs)
      : tiling_(tiling), inputs_(inputs) {}

  void trace() const {
    for (const Value i : range(padded_rows_ * tile_.columns / width_))
      sums_.store(i * width_, constant({dtype_, width_}, 0));
    if (!work_.sums_pixels) list_pixels(work_.first_row, padded_rows_);
    for (const Value start : range(work_.depth_begin, work_.depth_end, tiling_.depth)) {
      const Value depth = min(work_.depth_end - start, tiling_.depth);
      pack_factor(start, depth);
      if (work_.sums_pixels) {
        list_pixels(start, depth);
        pack_patches(0, depth, work_.first_row, padded_rows_);
      }
      for (const Value row : range(0, padded_rows_, kRegisterRows)) {
        if (!work_.sums_pixels) pack_patches(row, kRegisterRows, start, depth);
        multiply(row, depth);
      }
    }
    for (const Value row : range(rows_)) {
      const auto write = work_.storer(work_.first_row + row);
      for (int j = 0; j < tile_.columns; j += width_)
        write(work_.first_filter + j, sums_.load(row * tile_.columns + j, width_));
    }
  }

 private:
  Value below(const Value& count) const { return iota(DType::i32, width_) < count; }

  void list_pixels(const Value& first, const Value& count) const {
    for (const Value i : range(count)) {
      const ConvWork::Line pixel = work_.pixel(first + i);
      offsets_[i] = pixel.offset;
      for (int axis = 0; axis < axes_; ++axis) sources_[i * axes_ + axis] = pixel.source[axis];
    }
  }

  /// A tap's channels are a run in `x`. Each copy may pass the run's end, and the next overwrites
  /// that.
  void pack_patches(const Value& first_pixel, const Value& pixels, const Value& first,
                    const Value& columns) const {
    Variable done = 0;
    while_([&] { return done < columns; },
           [&] {
             const ConvWork::Line column = work_.column(first + done);
             const Value run = min(inputs_.scalar("channels") - column.at.back(), columns - done);
             for (const Value i : range(pixels)) {
               libs::Coordinates source;
               for (int axis = 0; axis < axes_; ++axis)
                 source.push_back(sources_[(first_pixel + i) * axes_ + axis]);
               const ConvWork::Element element =
                   work_.element({offsets_[first_pixel + i], source, {}, true}, column);
               const Value present = select(element.inside, run, 0);
               for (const Value j : range(0, run, width_)) {
                 const Value values =
                     work_.x.memory().load(element.index + j, width_, {.when = below(present - j)});
                 patches_.store(i * pitch_ + done + j, cast(values, dtype_));
               }
             }
             done += run;
           });
  }

  void pack_factor(const Value& start, const Value& depth) const {
    for (const Value k : range(depth)) {
      const libs::Array row = work_.factor.select(work_.of_depth(start + k).at);
      for (int j = 0; j < tile_.columns; j += width_) {
        const Value filter = work_.first_filter + j;
        panel_.store(
            k * tile_.columns + j,
            cast(row.load({filter}, width_, {.when = below(work_.filters - filter)}), dtype_));
      }
    }
  }

  void multiply(const Value& first_row, const Value& depth) const {
    const int vectors = tile_.columns / width_;
    const Value row = cast(first_row, DType::i64);
    const Registers totals({dtype_, width_}, kRegisterRows * vectors);
    for (const Value k : range(cast(depth, DType::i64)).unroll(4)) {
      std::vector<Value> right;
      right.reserve(vectors);
      for (int j = 0; j < vectors; ++j)
        right.push_back(panel_.load(k * tile_.columns + j * width_, width_));
      for (int i = 0; i < kRegisterRows; ++i) {
        const Value left = patches_[work_.sums_pixels ? k * pitch_ + row + i : k + i * pitch_];
        for (int j = 0; j < vectors; ++j)
          totals.set(i * vectors + j, totals.get(i * vectors + j) + left * right[j]);
      }
    }
    for (int i = 0; i < totals.size(); ++i) {
      const Value at = row * tile_.columns + i * width_;
      sums_.store(at, sums_.load(at, width_) + totals.get(i));
    }
  }

  const SlabTiling& tiling_;
  const libs::Inputs& inputs_;
  const DType dtype_ = libs::wide_dtype(inputs_.array("x").dtype());
  const int width_ = target().vector_bytes / size_of(dtype_);
  const ConvTile tile_ = tiling_.tile(target(), dtype_);
  const ConvWork work_{inputs_, tile_};
  const int axes_ = static_cast<int>(inputs_.scalars("side").size());
  const Value rows_ = min(work_.rows - work_.first_row, tile_.rows);
  const Value padded_rows_ = (rows_ + (kRegisterRows - 1)) / kRegisterRows * kRegisterRows;
  const int pixels_ = work_.sums_pixels ? tiling_.depth : tile_.rows;
  const int pitch_ =
      (work_.sums_pixels ? tile_.rows : tiling_.depth) + libs::kCacheLine / size_of(dtype_);
  const Shared<Dynamic> offsets_{inputs_.choice<DType>("counter"), pixels_};
  const Shared<Dynamic> sources_{DType::i32, std::int64_t{pixels_} * axes_};
  const Shared<Dynamic> patches_ =
      libs::lines_of(dtype_, (work_.sums_pixels ? pixels_ : kRegisterRows) * pitch_);
  const Shared<Dynamic> panel_ = libs::lines_of(dtype_, tiling_.depth* tile_.columns);
  const Shared<Dynamic> sums_ = libs::lines_of(dtype_, tile_.rows* tile_.columns);
};

}  // namespace

void convolve_on_cpu(const Stream& stream, const ConvProblem& problem) {
  static libs::Family<SlabTiling> family("conv_cpu",
                                         [](const SlabTiling& tiling, const libs::Inputs& inputs) {
                                           SlabProduct(tiling, inputs).trace();
                                         });
  static const libs::Tuner<SlabTiling> tuner("conv_cpu", kSlabTilings, kCpuConvRevision);
  // Sums over pixels are cut the same way for any number of threads, and so come out the same.
  constexpr std::int64_t kTasks = 64;
  const auto launch = [&](const SlabTiling& tiling,
                          const std::vector<autotune::Operand>& operands) {
    ConvProblem moved = problem.moved(operands);
    const View out = moved.image;
    const bool turns = !moved.sums_pixels && out.stride(-1) != 1;
    if (turns) moved.image = libs::scratch(stream, out.dtype(), out.shape());
    const ConvTile tile = tiling.tile(stream.device().target(), libs::wide_dtype(out.dtype()));
    run_tiles(stream, moved, with_whole_rows(stream, moved.factor()), tile, kTasks,
              [&](const libs::Arguments& arguments, std::int64_t blocks) {
                family.launch(stream, tiling, {.block = 1}, {.blocks = blocks}, arguments);
              });
    if (turns) libs::copy(stream, out, moved.image);
  };
  tuner.run(
      stream, problem.call(), kSlabTilings[0], [](const SlabTiling&) { return true; }, launch);
}

}  // namespace heddle::dnn
