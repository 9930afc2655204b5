// Loops over several strided arrays of any rank at once.
#pragma once

#include <span>

#include "libs/family.h"

namespace heddle::libs {

struct Loop {
  std::int64_t size = 1;
  Strides strides;  ///< One for each array.
};

/// Loops, outermost first. Its positions are in row-major order.
struct Nest {
  /// The fewest loops that visit `shape` in arrays with these strides: none for a single element.
  static Nest over(const Shape& shape, std::span<const Strides> arrays);

  std::int64_t count() const;
  /// Adds the sizes and strides, for `offsets_at`.
  void bind(Arguments& arguments, std::string_view name) const;

  std::vector<Loop> loops;
};

/// The i64 offset in each array of a position of the nest that was bound to `name`.
std::vector<kernel::Value> offsets_at(const Inputs& inputs, std::string_view name,
                                      std::size_t arrays, const kernel::Value& position);

/// An array of any shape, by row-major position.
class Flat {
 public:
  /// The kernel sees it as `dtype`, which has the width of its own.
  static void bind(Arguments& arguments, std::string_view name, std::string_view loops,
                   const View& view, DType dtype, bool writable = false);

  Flat(const Inputs& inputs, std::string_view name, std::string_view loops)
      : inputs_(inputs), array_(inputs.array(name)), loops_(loops) {}

  DType dtype() const { return array_.dtype(); }
  /// Only an array that has no gaps takes several lanes.
  bool is_contiguous() const { return !inputs_.has(loops_); }
  kernel::Value load(const kernel::Value& position, const kernel::Access& access = {},
                     int lanes = 1) const {
    return array_.load({offset(position)}, lanes, access);
  }
  void store(const kernel::Value& position, const kernel::Value& value,
             const kernel::Access& access = {}) const {
    array_.store({offset(position)}, value, access);
  }

 private:
  kernel::Value offset(const kernel::Value& position) const {
    return is_contiguous() ? position : offsets_at(inputs_, loops_, 1, position)[0];
  }

  const Inputs& inputs_;
  Array array_;
  std::string_view loops_;
};

/// The coordinates of a row-major position, in its dtype.
std::vector<kernel::Value> coordinates_at(std::span<const kernel::Value> sizes,
                                          const kernel::Value& position);

/// What counts to `count` with room to spare. Dividing in 32 bits is several times faster.
inline DType counter_for(std::int64_t count) { return count < 1 << 30 ? DType::i32 : DType::i64; }

/// The view's memory, gaps included, as one axis of `dtype`, which has the width of its own.
View memory_as(const View& view, DType dtype);

/// The unsigned integer of that width. A kernel that only moves it serves each such dtype.
DType bits_dtype(DType dtype);

}  // namespace heddle::libs
