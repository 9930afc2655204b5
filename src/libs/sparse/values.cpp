// Moving values between patterns, and to and from dense matrices.
#include "base/fail.h"
#include "libs/prim/keys.h"
#include "libs/sparse/structure.h"
#include "libs/views.h"

namespace heddle::sparse {

using namespace kernel;
using libs::Coordinates;
using libs::Inputs;

namespace {

View parts_of(const View& view) {
  return is_complex(view.dtype()) ? libs::seen_as(view, real_dtype(view.dtype()))
                                  : libs::with_axis(view, view.rank());
}

/// Nothing unless the slots lie evenly in memory.
std::optional<View> as_slots(const View& values) {
  View parts = parts_of(values);
  libs::merge_axes({&parts}, 1);
  return parts.rank() == 2 ? std::optional(parts) : std::nullopt;
}

void bind_sorted(const Stream& stream, libs::Arguments& arguments, const Matrix& a) {
  const Sorted& sorted = Structure::sorted(stream, a.pattern);
  arguments.in("keys", sorted.keys)
      .in("slots", sorted.slots)
      .in("values", by_slots(stream, a.values));
  arguments.count("count", sorted.keys.size(0));
}

DType total_dtype(DType dtype) {
  return dtype == DType::boolean ? DType::i32 : libs::wide_dtype(dtype);
}

/// The sum of one matrix's entries that have the key, from the `first` of them.
Value sum_at_key(const Inputs& inputs, std::size_t term, const Value& key, const Value& first,
                 const Value& part) {
  const libs::Array values = inputs.arrays("values")[term];
  const Value count = inputs.scalars("count")[term];
  Variable sum = constant(total_dtype(values.dtype()), 0);
  Variable place = first;
  while_(
      [&] {
        return (place < count) &
               (inputs.arrays("keys")[term].load({place}, 1, {.when = place < count}) == key);
      },
      [&] {
        sum += cast(values.load({inputs.arrays("slots")[term].load({place}), part}), sum.dtype());
        place += 1;
      });
  return sum;
}

void trace_sample(const Inputs& inputs, const Coordinates& at) {
  const Value row = inputs.array("rows").load({at[0]});
  const Value key =
      select(row < 0, -1, row * inputs.scalar("pitch") + inputs.array("columns").load({at[0]}));
  const std::vector<libs::Array> keys = inputs.arrays("keys");
  Variable total = constant(total_dtype(inputs.array("out").dtype()), 0);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const Value first = prim::count_while(inputs.scalars("count")[i], [&](const Value& place) {
      return keys[i].load({place}) < key;
    });
    const Value sum = sum_at_key(inputs, i, key, first, at[1]);
    total += inputs.has("scale") ? sum * inputs.scalars("scale")[i] : sum;
  }
  inputs.array("out").select(at).store({}, total);
}

void trace_gather(const Inputs& inputs, const Coordinates& at) {
  const Value row = inputs.array("rows").load({at[0]});
  const Value column = inputs.array("columns").load({at[0]});
  inputs.array("out").select(at).store(
      {}, inputs.array("dense").load({row, column, at[1]}, 1, {.when = row >= 0}));
}

/// The first entry at each place writes the sum of all.
void trace_scatter(const Inputs& inputs, const Coordinates& at) {
  const libs::Array keys = inputs.array("keys");
  const Value key = keys.load({at[0]});
  const Value pitch = inputs.scalar("pitch");
  if_((at[0] == 0) | (keys.load({max(at[0] - 1, 0)}) != key), [&] {
    inputs.array("dense").store({key / pitch, key % pitch, at[1]},
                                sum_at_key(inputs, 0, key, cast(at[0], DType::i32), at[1]));
  });
}

/// As [rows, columns, parts].
View checked_dense(std::string_view name, const Stream& stream, const View& dense,
                   const Matrix& a) {
  check_matrix(name, stream, a);
  const View matrix = dense.rank() == 1 ? libs::with_axis(dense, 0) : dense;
  libs::Checks(name, stream)
      .array("the dense array", matrix, a.pattern.shape(), {a.values.dtype()});
  return parts_of(matrix);
}

}  // namespace

View by_slots(const Stream& stream, const View& values) {
  if (auto slots = as_slots(values)) return *slots;
  const View copy = libs::dense(stream, parts_of(values));
  return {copy.buffer(), {element_count(values.shape()), copy.size(-1)}};
}

void write_by_slots(const Stream& stream, const View& values,
                    const std::function<void(const View&)>& write) {
  const View slots = by_slots(stream, values);
  write(slots);
  if (!as_slots(values))
    libs::copy(stream, parts_of(values), {slots.buffer(), parts_of(values).shape()});
}

void sample(const Stream& stream, const Matrix& out, const std::vector<Matrix>& terms,
            const std::vector<double>& scales) {
  static libs::Map map("sparse_sample", trace_sample);
  const Entries entries = Structure::entries(stream, out.pattern);
  libs::Arguments arguments;
  arguments.in("rows", entries.rows)
      .in("columns", entries.columns)
      .size("pitch", out.pattern.shape()[1]);
  for (const Matrix& term : terms) bind_sorted(stream, arguments, term);
  for (const double scale : scales)
    arguments.scalar("scale", libs::wide_dtype(out.values.dtype()), scale);
  write_by_slots(stream, out.values, [&](const View& slots) {
    map.launch(stream, slots.shape(), arguments.out("out", slots), {0});
  });
}

void gather(const Stream& stream, const Matrix& out, const View& dense) {
  static libs::Map map("sparse_gather", trace_gather);
  libs::Arguments arguments;
  arguments.in("dense", checked_dense("gather", stream, dense, out));
  libs::Checks("gather", stream).writable("the values", out.values, {&dense});
  const Entries entries = Structure::entries(stream, out.pattern);
  arguments.in("rows", entries.rows).in("columns", entries.columns);
  write_by_slots(stream, out.values, [&](const View& slots) {
    map.launch(stream, slots.shape(), arguments.out("out", slots), {0});
  });
}

void scatter(const Stream& stream, const View& dense, const Matrix& a) {
  static libs::Map map("sparse_scatter", trace_scatter);
  const View parts = checked_dense("scatter", stream, dense, a);
  libs::Checks("scatter", stream).writable("the dense array", dense, {&a.values});
  libs::Arguments arguments;
  bind_sorted(stream, arguments.out("dense", parts).size("pitch", parts.size(1)), a);
  map.launch(stream, {Structure::sorted(stream, a.pattern).keys.size(0), parts.size(2)}, arguments,
             {0});
}

void to_dense(const Stream& stream, const View& dense, const Matrix& a) {
  const View parts = checked_dense("to_dense", stream, dense, a);
  libs::Checks("to_dense", stream).writable("the dense array", dense, {&a.values});
  libs::copy(stream, parts,
             {libs::zeroed(stream, parts.dtype(), {1}).buffer(), parts.shape(), {0, 0, 0}});
  scatter(stream, dense, a);
}

}  // namespace heddle::sparse
