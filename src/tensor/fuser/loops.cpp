#include "tensor/fuser/loops.h"

#include <algorithm>
#include <bit>

#include "base/math.h"
#include "runtime/program.h"

namespace heddle::tensors {

using kernel::Argument;
using kernel::Value;

namespace {

bool divides_by_reciprocal(const NestClass& about, DType index) {
  return about.rank > 1 && index == DType::i32;
}

}  // namespace

Axes loops_over(const Work& work, std::span<const int> order, AxisSet chosen) {
  Axes loops;
  for (const int index : order) {
    if ((chosen & axis_bit(index)) == 0) continue;
    Axis axis{work.space[index]};
    axis.strides.reserve(work.arrays.size());
    for (const Work::Array& array : work.arrays) axis.strides.push_back(array.strides[index]);
    const auto continues = [&](std::int64_t outer, std::int64_t inner) {
      return outer == inner * axis.size;
    };
    if (!loops.empty() && std::ranges::equal(loops.back().strides, axis.strides, continues)) {
      axis.size *= loops.back().size;
      loops.pop_back();
    }
    loops.push_back(std::move(axis));
  }
  // Unit strides put a single element in the class of every other dense array.
  if (loops.empty()) loops.push_back({1, Strides(work.arrays.size(), 1)});
  return loops;
}

bool has_vectors(const Work& work, std::size_t array, const Axis& axis,
                 std::initializer_list<std::span<const Axis>> other_axes, int lanes) {
  const AnyBuffer& buffer = work.arrays[array].buffer;
  const auto keeps_alignment = [&](const Axis& other) {
    return other.size == 1 || other.strides[array] % lanes == 0;
  };
  return buffer.defined() && axis.strides[array] == 1 &&
         runtime::is_aligned(buffer, kAccessBytes) &&
         std::ranges::all_of(other_axes, [&](std::span<const Axis> axes) {
           return std::ranges::all_of(axes, keeps_alignment);
         });
}

bool is_whole_along(const Work::Array& array, AxisSet axes) {
  return (varying_axes(array.strides) & axes) == axes;
}

int whole_loads(const Work& work, AxisSet axes) {
  int count = 0;
  for (std::size_t i = 0; i < work.arrays.size(); ++i) {
    const bool is_whole = is_whole_along(work.arrays[i], axes);
    if (is_whole && work.expression.arrays[i].loaded && work.arrays[i].buffer.defined()) ++count;
  }
  return std::max(count, 1);
}

DType index_dtype(const Work& work, std::int64_t largest) {
  for (const Work::Array& array : work.arrays) largest = std::max(largest, array.buffer.size());
  return largest < std::int64_t{1} << 30 ? DType::i32 : DType::i64;
}

Nest Nest::slow(Axes axes) {
  const int rank = static_cast<int>(axes.size());
  std::vector<Walk> walks(axes.back().strides.size(), Walk::strided);
  return {std::move(axes), {rank, std::move(walks)}};
}

Nest Nest::fast(const Work& work, Axes axes, std::span<const Axis> others, int lanes, int spread) {
  NestClass about{static_cast<int>(axes.size()), {}, lanes, spread};
  const std::span<const Axis> outer(axes.begin(), axes.end() - 1);
  for (std::size_t i = 0; i < work.arrays.size(); ++i) {
    const std::int64_t step = axes.back().strides[i];
    const bool vectors = lanes > 1 && has_vectors(work, i, axes.back(), {outer, others}, lanes);
    about.walks.push_back(vectors     ? Walk::vectors
                          : step == 0 ? Walk::broadcast
                          : step == 1 ? Walk::dense
                                      : Walk::strided);
  }
  return {std::move(axes), std::move(about)};
}

std::int64_t Nest::pieces_a_run() const {
  return ceil_div(axes.back().size, about.lanes * about.spread);
}

std::int64_t Nest::pieces() const {
  std::int64_t count = pieces_a_run();
  for (std::size_t i = 0; i + 1 < axes.size(); ++i) count *= axes[i].size;
  return count;
}

ArgumentList::ArgumentList(const Work& work, DType index) : index_(index) {
  constexpr std::size_t kUsualNumbers = 16;
  list_.reserve(work.scalars.size() + 3 * work.arrays.size() + kUsualNumbers);
  list_.insert(list_.end(), work.scalars.begin(), work.scalars.end());
  for (std::size_t i = 0; i < work.arrays.size(); ++i) {
    const AnyBuffer& buffer = work.arrays[i].buffer;
    if (!buffer.defined()) continue;
    const bool is_bool = buffer.dtype() == DType::boolean;
    list_.push_back(Argument::buffer(is_bool ? buffer.reinterpret(DType::u8) : buffer,
                                     work.expression.arrays[i].is_stored()));
  }
}

void ArgumentList::add(std::initializer_list<std::int64_t> numbers) {
  for (const std::int64_t number : numbers) list_.push_back(Argument::scalar(index_, number));
}

void ArgumentList::add(const Nest& nest) {
  add({nest.pieces(), nest.pieces_a_run()});
  if (divides_by_reciprocal(nest.about, index_)) {
    // Exact for every dividend below 2^31.
    const std::int64_t divisor = std::max<std::int64_t>(nest.pieces_a_run(), 1);
    const int shift = std::bit_width(static_cast<std::uint64_t>(divisor - 1));
    const std::int64_t factor = ceil_div(std::int64_t{1} << (31 + shift), divisor);
    list_.push_back(Argument::scalar(DType::u32, factor));
    add({shift});
  }
  for (const Axis& axis : nest.axes) add({axis.size});
  for (std::size_t i = 0; i < nest.about.walks.size(); ++i) {
    for (int axis = 0; axis < nest.about.rank; ++axis) {
      // The stride of a single element, or of none, may be anything, and so too large.
      const Axis& loop = nest.axes[axis];
      if (axis + 1 < nest.about.rank || nest.about.walks[i] == Walk::strided)
        add({nest.pieces() == 0 ? 0 : loop.strides[i]});
    }
  }
}

Place Place::operator+(const Place& other) const {
  Place sum{{}, inside & other.inside};
  for (std::size_t i = 0; i < offsets.size(); ++i)
    sum.offsets.push_back(offsets[i] + other.offsets[i]);
  return sum;
}

TracedArguments::TracedArguments(const Expression& expression, DType index,
                                 const kernel::Parameters& parameters)
    : expression_(expression),
      index_(index),
      parameters_(parameters),
      memory_(expression.arrays.size()) {
  while (scalars_.size() < expression.scalars.size()) scalars_.push_back(number());
  for (std::size_t i = 0; i < memory_.size(); ++i) {
    if (expression.arrays[i].kind == Expression::Array::Kind::memory)
      memory_[i].emplace(parameters.get<kernel::InOut<kernel::Dynamic>>(next_++));
  }
}

Lanes TracedArguments::load(int array, const Place& place, const TracedNest& along,
                            int lanes) const {
  const auto& memory = memory_[array];
  const DType dtype = expression_.arrays[array].dtype;
  const Value& first = place.offsets[array];
  if (lanes > 1 && along.walk(array) == Walk::vectors)
    return Lanes::unpack(memory->load(first, lanes, {.when = place.inside, .aligned = true}),
                         dtype);
  std::vector<Value> elements;
  for (int lane = 0; lane < (along.walk(array) == Walk::broadcast ? 1 : lanes); ++lane) {
    const Value at = first + along.step(array) * lane;
    elements.push_back(memory ? memory->load(at, 1, {.when = place.inside}) : at);
  }
  return {elements, dtype};
}

void TracedArguments::store(int array, const Place& place, const TracedNest& along, int lanes,
                            const Lanes& values) const {
  const auto& memory = *memory_[array];
  const Value& first = place.offsets[array];
  if (lanes > 1 && along.walk(array) == Walk::vectors) {
    memory.store(first, values.pack(lanes, memory.dtype()),
                 {.when = place.inside, .aligned = true});
    return;
  }
  for (int lane = 0; lane < lanes; ++lane) {
    const Value at = first + along.step(array) * lane;
    memory.store(at, values.at(lane, memory.dtype()), {.when = place.inside});
  }
}

TracedNest::TracedNest(const NestClass& about, TracedArguments& arguments)
    : about_(about), pieces_(arguments.number()), pieces_a_run_(arguments.number()) {
  while (divides_by_reciprocal(about, arguments.index()) && reciprocal_.size() < 2)
    reciprocal_.push_back(arguments.number());
  while (std::ssize(sizes_) < about.rank) sizes_.push_back(arguments.number());
  for (const Walk walk : about.walks) {
    std::vector<Value>& strides = strides_.emplace_back();
    while (std::ssize(strides) < about.rank - 1) strides.push_back(arguments.number());
    strides.push_back(walk == Walk::strided
                          ? arguments.number()
                          : kernel::constant(arguments.index(), walk == Walk::broadcast ? 0 : 1));
  }
}

Value TracedNest::run_of(const Value& piece) const {
  if (about_.rank == 1) return kernel::constant(pieces_.dtype(), 0);
  if (reciprocal_.empty()) return piece / pieces_a_run_;
  const Value twice = cast(piece, DType::u32) << 1;
  return cast(multiply_high(twice, reciprocal_[0]) >> reciprocal_[1], DType::i32);
}

Value TracedNest::column_of(const Value& piece) const {
  const Value first = (piece - run_of(piece) * pieces_a_run_) * (about_.lanes * about_.spread);
  return about_.spread > 1 ? first + kernel::thread_index() : first;
}

Value TracedNest::rest_of_run(const Value& piece) const { return sizes_.back() - column_of(piece); }

Place TracedNest::at(const Value& piece, const Value& end) const {
  std::vector<Value> coordinates{column_of(piece)};  // The innermost first.
  std::vector<Value> rests{run_of(piece)};
  for (int axis = about_.rank - 2; axis >= 0; --axis) {
    const Value rest = rests.back();
    rests.push_back(rest / sizes_[axis]);
    coordinates.push_back(axis == 0 ? rest : rest - rests.back() * sizes_[axis]);
  }
  const Value listed = piece < end;
  Place place{{}, about_.spread > 1 ? listed & (coordinates[0] < sizes_.back()) : listed};
  for (const std::vector<Value>& strides : strides_) {
    kernel::Variable offset = kernel::constant(pieces_.dtype(), 0);
    for (int axis = 0; axis < about_.rank; ++axis)
      offset += coordinates[about_.rank - 1 - axis] * strides[axis];
    place.offsets.emplace_back(offset);
  }
  return place;
}

}  // namespace heddle::tensors
