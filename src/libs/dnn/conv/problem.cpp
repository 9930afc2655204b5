#include "libs/dnn/conv/problem.h"

#include <heddle/prim.h>

#include <algorithm>
#include <numeric>

#include "base/math.h"
#include "libs/nest.h"
#include "libs/pack.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

// A part of fewer pixels would not pay for being stored and summed.
constexpr std::int64_t kFewestPartPixels = 256;
// More are shared among threads.
constexpr std::int64_t kMostPartsOfThread = 8;

/// A thread takes a vector of channels.
void trace_adding(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const libs::Array parts = inputs.array("parts");
  const int lanes = 16 / size_of(parts.dtype());
  const Value first = at.back() * lanes;
  Variable sum = constant({parts.dtype(), lanes}, 0);
  for (const Value part : range(inputs.scalar("count")).unroll(4))
    sum +=
        parts.select({&part, 1}).select(libs::leading(at)).load({first}, lanes, {.aligned = true});
  const Value exists = inputs.has("channels")
                           ? first + iota(DType::i32, lanes) < inputs.scalar("channels")
                           : Value(true);
  inputs.array("out")
      .select(libs::leading(at))
      .store({first}, sum, {.when = exists, .aligned = true});
}

}  // namespace

Shape ConvProblem::column_shape() const {
  return libs::resized({weights.shape().begin() + 2, weights.shape().end()}, -1, x.size(-1));
}

View ConvProblem::factor() const { return sums_pixels ? image : libs::moved_last(weights, 1); }

void ConvProblem::bind_geometry(libs::Arguments& arguments) const {
  for (int i = 0; i < axes(); ++i) {
    arguments.count("origin", origin[i])
        .count("dilation", dilation[i])
        .count("side", x.size(2 + i));
    arguments.count("stride", stride[i]);
  }
}

autotune::Call ConvProblem::call() const {
  using autotune::Use;
  autotune::Call call{{{x},
                       {image, sums_pixels ? Use::read : Use::write},
                       {weights, sums_pixels ? Use::write : Use::read},
                       {bias}},
                      {sums_pixels ? 1 : 0}};
  for (const Shape* numbers : {&origin, &stride, &dilation})
    call.attributes.insert(call.attributes.end(), numbers->begin(), numbers->end());
  return call;
}

ConvProblem ConvProblem::moved(const std::vector<autotune::Operand>& operands) const {
  return {sums_pixels,      operands[0].view, operands[1].view, operands[2].view,
          operands[3].view, origin,           stride,           dilation};
}

View with_whole_rows(const Stream& stream, const View& view) {
  if (stream.device().target().has(Feature::serial_blocks))
    return view.stride(-1) == 1 || view.size(-1) == 1 ? view : libs::dense(stream, view);
  if (libs::has_whole_vectors(view)) return view;
  // The other axes keep their order in memory, so that the copy reads along the last of them.
  const int last = view.rank() - 1;
  std::vector<int> order(view.rank());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end() - 1,
                   [&](int a, int b) { return view.stride(a) > view.stride(b); });
  Shape distinct = view.shape();
  for (int axis = 0; axis < last; ++axis)
    distinct[axis] = view.stride(axis) == 0 ? 1 : distinct[axis];
  View matrices = libs::permuted({view.buffer(), distinct, view.strides()}, order);
  libs::merge_axes({&matrices}, 1);
  const View packed = libs::pack(stream, matrices, view.dtype());
  Strides strides(view.rank(), 1);
  std::int64_t step = packed.stride(-2);
  for (int i = last - 1; i >= 0; --i) {
    strides[order[i]] = distinct[order[i]] > 1 ? step : 0;
    step *= distinct[order[i]];
  }
  return {packed.buffer(), libs::resized(view.shape(), -1, packed.size(-1)), strides};
}

double packing_cost(const View& view) {
  // Fitted to an H200.
  return 3000 + 1.2e-3 * static_cast<double>(element_count(view.shape()) * size_of(view.dtype()));
}

std::int64_t count_parts(const ConvProblem& problem, const ConvTile& tile, std::int64_t slots) {
  if (!problem.sums_pixels) return 1;
  const std::int64_t tiles = problem.groups() * ceil_div(problem.rows(), tile.rows) *
                             ceil_div(problem.filters(), tile.columns);
  return std::max(ceil_div(problem.depth(), kMostPartPixels),
                  std::min(slots / tiles, problem.depth() / kFewestPartPixels));
}

void run_tiles(const Stream& stream, const ConvProblem& problem, const View& factor,
               const ConvTile& tile, std::int64_t slots,
               const std::function<void(const libs::Arguments&, std::int64_t)>& launch) {
  const std::int64_t part_depth =
      round_up(ceil_div(problem.depth(), count_parts(problem, tile, slots)), tile.depth);
  const Shape tiles{ceil_div(problem.depth(), part_depth), problem.groups(),
                    ceil_div(problem.rows(), tile.rows), ceil_div(problem.filters(), tile.columns)};
  libs::Arguments arguments;
  arguments.in("x", problem.x).in("factor", factor).flag("sums_pixels", problem.sums_pixels);
  arguments.count("rows", problem.rows())
      .count("filters", problem.filters())
      .count("depth", problem.depth());
  arguments.count("part_depth", part_depth).count("channels", problem.weights.size(-1));
  arguments.choice("counter", libs::counter_for(problem.x.buffer().size()));
  arguments.flag("whole_filters", problem.filters() % 8 == 0);
  problem.bind_geometry(arguments);
  libs::bind_shape(arguments, "tiles", tiles);
  libs::bind_shape(arguments, "pixels", problem.pixel_shape());
  libs::bind_shape(arguments, "columns", problem.column_shape());
  if (!problem.sums_pixels)
    return launch(arguments.out("out", problem.image).in("bias", problem.bias),
                  element_count(tiles));

  // A core stores vectors of filters. A GPU's parts lie as weights do, which suits their adding.
  const bool serial = stream.device().target().has(Feature::serial_blocks);
  const DType dtype = libs::wide_dtype(problem.x.dtype());
  const View parts =
      serial ? libs::scratch(stream, dtype, {tiles[0], tiles[1], problem.rows(), problem.filters()})
             : libs::scratch(stream, dtype, {tiles[0], tiles[1], problem.filters(), problem.rows()})
                   .transpose(2, 3);
  launch(arguments.out("out", parts), element_count(tiles));
  View terms = parts.transpose(2, 3);
  for (int i = 0; i < problem.axes(); ++i) {
    const std::int64_t taps = problem.weights.size(2 + i);
    terms = libs::split_axis(terms, terms.rank() - 1, taps, terms.size(-1) / taps);
  }
  add_parts(stream, problem, terms);
}

void add_parts(const Stream& stream, const ConvProblem& problem, const View& parts) {
  static libs::Map add("conv_add_parts", trace_adding);
  const View& out = problem.weights;
  if (stream.device().target().has(Feature::serial_blocks) || parts.size(0) > kMostPartsOfThread)
    return prim::reduce(stream, out, parts.narrow(parts.rank() - 1, 0, out.size(-1)), 0);
  const int lanes = 16 / size_of(parts.dtype());
  libs::Arguments arguments;
  arguments.out("out", out).in("parts", parts).count("count", parts.size(0));
  if (out.size(-1) % lanes != 0) arguments.count("channels", out.size(-1));
  add.launch(stream, libs::resized(out.shape(), -1, ceil_div(out.size(-1), lanes)), arguments);
}

ConvWork::ConvWork(const libs::Inputs& inputs, const ConvTile& tile)
    : inputs(inputs), first_row(place[2] * tile.rows), first_filter(place[3] * tile.columns) {}

/// Where indices fit 32 bits, their terms may wrap.
Value ConvWork::narrowed(const Value& offset) const {
  return cast(offset, inputs.choice<DType>("counter"));
}

ConvWork::Line ConvWork::pixel(const Value& number) const {
  const Value end = inputs.scalar(sums_pixels ? "depth" : "rows");
  const libs::Coordinates at = libs::unravel(inputs, "pixels", select(number < end, number, 0));
  const Value start = inputs.array("x").stride(0);
  Variable offset = place[1] * narrowed(start) + at[0] * narrowed(x.stride(0));
  libs::Coordinates source;
  for (int i = 0; i + 1 < std::ssize(at); ++i) {
    source.push_back(inputs.scalars("origin")[i] + at[i + 1] * inputs.scalars("stride")[i]);
    offset += source.back() * narrowed(x.stride(i + 1));
  }
  return {offset, source, at, number < end};
}

ConvWork::Line ConvWork::column(const Value& number) const {
  const Value end = inputs.scalar(sums_pixels ? "rows" : "depth");
  const libs::Coordinates at = libs::unravel(inputs, "columns", select(number < end, number, 0));
  Variable offset = narrowed(at.back());
  libs::Coordinates source;
  for (int i = 0; i + 1 < std::ssize(at); ++i) {
    source.push_back(at[i] * inputs.scalars("dilation")[i]);
    offset += source.back() * narrowed(x.stride(i + 1));
  }
  return {offset, source, at, number < end};
}

ConvWork::Element ConvWork::element(const Line& first, const Line& second) const {
  Variable inside = true;
  for (std::size_t i = 0; i < first.source.size(); ++i)
    inside &= cast(first.source[i] + second.source[i], DType::u32) <
              cast(inputs.scalars("side")[i], DType::u32);
  return {first.offset + second.offset, inside};
}

std::function<void(const Value&, const Value&)> ConvWork::storer(const Value& row) const {
  const libs::Array whole = inputs.array("out");
  const libs::Array out = sums_pixels ? whole.select(std::vector{place[0], place[1], row})
                                      : whole.select({&place[1], 1}).select(pixel(row).at);
  return [this, out, exists = row < rows](const Value& filter, const Value& sums) {
    const int lanes = sums.lanes();
    const bool all_or_none = inputs.has("whole_filters") && lanes <= 8;
    const Value inside =
        all_or_none ? filter < filters : filter + iota(DType::i32, lanes) < filters;
    Variable result = sums;
    if (inputs.has("bias"))
      result += cast(
          inputs.array("bias").load({place[1], filter}, lanes, {.when = inside, .aligned = true}),
          sums.dtype());
    out.store({filter}, result, {.when = inside & exists, .aligned = true});
  };
}

}  // namespace heddle::dnn
