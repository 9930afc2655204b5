// Checking a pattern as it is made, and giving its arrays back.
#include "base/fail.h"
#include "libs/sparse/structure.h"
#include "libs/views.h"

namespace heddle::sparse {

using namespace kernel;

namespace {

/// Moves indices from one base to another. With a "fault", it notes there how far from the end the
/// first bad one lies.
void trace_rebase(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const libs::Array from = inputs.array("from");
  const Value given = cast(libs::load_at(from, at), DType::i64);
  const Value is_padding = (given == -1) & inputs.scalar("pads");
  const Value index = given + inputs.scalar("shift");
  inputs.array("to").select(at).store({}, select(is_padding, -1, index));
  if (!inputs.has("fault")) return;
  const Value end = inputs.scalar("end");
  const Value rest = inputs.scalar("count") - (at[0] * inputs.scalar("width") + at[1]);
  Variable fits = is_padding | ((index >= 0) & (index < end));
  if (inputs.has("offsets")) {
    fits &= select(at[1] == 0, index == 0,
                   given >= cast(from.load({at[0], max(at[1] - 1, 0)}), DType::i64));
    fits &= (rest > 1) | (index == end - 1);
  }
  if_(!fits, [&] { inputs.array("fault").memory().atomic_max(0, rest); });
}

void rebase(const Stream& stream, const View& to, const View& from, int shift, bool pads,
            libs::Arguments arguments = {}) {
  static libs::Map map("sparse_rebase", trace_rebase);
  const auto as_matrix = [](const View& view) {
    return view.rank() == 1 ? libs::with_axis(view, 0) : view;
  };
  arguments.out("to", as_matrix(to)).in("from", as_matrix(from)).size("shift", shift);
  map.launch(stream, as_matrix(to).shape(), arguments.scalar("pads", DType::boolean, pads));
}

/// Copies offsets up to `end - 1`, or indices below `end`.
void copy_checked(const Stream& stream, std::string_view name, const View& to, const View& from,
                  const Layout& layout, std::int64_t end) {
  const std::int64_t count = element_count(from.shape());
  const bool are_offsets = name == "offset";
  const View fault = libs::zeroed(stream, DType::i64, {1});
  libs::Arguments arguments;
  arguments.out("fault", fault).size("end", end).size("count", count).size("width", from.size(-1));
  rebase(stream, to, from, -layout.base, layout.format == Format::ell,
         arguments.flag("offsets", are_offsets));
  const std::int64_t position = count - libs::read_count(stream, fault);
  if (position == count) return;
  const View line = from.rank() == 1 ? from : from.select(0, position / from.size(1));
  const std::int64_t value = libs::read_count(
      stream, libs::dense(stream, line.narrow(0, position % line.size(0), 1), DType::i64));
  fail("sparse: {} {} of a {} matrix is {}, and they must {} from {} to {}", name, position,
       to_string(layout.format), value, are_offsets ? "rise" : "be", layout.base,
       end - 1 + layout.base);
}

View with_base(const Stream& stream, const View& indices, const Layout& layout) {
  if (!indices.defined()) return {};
  HEDDLE_REQUIRE(indices.buffer().device() == stream.device(),
                 "sparse: the pattern is on {} but the stream is on {}",
                 indices.buffer().device().name(), stream.device().name());
  View copy = libs::scratch(stream, DType::i64, indices.shape());
  rebase(stream, copy, indices, layout.base, true);
  return copy;
}

}  // namespace

std::string_view to_string(Format format) {
  constexpr std::array<std::string_view, 5> kNames{"csr", "csc", "coo", "bsr", "ell"};
  const auto index = static_cast<std::size_t>(format);
  HEDDLE_REQUIRE(index < kNames.size(), "sparse: there is no format number {}", index);
  return kNames[index];
}

void check_layout(std::string_view name, const Shape& shape, const Layout& layout) {
  const std::string_view format = to_string(layout.format);
  HEDDLE_REQUIRE(shape.size() == 2 && std::min(shape[0], shape[1]) >= 0 &&
                     std::max(shape[0], shape[1]) <= kMostEntries,
                 "{}: the shape {} is not two sizes from 0 to below 2^30", name,
                 heddle::to_string(shape));
  HEDDLE_REQUIRE(layout.base == 0 || layout.base == 1, "{}: the base is {}, and must be 0 or 1",
                 name, layout.base);
  for (int axis = 0; axis < 2; ++axis) {
    const std::int64_t side = layout.block.at(axis);
    HEDDLE_REQUIRE(side == 1 || (layout.format == Format::bsr && side > 1 && side <= kMostEntries &&
                                 shape[axis] % side == 0),
                   "{}: a {} matrix of shape {} cannot have blocks of {} x {}", name, format,
                   heddle::to_string(shape), layout.block[0], layout.block[1]);
  }
}

void check_matrix(std::string_view name, const Stream& stream, const Matrix& a) {
  const libs::Checks check(name, stream);
  check.array("the values", a.values, a.pattern.values_shape(), {a.values.dtype()});
  if (!is_complex(a.values.dtype())) check.numbers("the values", a.values, a.values.shape());
  HEDDLE_REQUIRE(a.pattern.device() == stream.device(),
                 "{}: the pattern is on {} but the stream is on {}", name,
                 a.pattern.device().name(), stream.device().name());
}

Pattern::Pattern(const Stream& stream, const Shape& shape, const Layout& layout,
                 const View& offsets, const View& indices) {
  check_layout("sparse", shape, layout);
  HEDDLE_REQUIRE(!runtime::is_capturing(stream),
                 "sparse: a capture cannot wait to check a pattern; make it before");
  const libs::Checks check("sparse", stream);
  const Format format = layout.format;
  const bool is_list = format == Format::coo || format == Format::ell;
  check.indices(
      "the array of indices", indices,
      is_list ? Shape{format == Format::coo ? 2 : shape[0], libs::kAny} : Shape{libs::kAny});
  const std::int64_t count =
      format == Format::coo ? indices.size(1) : element_count(indices.shape());
  HEDDLE_REQUIRE(count <= kMostEntries / (layout.block[0] * layout.block[1]),
                 "sparse: the entries are past the limit of 2^30 - 1");
  HEDDLE_REQUIRE(!is_list || !offsets.defined(), "sparse: a {} matrix has no offsets",
                 to_string(format));
  const int major = format == Format::csc ? 1 : 0;
  View own_offsets;
  if (!is_list) {
    check.indices("the array of offsets", offsets, {shape[major] / layout.block[0] + 1});
    own_offsets = libs::scratch(stream, DType::i32, offsets.shape());
    copy_checked(stream, "offset", own_offsets, offsets, layout, count + 1);
  }
  const View own = libs::scratch(stream, DType::i32, indices.shape());
  if (format == Format::coo) {
    for (int axis = 0; axis < 2; ++axis)
      copy_checked(stream, axis == 0 ? "row" : "column", own.select(0, axis),
                   indices.select(0, axis), layout, shape[axis]);
  } else {
    copy_checked(stream, major == 1 ? "row" : "column", own, indices, layout,
                 shape[1 - major] / layout.block[1]);
  }
  *this = Structure::adopt(stream, shape, layout, own_offsets, own);
}

Pattern Structure::adopt(const Stream& stream, const Shape& shape, const Layout& layout,
                         const View& offsets, const View& indices) {
  stream.synchronize();
  const auto structure = std::make_shared<Structure>();
  structure->shape_ = shape;
  structure->layout_ = layout;
  structure->offsets_ = offsets;
  structure->indices_ = indices;
  Pattern pattern;
  pattern.structure_ = structure;
  return pattern;
}

Pattern Structure::flipped(const Pattern& pattern, bool flips) {
  Pattern result = pattern;
  result.flipped_ = pattern.flipped_ != flips;
  return result;
}

Device Pattern::device() const { return structure_->indices_.buffer().device(); }

Shape Pattern::shape() const {
  const Shape& own = structure_->shape_;
  return flipped_ ? Shape{own[1], own[0]} : own;
}

Layout Pattern::layout() const {
  Layout layout = structure_->layout_;
  if (flipped_ && layout.format <= Format::csc)
    layout.format = layout.format == Format::csr ? Format::csc : Format::csr;
  return layout;
}

Shape Pattern::values_shape() const {
  const Layout& layout = structure_->layout_;
  const View& indices = structure_->indices_;
  if (layout.format == Format::bsr) return {indices.size(0), layout.block[0], layout.block[1]};
  return layout.format == Format::coo ? Shape{indices.size(1)} : indices.shape();
}

View Pattern::offsets(const Stream& stream) const {
  return with_base(stream, structure_->offsets_, structure_->layout_);
}

View Pattern::indices(const Stream& stream) const {
  View own = with_base(stream, structure_->indices_, structure_->layout_);
  if (!flipped_ || layout().format != Format::coo) return own;
  View swapped = libs::scratch(stream, own.dtype(), own.shape());
  for (int axis = 0; axis < 2; ++axis)
    libs::copy(stream, swapped.select(0, axis), own.select(0, 1 - axis));
  return swapped;
}

Pattern Pattern::transposed() const {
  if (layout().format > Format::coo)
    fail<UnsupportedError>(
        "sparse: the transpose of a {} matrix has other values; convert it first",
        to_string(layout().format));
  return Structure::flipped(*this);
}

}  // namespace heddle::sparse
