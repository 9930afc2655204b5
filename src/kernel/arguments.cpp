// Arguments: their classes, the parameters that stand for them, and what a launch passes.
#include "kernel/arguments.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"

namespace heddle::kernel {
namespace {

using Kind = ArgumentClass::Kind;

constexpr std::int64_t kLargestSize = (1LL << 31) - 1;
constexpr int kMostAxes = 31;

bool has_axis(std::uint32_t axes, int axis) { return ((axes >> axis) & 1U) != 0; }

/// A stride that is a multiple of 16 bytes is passed in those units, so that the compiler knows it.
int stride_unit(const ArgumentClass& about, int axis) {
  return has_axis(about.aligned_axes, axis) ? 16 / size_of(about.dtype) : 1;
}

/// Whether no two positions name one element, as far as nested strides show it.
bool has_distinct_elements(const View& view) {
  std::vector<int> axes(view.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](int axis) { return view.stride(axis); });
  std::int64_t reach = 0;
  for (const int axis : axes) {
    if (view.size(axis) > 1 && view.stride(axis) <= reach) return false;
    reach += (view.size(axis) - 1) * view.stride(axis);
  }
  return true;
}

runtime::TensorMap describe_map(const View& view, const TileLayout& layout, const Shape& box,
                                bool rounds) {
  runtime::TensorMap map{.dtype = view.dtype(),
                         .rank = view.rank(),
                         .swizzle_bytes = layout.swizzle_bytes,
                         .rounds_to_tf32 = rounds};
  for (int i = 0; i < view.rank(); ++i) {
    map.sizes.at(i) = view.size(-1 - i);
    // A lone row's stride is never used, but must be encodable.
    const std::int64_t lone = i == 0 ? 1 : 16;
    map.strides.at(i) = view.size(-1 - i) == 1 ? lone : view.stride(-1 - i);
    map.box.at(i) = 1;
  }
  map.box[0] = layout.panel_columns();
  map.box[1] = layout.rows;
  std::copy(box.rbegin(), box.rend(), map.box.begin() + 1);
  return map;
}

}  // namespace

bool TiledView::accepts(const View& view) {
  if (view.rank() < 2 || view.rank() > runtime::TensorMap::kMaxRank ||
      !runtime::is_aligned(view.buffer(), 16))
    return false;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t size = view.size(axis);
    const std::int64_t step = view.stride(axis) * size_of(view.dtype());
    const bool fits = axis == view.rank() - 1 ? view.stride(axis) == 1
                                              : step > 0 && step % 16 == 0 && step < 1LL << 40;
    if (size == 0 || size > kLargestSize || (size > 1 && !fits)) return false;
  }
  return true;
}

Argument Argument::scalar(DType dtype, const Operand<>& number) {
  HEDDLE_REQUIRE(number.form == Operand<>::Form::integer || number.form == Operand<>::Form::real,
                 "launch: a scalar argument must be a host number");
  const auto bits = host_bits(number, dtype);
  if (!bits) fail("launch: the argument {}", misfit(number, dtype));
  Argument argument;
  argument.class_.dtype = dtype;
  argument.bits_ = *bits;
  return argument;
}

Argument Argument::buffer(const AnyBuffer& buffer, bool writable) {
  HEDDLE_REQUIRE(buffer.defined(), "launch: a buffer argument was never allocated");
  Argument argument;
  argument.class_ = {Kind::buffer, buffer.dtype(), writable, runtime::is_aligned(buffer, 16),
                     buffer.size() <= kLargestSize};
  argument.buffer_ = buffer;
  return argument;
}

Argument Argument::tensor_map(const TiledView& tiled, bool writable) {
  const auto& [view, layout, rounds, box] = tiled;
  HEDDLE_REQUIRE(view.defined() && TiledView::accepts(view),
                 "launch: a tensor map needs 2 to 5 axes, a last stride of 1, and a start and "
                 "other strides that are "
                 "multiples of 16 bytes; the view has shape {} and strides {}",
                 to_string(view.shape()), to_string(view.strides()));
  HEDDLE_REQUIRE(view.dtype() == layout.dtype,
                 "launch: a view of {} cannot be cut into tiles of {}", view.dtype(), layout.dtype);
  const auto fits = [](std::int64_t count) { return count >= 1 && count <= 256; };
  HEDDLE_REQUIRE((box.empty() ? fits(layout.rows) : std::ranges::all_of(box, fits)) &&
                     fits(layout.panel_columns()),
                 "launch: a tensor map's tile has from 1 to 256 rows along an axis, and columns a "
                 "panel");
  HEDDLE_REQUIRE(
      box.empty() || (std::ssize(box) < view.rank() && element_count(box) == layout.rows),
      "launch: the box {} is not {} rows of a view of shape {}", to_string(box), layout.rows,
      to_string(view.shape()));
  HEDDLE_REQUIRE(!rounds || (view.dtype() == DType::f32 && !writable),
                 "launch: only loads of f32 can round to tf32");
  Argument argument;
  argument.bits_ = rounds ? 1 : 0;
  argument.class_ = {.kind = Kind::tensor_map,
                     .dtype = view.dtype(),
                     .writable = writable,
                     .rank = view.rank(),
                     .layout = layout};
  argument.view_ = view;
  argument.box_ = box;
  return argument;
}

Argument Argument::view(const View& view, bool writable, std::optional<DType> dtype, int rank) {
  HEDDLE_REQUIRE(view.defined(), "launch: a view argument has no buffer");
  HEDDLE_REQUIRE(view.dtype() == dtype.value_or(view.dtype()),
                 "launch: a view of {} is given for one of {}", view.dtype(),
                 dtype.value_or(view.dtype()));
  HEDDLE_REQUIRE(rank == kAnyRank || view.rank() == rank,
                 "launch: a view of shape {} is given for one of rank {}", to_string(view.shape()),
                 rank);
  HEDDLE_REQUIRE(view.rank() <= kMostAxes, "launch: a view has at most {} axes, not {}", kMostAxes,
                 view.rank());
  HEDDLE_REQUIRE(!writable || view.buffer().size() == 0 || has_distinct_elements(view),
                 "launch: a view of shape {} and strides {} may repeat an element, so it cannot be "
                 "written; write to a copy",
                 to_string(view.shape()), to_string(view.strides()));
  Argument argument = buffer(view.buffer(), writable);
  argument.view_ = view;
  ArgumentClass& about = argument.class_;
  about.kind = Kind::view;
  about.rank = view.rank();
  for (int axis = 0; axis < view.rank(); ++axis) {
    // The stride of an axis of one element is never used, so it is classed as a dense array's.
    const bool lone = view.size(axis) <= 1;
    const std::int64_t stride = view.stride(axis);
    if (lone ? axis == view.rank() - 1 : stride == 1) {
      about.unit_axes |= 1U << axis;
    } else if (!lone && stride == 0) {
      about.zero_axes |= 1U << axis;
    } else if (lone || stride % (16 / size_of(view.dtype())) == 0) {
      about.aligned_axes |= 1U << axis;
    }
  }
  return argument;
}

detail::Traces Binding::declare(Builder& builder, const ArgumentClass& about, int position) {
  const auto add = [&](ir::Kind kind, DType dtype) {
    const detail::Handle handle = builder.declare(dtype, kind);
    const bool buffer = kind == ir::Kind::global;
    builder.kernel().parameters.push_back({handle.id, kind != ir::Kind::data && about.writable,
                                           buffer && about.aligned, buffer && about.small,
                                           position});
    return handle;
  };
  if (about.kind == Kind::scalar) return {add(ir::Kind::data, about.dtype)};
  if (about.kind == Kind::tensor_map) return {add(ir::Kind::tensor_map, about.dtype)};
  detail::Traces traces{add(ir::Kind::global, about.dtype)};
  if (about.kind == Kind::buffer) return traces;

  const DType offset = about.small ? DType::i32 : DType::i64;
  traces.start = constant(offset, 0).handle();
  for (int axis = 0; axis < about.rank; ++axis) {
    const detail::Handle size = add(ir::Kind::data, DType::i64);
    const bool unit = has_axis(about.unit_axes, axis);
    const Value stride = unit || has_axis(about.zero_axes, axis)
                             ? constant(offset, unit ? 1 : 0)
                             : Value(add(ir::Kind::data, offset)) * stride_unit(about, axis);
    traces.axes.push_back({size, stride.handle(), unit});
  }
  return traces;
}

void Binding::pass(const Argument& argument, std::vector<runtime::LaunchArgument>& passed) {
  const ArgumentClass& about = argument.class_;
  const View& view = argument.view_;
  const auto number = [&](auto bits) {
    passed.emplace_back(runtime::ScalarBits{static_cast<std::uint64_t>(bits)});
  };
  if (about.kind == Kind::scalar) {
    number(argument.bits_);
  } else if (about.kind == Kind::tensor_map) {
    passed.emplace_back(runtime::MappedBuffer{
        view.buffer(), describe_map(view, about.layout, argument.box_, argument.bits_ != 0)});
  } else {
    passed.emplace_back(argument.buffer_);
    for (int axis = 0; axis < about.rank; ++axis) {
      number(view.size(axis));
      if (has_axis(about.unit_axes | about.zero_axes, axis)) continue;
      const bool used = view.size(axis) > 1 && view.buffer().size() > 0;
      number(used ? view.stride(axis) / stride_unit(about, axis) : 0);
    }
  }
}

}  // namespace heddle::kernel
