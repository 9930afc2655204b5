// The schedule for any GPU: tiles through shared memory, and plain arithmetic.
#include <fmt/format.h>

#include "base/math.h"
#include "libs/dnn/conv/problem.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

// A block's threads form a square of this side, and take this much of the depth at once.
constexpr int kSquare = 16;
constexpr int kStrip = 4;
constexpr int kPlainConvRevision = 1;

/// A thread has this many strips of rows, and of columns.
struct PlainTiling {
  int down;
  int across;

  ConvTile tile() const { return {down * kStrip * kSquare, across * kStrip * kSquare, kSquare}; }
  int shared_bytes(DType dtype) const {
    return kSquare * (tile().rows + tile().columns + 2 * kStrip) * size_of(dtype);
  }
  std::string name() const { return fmt::format("{}x{}", tile().rows, tile().columns); }

  friend bool operator==(const PlainTiling&, const PlainTiling&) = default;
};

constexpr auto kPlainTilings = std::to_array<PlainTiling>({{2, 2}, {2, 1}, {1, 1}});

/// A factor's tile in shared memory, with the depth outermost, and the pieces on their way to it.
class PlainFactor {
 public:
  /// A piece runs along the side, or else along the depth.
  PlainFactor(DType dtype, int side, bool along_side)
      : side_(side),
        along_side_(along_side),
        lanes_(16 / size_of(dtype)),
        tile_(dtype, std::int64_t{kSquare} * pitch()),
        fetched_(side / (kSquare * lanes_), Variable(constant({dtype, lanes_}, 0))) {}

  int pieces() const { return static_cast<int>(fetched_.size()); }
  int lanes() const { return lanes_; }
  /// All of a thread's pieces have one depth.
  Value depth() const {
    return along_side_ ? thread_index() / kSquare : thread_index() % (kSquare / lanes_) * lanes_;
  }
  Value place(int piece) const {
    return piece * kSquare * lanes_ +
           (along_side_ ? thread_index() % kSquare * lanes_ : thread_index() / (kSquare / lanes_));
  }
  void hold(int piece, const Value& values) { fetched_[piece] = cast(values, tile_.dtype()); }

  void publish() const {
    for (int i = 0; i < pieces(); ++i) {
      const Value at = depth() * pitch() + place(i);
      if (along_side_) tile_.store(at, fetched_[i], {.aligned = true});
      for (int j = 0; j < lanes_ && !along_side_; ++j)
        tile_.store(at + j * pitch(), lane(fetched_[i], j));
    }
  }

  std::vector<Value> strips(int depth, const Value& thread) const {
    std::vector<Value> all;
    for (int first = 0; first < side_; first += kStrip * kSquare)
      all.push_back(tile_.load(thread * kStrip + (depth * pitch() + first), kStrip,
                               {.aligned = lanes_ == kStrip}));
    return all;
  }

 private:
  int pitch() const { return side_ + kStrip; }

  int side_;
  bool along_side_;
  int lanes_;
  Shared<Dynamic> tile_;
  std::vector<Variable> fetched_;
};

void trace_plain_conv(const PlainTiling& tiling, const libs::Inputs& inputs) {
  const ConvTile tile = tiling.tile();
  const ConvWork work(inputs, tile);
  const DType dtype = libs::wide_dtype(work.x.dtype());
  PlainFactor a(dtype, tile.rows, work.sums_pixels);
  PlainFactor b(dtype, tile.columns, true);
  std::vector<ConvWork::Line> rows;
  rows.reserve(a.pieces());
  for (int i = 0; i < a.pieces(); ++i) rows.push_back(work.of_row(work.first_row + a.place(i)));
  const auto fetch = [&](const Value& k) {
    const ConvWork::Line line = work.of_depth(k + a.depth());
    for (int i = 0; i < a.pieces(); ++i) {
      const auto [index, inside] = work.element(rows[i], line);
      a.hold(i, work.x.memory().load(index, a.lanes(),
                                     {.when = inside & line.exists, .aligned = true}));
    }
    const ConvWork::Line other = work.of_depth(k + b.depth());
    const Value stored = work.sums_pixels
                             ? other.exists
                             : other.exists & (other.at.back() < inputs.scalar("channels"));
    for (int i = 0; i < b.pieces(); ++i) {
      const Value filter = work.first_filter + b.place(i);
      b.hold(i,
             work.factor.select(other.at).load(
                 {filter}, b.lanes(), {.when = stored & (filter < work.filters), .aligned = true}));
    }
  };

  const Value row = thread_index() / kSquare;
  const Value column = thread_index() % kSquare;
  const Registers sums({dtype, kStrip}, tiling.down * kStrip * tiling.across);
  fetch(work.depth_begin);
  for (const Value k : range(work.depth_begin, work.depth_end, kSquare).unroll(1)) {
    a.publish();
    b.publish();
    barrier();
    fetch(k + kSquare);
    for (int depth = 0; depth < kSquare; ++depth) {
      const std::vector<Value> lefts = a.strips(depth, row);
      const std::vector<Value> rights = b.strips(depth, column);
      for (int n = 0; n < sums.size(); ++n) {
        const int i = n / tiling.across;
        const Value left = lane(lefts[i / kStrip], i % kStrip);
        const Value& right = rights[n % tiling.across];
        // Compilers fuse f64 where that is quick; WebGPU would spell an exact `fma` in integers.
        sums.set(n,
                 dtype == DType::f32 ? fma(left, right, sums.get(n)) : left * right + sums.get(n));
      }
    }
    barrier();
  }
  for (int i = 0; i < tiling.down * kStrip; ++i) {
    const auto write =
        work.storer(work.first_row + (i / kStrip * kSquare + row) * kStrip + i % kStrip);
    for (int j = 0; j < tiling.across; ++j)
      write(work.first_filter + (j * kSquare + column) * kStrip, sums.get(i * tiling.across + j));
  }
}

}  // namespace

void convolve_plain(const Stream& stream, const ConvProblem& problem) {
  static libs::Family<PlainTiling> family("conv_plain", trace_plain_conv);
  static const libs::Tuner<PlainTiling> tuner("conv_plain", kPlainTilings, kPlainConvRevision);
  const Target& target = stream.device().target();
  const DType dtype = libs::wide_dtype(problem.x.dtype());
  const std::int64_t slots = std::int64_t{2} * target.processors;
  const auto fits = [&](const PlainTiling& tiling) {
    return tiling.shared_bytes(dtype) <= target.shared_bytes &&
           (dtype == DType::f32 || tiling.down == 1);
  };
  // The largest that is over half full and fills the device.
  const auto* usual =
      std::find_if(kPlainTilings.begin(), kPlainTilings.end() - 1, [&](const PlainTiling& tiling) {
        const ConvTile tile = tiling.tile();
        const std::int64_t tiles = problem.groups() * (problem.rows() / tile.rows) *
                                   ceil_div(problem.filters(), tile.columns);
        return fits(tiling) && problem.filters() > tile.columns - 64 &&
               tiles * count_parts(problem, tile, slots) >=
                   std::max<std::int64_t>(target.processors, 64);
      });
  tuner.run(
      stream, problem.call(), *usual, fits, [&](const PlainTiling& tiling, const auto& operands) {
        const ConvProblem moved = problem.moved(operands);
        run_tiles(stream, moved, with_whole_rows(stream, moved.factor()), tiling.tile(), slots,
                  [&](const libs::Arguments& arguments, std::int64_t blocks) {
                    family.launch(
                        stream, tiling,
                        {.block = kSquare * kSquare,
                         .resident_blocks = dtype == DType::f32 && tiling.across == 1 ? 2 : 1},
                        {.blocks = blocks}, arguments);
                  });
      });
}

}  // namespace heddle::dnn
