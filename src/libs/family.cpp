#include "libs/family.h"

#include <algorithm>
#include <atomic>

#include "base/fail.h"
#include "runtime/program.h"

namespace heddle::libs {

using namespace kernel;

namespace {

/// The stride of an axis of size 1 is never used, and must not make a class of its own.
std::int64_t effective_stride(const View& view, int axis) {
  if (view.size(axis) != 1) return view.stride(axis);
  return axis == view.rank() - 1 ? 1 : 0;
}

bool is_aligned(const View& view) {
  for (int axis = 0; axis + 1 < view.rank(); ++axis) {
    if (effective_stride(view, axis) * size_of(view.dtype()) % 16 != 0) return false;
  }
  return runtime::is_aligned(view.buffer(), 16);
}

/// An aligned array's rows start at multiples of only this many elements.
int widest_aligned(DType dtype) { return 16 / size_of(dtype); }

Access piece_of(const Access& access, int first, int lanes) {
  if (access.when.form != Operand<>::Form::traced) return access;
  const Value when = cast(access.when, DType::boolean);
  return {when.lanes() == 1 ? when : slice_lanes(when, first, lanes), true, access.streaming};
}

}  // namespace

std::string_view KernelName::claim() const {
  static std::array<std::atomic_flag, kKernels.size()> claimed;
  const std::string_view name = kKernels[index_].name;
  if (claimed[index_].test_and_set())
    fail<InternalError>("libs: two families are named {}; list each under its own name", name);
  return name;
}

bool has_whole_vectors(const View& view) {
  return is_aligned(view) && view.stride(-1) == 1 &&
         view.size(-1) * size_of(view.dtype()) % 16 == 0;
}

View without_repeats(const View& matrices) {
  Shape shape = matrices.shape();
  for (int axis = 0; axis + 2 < matrices.rank(); ++axis) {
    if (matrices.stride(axis) == 0) shape[axis] = std::min<std::int64_t>(shape[axis], 1);
  }
  return {matrices.buffer(), shape, matrices.strides()};
}

bool same_options(const KernelOptions& a, const KernelOptions& b) {
  return a.block.sizes == b.block.sizes && a.cluster == b.cluster &&
         a.resident_blocks == b.resident_blocks;
}

Arguments& Arguments::array(std::string_view name, const View& view, bool writable) {
  if (!view.defined()) return *this;
  Slot slot{.name = name, .first = list_.size(), .rank = view.rank(), .aligned = is_aligned(view)};
  list_.push_back(Argument::buffer(view.buffer(), writable));
  for (int axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t stride = effective_stride(view, axis);
    if (stride == 1) {
      slot.unit_axes |= 1U << axis;
    } else {
      list_.push_back(Argument::scalar(DType::i64, stride));
    }
  }
  slots_.push_back(slot);
  return *this;
}

Arguments& Arguments::scalar(std::string_view name, DType dtype, const Operand<>& number) {
  return add(name, Argument::scalar(dtype, number));
}

Arguments& Arguments::add(std::string_view name, const Argument& scalar) {
  slots_.push_back({name, list_.size()});
  list_.push_back(scalar);
  return *this;
}

Arguments& Arguments::tensor_map(std::string_view name, const TiledView& tiled, bool writable) {
  slots_.push_back({name, list_.size()});
  list_.push_back(Argument::tensor_map(tiled, writable));
  return *this;
}

Arguments& Arguments::batch_map(std::string_view name, TiledView tiled) {
  tiled.view = without_repeats(tiled.view);
  tensor_map(name, tiled);
  for (int axis = 0; axis + 2 < tiled.view.rank(); ++axis)
    list_.push_back(Argument::scalar(DType::i32, tiled.view.stride(axis) != 0 ? 1 : 0));
  return *this;
}

Arguments& Arguments::flag(std::string_view name, bool holds) {
  if (holds) slots_.push_back({name});
  return *this;
}

Arguments& Arguments::code(std::string_view name, const void* object) {
  slots_.push_back({.name = name, .code = object});
  return *this;
}

Array::Array(const Slot& slot, const Parameters& parameters)
    : slot_(slot), memory_(parameters.get<InOut<Dynamic>>(slot.first)) {
  std::size_t next = slot.first + 1;
  for (int axis = 0; axis < slot.rank; ++axis) {
    strides_.push_back(has_unit_stride(axis) ? constant(DType::i64, 1)
                                             : parameters.get<Value>(next++));
  }
}

Array Array::select(std::span<const Value> coordinates) const {
  Array part = *this;
  for (std::size_t axis = 0; axis < coordinates.size(); ++axis) {
    const Value offset = coordinates[axis] * strides_.at(axis);
    part.start_.emplace(part.start_ ? *part.start_ + offset : offset);
  }
  std::vector<Value> rest(strides_.begin() + std::ssize(coordinates), strides_.end());
  part.strides_.swap(rest);
  part.slot_.rank -= static_cast<int>(coordinates.size());
  part.slot_.unit_axes >>= coordinates.size();
  return part;
}

Value Array::index(Position position) const {
  if (std::ssize(position) != slot_.rank)
    fail<InternalError>("{} has {} axes, not {}", slot_.name, slot_.rank, position.size());
  std::vector<Value> sums{start_ ? *start_ : constant(DType::i64, 0)};
  for (const Operand<>& coordinate : position)
    sums.push_back(sums.back() + coordinate * strides_[sums.size() - 1]);
  return sums.back();
}

Value Array::run_index(Position position, int lanes, Access& access) const {
  const Value first = index(position);
  const int last = slot_.rank - 1;
  const bool consecutive = lanes > 1 && !first.type().is_vector();
  // A core gains nothing from the promise, and would lose by cutting up its wider vectors.
  access.aligned = access.aligned && consecutive && slot_.aligned && has_unit_stride(last) &&
                   (lanes <= widest_aligned(dtype()) || !target().has(Feature::serial_blocks));
  return consecutive && !has_unit_stride(last) ? first + iota(DType::i64, lanes) * stride(last)
                                               : first;
}

Value Array::load(Position position, int lanes, Access access) const {
  const Value at = run_index(position, lanes, access);
  const int widest = widest_aligned(dtype());
  if (!access.aligned || lanes <= widest)
    return memory_.load(at, std::max(lanes, at.lanes()), access);
  std::vector<Value> pieces;
  for (int first = 0; first < lanes; first += widest)
    pieces.push_back(memory_.load(at + first, widest, piece_of(access, first, widest)));
  return concatenate(pieces);
}

Value Array::load_f32(Position position, int lanes, const Access& access) const {
  return cast(load(position, lanes, access), DType::f32);
}

void Array::store(Position position, const Value& value, Access access) const {
  const Value at = run_index(position, value.lanes(), access);
  const Value stored = cast(value, dtype());
  const int widest = widest_aligned(dtype());
  if (!access.aligned || value.lanes() <= widest) return memory_.store(at, stored, access);
  for (int first = 0; first < value.lanes(); first += widest)
    memory_.store(at + first, slice_lanes(stored, first, widest), piece_of(access, first, widest));
}

bool Inputs::has(std::string_view name) const {
  return std::ranges::find(slots_, name, &Slot::name) != slots_.end();
}

std::vector<Value> Inputs::corner(std::string_view name, std::span<const Value> batch,
                                  const std::vector<Value>& place) const {
  std::vector<Value> corner;
  std::size_t next = find(name).first + 1;
  for (const Value& coordinate : batch)
    corner.push_back(coordinate * parameters_.get<Value>(next++));
  for (const Value& coordinate : place) corner.push_back(coordinate);
  return corner;
}

std::vector<Value> Inputs::scalars(std::string_view name) const {
  std::vector<Value> all;
  for (const Slot& slot : slots_) {
    if (slot.name == name) all.push_back(parameters_.get<Value>(slot.first));
  }
  return all;
}

std::vector<Array> Inputs::arrays(std::string_view name) const {
  std::vector<Array> all;
  for (const Slot& slot : slots_) {
    if (slot.name == name) all.emplace_back(slot, parameters_);
  }
  return all;
}

const Slot& Inputs::find(std::string_view name) const {
  const auto slot = std::ranges::find(slots_, name, &Slot::name);
  if (slot == slots_.end()) fail<InternalError>("kernel: no argument is named {}", name);
  return *slot;
}

}  // namespace heddle::libs
