// How the generated kernels walk their arrays, on the host and in the trace.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tensor/fuser/values.h"
#include "tensor/fuser/work.h"

namespace heddle::tensors {

inline constexpr int kAccessBytes = 16;

/// Whether the kernel that is being traced runs a block as the lanes of one core.
inline bool is_serial() { return kernel::target().has(Feature::serial_blocks); }

/// One loop over a work's arrays.
struct Axis {
  std::int64_t size = 1;
  Strides strides;  ///< One for each array.
};
using Axes = std::vector<Axis>;

/// The loops over those axes of `order` that are `chosen`, with neighbours merged where every array
/// crosses them evenly. There is at least one.
Axes loops_over(const Work& work, std::span<const int> order, AxisSet chosen);

/// Whether the array has stride 1 along `axis`, and each run of it starts on a vector of `lanes`.
bool has_vectors(const Work& work, std::size_t array, const Axis& axis,
                 std::initializer_list<std::span<const Axis>> other_axes, int lanes);

/// Whether the array varies along all of the axes.
bool is_whole_along(const Work::Array& array, AxisSet axes);

/// How many loaded arrays vary along all of the axes; at least 1.
int whole_loads(const Work& work, AxisSet axes);

/// i32 where offsets and counts up to `largest` leave room for a block's overshoot, else i64.
DType index_dtype(const Work& work, std::int64_t largest);

/// How an array runs along the innermost of some axes.
enum class Walk : std::uint8_t {
  broadcast,
  dense,
  vectors,  ///< Dense, and each run starts on a whole vector.
  strided,
};

/// What a kernel is specialised on about some loops, which it goes through in pieces: a piece is a
/// few neighbours along the innermost loop.
struct NestClass {
  int rank = 1;
  std::vector<Walk> walks;  ///< One for each array.
  int lanes = 1;            ///< The elements of a piece that one thread takes.
  int spread = 1;           ///< Or the threads that take one each: on a CPU, the whole block.
  auto operator<=>(const NestClass&) const = default;
};

/// The host's side of those loops.
struct Nest {
  /// Loops that neighbouring threads do not follow, whose strides are not worth a class.
  static Nest slow(Axes axes);
  /// Loops that they do follow. The `others` are all the rest.
  static Nest fast(const Work& work, Axes axes, std::span<const Axis> others, int lanes,
                   int spread = 1);

  std::int64_t pieces_a_run() const;
  std::int64_t pieces() const;

  Axes axes;
  NestClass about;
};

/// A launch's arguments. They begin with the work's scalars and buffers.
class ArgumentList {
 public:
  ArgumentList(const Work& work, DType index);

  /// Numbers of the index's dtype.
  void add(std::initializer_list<std::int64_t> numbers);
  void add(const Nest& nest);
  operator std::span<const kernel::Argument>() const { return list_; }

 private:
  DType index_;
  std::vector<kernel::Argument> list_;
};

/// Where a thread's elements are.
struct Place {
  std::vector<kernel::Value> offsets;  ///< One for each array.
  kernel::Value inside;                ///< False past the end of a loop.

  Place operator+(const Place& other) const;
};

class TracedNest;

/// The kernel's side of `ArgumentList`, to be read in the same order.
class TracedArguments {
 public:
  TracedArguments(const Expression& expression, DType index, const kernel::Parameters& parameters);

  kernel::Value number() { return parameters_.get<kernel::Value>(next_++); }
  DType index() const { return index_; }
  std::span<const kernel::Value> scalars() const { return scalars_; }
  /// What the array's buffer holds: bools are bytes, so that any byte but 0 is true.
  DType stored_dtype(int array) const { return memory_[array]->dtype(); }

  /// `lanes` elements along the nest's innermost loop.
  Lanes load(int array, const Place& place, const TracedNest& along, int lanes) const;
  void store(int array, const Place& place, const TracedNest& along, int lanes,
             const Lanes& values) const;

 private:
  const Expression& expression_;
  DType index_;
  const kernel::Parameters& parameters_;
  std::size_t next_ = 0;
  std::vector<kernel::Value> scalars_;
  std::vector<std::optional<kernel::InOut<kernel::Dynamic>>> memory_;
};

class TracedNest {
 public:
  TracedNest(const NestClass& about, TracedArguments& arguments);

  const kernel::Value& pieces() const { return pieces_; }
  Walk walk(int array) const { return about_.walks[array]; }
  const kernel::Value& step(int array) const { return strides_[array].back(); }

  /// It is inside if the piece is below `end`, and the thread's first element is within its run.
  Place at(const kernel::Value& piece, const kernel::Value& end) const;
  Place at(const kernel::Value& piece) const { return at(piece, pieces_); }
  /// The elements from the piece's first to the end of its run.
  kernel::Value rest_of_run(const kernel::Value& piece) const;

 private:
  kernel::Value run_of(const kernel::Value& piece) const;
  kernel::Value column_of(const kernel::Value& piece) const;

  const NestClass& about_;
  kernel::Value pieces_;
  kernel::Value pieces_a_run_;
  std::vector<kernel::Value> reciprocal_;  // A factor and a shift that divide by that.
  std::vector<kernel::Value> sizes_;
  std::vector<std::vector<kernel::Value>> strides_;
};

}  // namespace heddle::tensors
