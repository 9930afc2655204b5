#include "libs/nest.h"

#include <bit>
#include <deque>

namespace heddle::libs {

using namespace kernel;

Nest Nest::over(const Shape& shape, std::span<const Strides> arrays) {
  Nest nest;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    Loop loop{shape[axis]};
    Strides spans;
    for (const Strides& strides : arrays) {
      loop.strides.push_back(strides[axis]);
      spans.push_back(strides[axis] * loop.size);
    }
    if (!nest.loops.empty() && nest.loops.back().strides == spans) {
      loop.size *= nest.loops.back().size;
      nest.loops.pop_back();
    }
    nest.loops.push_back(std::move(loop));
  }
  return nest;
}

std::int64_t Nest::count() const {
  std::int64_t product = 1;
  for (const Loop& loop : loops) product *= loop.size;
  return product;
}

void Nest::bind(Arguments& arguments, std::string_view name) const {
  for (const Loop& loop : loops) arguments.size(name, loop.size);
  for (const Loop& loop : loops) {
    for (const std::int64_t stride : loop.strides) arguments.size(name, stride);
  }
}

std::vector<Value> offsets_at(const Inputs& inputs, std::string_view name, std::size_t arrays,
                              const Value& position) {
  const std::vector<Value> numbers = inputs.scalars(name);
  const std::size_t loops = numbers.size() / (arrays + 1);
  const std::vector<Value> coordinates = coordinates_at(std::span(numbers).first(loops), position);
  std::vector<Value> offsets;
  for (std::size_t array = 0; array < arrays; ++array) {
    Variable offset = constant(DType::i64, 0);
    for (std::size_t loop = 0; loop < loops; ++loop)
      offset += coordinates[loop] * numbers[loops + loop * arrays + array];
    offsets.emplace_back(offset);
  }
  return offsets;
}

void Flat::bind(Arguments& arguments, std::string_view name, std::string_view loops,
                const View& view, DType dtype, bool writable) {
  if (writable) {
    arguments.out(name, memory_as(view, dtype));
  } else {
    arguments.in(name, memory_as(view, dtype));
  }
  if (!view.is_contiguous()) Nest::over(view.shape(), {&view.strides(), 1}).bind(arguments, loops);
}

std::vector<Value> coordinates_at(std::span<const Value> sizes, const Value& position) {
  if (sizes.empty()) return {};
  std::deque<Value> coordinates{position};
  for (std::size_t axis = sizes.size() - 1; axis > 0; --axis) {
    const Value size = cast(sizes[axis], position.dtype());
    const Value rest = coordinates.front();
    coordinates.pop_front();
    coordinates.push_front(rest - rest / size * size);
    coordinates.push_front(rest / size);
  }
  return {coordinates.begin(), coordinates.end()};
}

View memory_as(const View& view, DType dtype) {
  return {view.buffer().reinterpret(dtype), {view.buffer().size()}};
}

DType bits_dtype(DType dtype) {
  constexpr std::array kWidths{DType::u8, DType::u16, DType::u32, DType::u64};
  return kWidths.at(std::countr_zero(static_cast<unsigned>(size_of(dtype))));
}

}  // namespace heddle::libs
