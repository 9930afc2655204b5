// What a `Tensor` points to.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <heddle/tensor/tensor.h>

#include "runtime/program.h"

namespace heddle::tensors {

class Memo;
class Queue;
struct GradSlot;
struct Node;

/// Kernels take a stride for each axis of each array, and their arguments must fit in 4 KiB.
inline constexpr int kMaxRank = 16;

/// The elements that a tensor and its views share. A queued result has no memory until it is
/// stored, and never gets any if fusion makes that needless.
class Storage {
 public:
  Storage(Queue& queue, DType dtype, std::int64_t count)
      : queue(queue), dtype(dtype), count(count) {}
  Storage(Queue& queue, AnyBuffer memory);

  bool has_memory() const { return has_memory_; }
  /// Once it has some, which it then keeps.
  const AnyBuffer& memory() const { return memory_; }
  void allocate(const Stream& stream);

  /// False for nearly all storage, and quick to ask.
  bool may_lack_values() const { return may_lack_values_; }
  /// Why it has no values, as a clause; empty if it has. A capture can count on a replay to come.
  std::string lack_of_values(bool in_capture);
  void lose_values(std::string lack);
  /// It has none now, and a replay of that capture gives them.
  void await_replay(std::shared_ptr<runtime::CaptureFate> capture);
  /// Whether it counts on that capture alone.
  bool awaits(const std::shared_ptr<runtime::CaptureFate>& capture);
  bool is_given_by(const runtime::CaptureFate& capture);
  void note_values();

  Queue& queue;
  const DType dtype;
  const std::int64_t count;
  /// The tape shares the counter, which must not keep the memory alive.
  const std::shared_ptr<std::atomic<std::int64_t>> version_counter =
      std::make_shared<std::atomic<std::int64_t>>(0);
  std::atomic<std::int64_t>& version = *version_counter;
  /// The tensors that point here. Queued records do not count.
  std::atomic<int> holders = 0;
  /// Whether its memory can be reached in ways that do not run the queue first.
  std::atomic<bool> exposed = false;
  /// Whether it can be written with no tensor call: through `buffer_view`, or by a replay.
  std::atomic<bool> unwatched = false;
  /// Rises when its user takes other storage in its place, and falls when that comes back. A graph
  /// that reads it would then go on with elements that nobody looks at, and refuses to replay.
  std::atomic<int> displacements = 0;
  /// How the tape keeps its present values, if it does. `Memo` guards both.
  std::weak_ptr<Memo> memo;
  std::atomic<bool> has_memo = false;

 private:
  std::mutex mutex_;
  std::atomic<bool> has_memory_ = false;
  std::atomic<bool> may_lack_values_ = false;
  AnyBuffer memory_;
  std::string lack_;
  std::vector<std::shared_ptr<runtime::CaptureFate>> captures_;
};

/// Some elements of a storage, as an array.
struct Region {
  std::shared_ptr<Storage> storage;
  std::int64_t offset = 0;
  Shape shape;
  Strides strides;
  /// Where it is not the storage's own. The offset and the strides count elements of this.
  std::optional<DType> seen_as = {};

  DType dtype() const { return seen_as ? *seen_as : storage->dtype; }
  int rank() const { return static_cast<int>(shape.size()); }
  std::int64_t count() const { return element_count(shape); }
  /// How many elements lie from the first to the last.
  std::int64_t extent() const;
  bool is_contiguous() const;
  /// Whether a region that repeats no element holds every byte of its storage.
  bool fills_storage() const;
  /// Whether an axis shows one element at several positions.
  bool repeats_elements() const;
  /// Whether the two have the same element at every position.
  bool coincides_with(const Region& other) const;
  /// False only where the two are known to have no byte of one storage in common.
  bool may_overlap(const Region& other) const;
  void drop_axis(int axis);
  /// The real (0) or the imaginary (1) parts of a complex region.
  Region part(int which) const;
};

/// Where a gradient goes: to one output of a node of the tape, or nowhere.
struct Edge {
  std::shared_ptr<Node> node;
  int output = 0;
};

/// A region that someone holds, and its place on the tape.
struct TensorState {
  explicit TensorState(Region held) : region(std::move(held)) { ++region.storage->holders; }
  TensorState(const TensorState&) = delete;
  TensorState& operator=(const TensorState&) = delete;
  ~TensorState() { --region.storage->holders; }

  Region region;  ///< Only `set_data` changes it.
  /// For a view: the tensor that it and its sibling views were taken from, which is no view.
  std::shared_ptr<TensorState> base;
  /// Whether the tape cannot tell how this view follows from its base.
  bool is_opaque = false;
  /// For a view, read it through `edge_of`.
  Edge edge;
  /// Counts the changes of a base's edge. A view has the count that its own edge follows from.
  std::atomic<std::int64_t> history = 0;
  /// Counts a base's changes of region. A view with a lesser count has lost that base.
  std::int64_t moves = 0;
  std::shared_ptr<GradSlot> slot;
  /// A leaf's node while it is frozen. Its hooks, and the calls that were recorded before, stay.
  std::shared_ptr<Node> frozen;
  /// Whether it was made or registered as a module's parameter.
  bool is_parameter = false;
  /// For a language binding, to find its object for this tensor again.
  const void* binding = nullptr;
};

struct Access {
  /// Throws `ValueError` for an undefined tensor.
  static const std::shared_ptr<TensorState>& state(const Tensor& tensor);
  static Tensor tensor(Region region);
  static const Tensor& tensor_of(const TensorOrScalar& operand) { return operand.tensor_; }
  static const std::optional<Scalar>& scalar_of(const TensorOrScalar& operand) {
    return operand.scalar_;
  }
};

inline const Region& region_of(const Tensor& tensor) { return Access::state(tensor)->region; }
inline Queue& queue_of(const Tensor& tensor) { return region_of(tensor).storage->queue; }

/// A tensor without gaps and without memory, for a record to write. It is row-major unless strides
/// are given.
Tensor make_result(Queue& queue, DType dtype, const Shape& shape,
                   std::optional<Strides> strides = {});

/// A tensor on the view's memory.
Tensor wrap(const View& view);
/// The same for memory that the stream has just allocated, which in a capture has no values until a
/// replay.
Tensor wrap_new(const Stream& stream, const View& view);

}  // namespace heddle::tensors
