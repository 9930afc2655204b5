#include "base/math.h"
#include "libs/map.h"
#include "libs/pack.h"
#include "libs/serial.h"
#include "libs/views.h"

namespace heddle::libs {

using namespace kernel;

namespace {

// The squares of a core's task, along each side.
constexpr int kCopySquares = 4;
// A shorter one would leave most of a GPU's tile empty.
constexpr std::int64_t kShortestTurnedSide = 16;

int square_side(const Target& target, DType to, DType from) {
  return target.vector_bytes / std::max({4, size_of(to), size_of(from)});
}

void trace_copy(const Inputs& inputs, const Coordinates& at) {
  inputs.array("to").select(at).store({}, load_at(inputs.array("from"), at));
}

/// For a core, where `to` has contiguous rows and `from` contiguous columns. It sees `from` turned.
void trace_turning_copy(const Inputs& inputs, const Coordinates& at) {
  const std::span batch = std::span(at).first(at.size() - 2);
  const Array to = inputs.array("to").select(batch);
  const Array from = inputs.array("from").select(batch);
  const int side = square_side(target(), to.dtype(), from.dtype());
  const auto squares = [&](const Value& task, const Value& size) {
    const Value first = cast(task, DType::i64) * (kCopySquares * side);
    return range(first, min(first + kCopySquares * side, size), side);
  };
  const auto below = [&](const Value& first, const Value& size) {
    return iota(DType::i32, side) < cast(min(size - first, side), DType::i32);
  };
  const Value rows = inputs.scalar("rows");
  const Value columns = inputs.scalar("columns");
  for (const Value row : squares(at[batch.size()], rows)) {
    for (const Value column : squares(at.back(), columns)) {
      std::vector<Value> square;
      square.reserve(side);
      for (int i = 0; i < side; ++i) {
        square.push_back(
            cast(from.load({min(column + i, columns - 1), row}, side, {.when = below(row, rows)}),
                 wide_dtype(to.dtype())));
      }
      for (int i = 0; const Value& vector : transpose(square)) {
        to.store({row + i, column}, vector, {.when = below(column, columns) & (row + i < rows)});
        ++i;
      }
    }
  }
}

}  // namespace

void copy(const Stream& stream, View to, View from) {
  static Map plain("copy", trace_copy);
  static Map turning("copy_turning", trace_turning_copy);
  if (is_empty(to)) return;
  merge_axes({&to, &from}, 0);
  const Target& target = stream.device().target();
  const int across = fastest_axis(to);
  const int down = fastest_axis(from);
  const bool serial = target.has(Feature::serial_blocks);
  if (across == down || to.stride(across) != 1 || from.stride(down) != 1 ||
      !is_floating(to.dtype()) ||
      (!serial && std::min(to.size(across), to.size(down)) < kShortestTurnedSide))
    return plain.launch(stream, to.shape(), Arguments().out("to", to).in("from", from), {across});
  for (View* view : {&to, &from})
    *view = moved_last(moved_last(*view, down), across > down ? across - 1 : across);
  if (!serial) return pack_into(stream, to, from);
  const int task = kCopySquares * square_side(target, to.dtype(), from.dtype());
  Arguments arguments;
  arguments.out("to", to).in("from", from.transpose(-2, -1));
  arguments.size("rows", to.size(-2)).size("columns", to.size(-1));
  const Shape tasks = resized(to.shape(), -2, ceil_div(to.size(-2), task));
  turning.launch(stream, resized(tasks, -1, ceil_div(to.size(-1), task)), arguments,
                 {.singly = true});
}

View dense(const Stream& stream, const View& view, std::optional<DType> dtype) {
  if (view.is_contiguous() && view.dtype() == dtype.value_or(view.dtype())) return view;
  View result = scratch(stream, dtype.value_or(view.dtype()), view.shape());
  copy(stream, result, view);
  return result;
}

}  // namespace heddle::libs
