// Kernels while they are being planned. Each record begins as a draft, and drafts merge.
#pragma once

#include <memory_resource>

#include "tensor/fuser/dependences.h"
#include "tensor/fuser/space.h"

namespace heddle::tensors {

/// Whether a tensor, a graph or a `View` can read it.
inline bool is_held(const Storage& storage) { return storage.holders > 0 || storage.has_memory(); }

/// The most that a kernel may use, given `Target::max_buffers`.
int most_buffers(int max_buffers);
/// Those that a record may need besides its own arrays.
int scratch_buffers(const Record& record);

struct Draft {
  enum class Kind : std::uint8_t { pointwise, reduction, gemm, closed };
  struct Array {
    int record;
    const Region* region;
  };

  using Arrays = std::pmr::vector<Array>;

  explicit Draft(std::pmr::memory_resource* arena)
      : members(arena), space(arena), loads(arena), results(arena), reductions(arena) {}

  Kind kind = Kind::closed;
  std::pmr::vector<int> members;  ///< In order. Empty once it has merged into another.
  std::pmr::vector<std::int64_t> space;
  Arrays loads;
  Arrays results;  ///< Those that it would have to store.
  std::pmr::vector<int> reductions;
  bool has_update = false;
  bool has_smaller_members = false;  ///< Whether a pointwise member spans a part of the space.

  std::int64_t count() const { return count_along(space, all_axes(space)); }
};

class Drafts {
 public:
  using Edge = Dependences::Edge;

  /// `max_buffers` is as in `Target`.
  Drafts(std::vector<const Record*> records, std::span<const Record> later, int max_buffers);

  int record_count() const { return static_cast<int>(records_.size()); }
  const Record& record(int index) const { return *records_[index]; }
  std::span<const Edge> edges_to(int record) const { return dependences_.edges_to(record); }
  /// Drafts have the numbers of records, and a merged one keeps either of its two.
  int draft_of(int record) const { return draft_of_[record]; }
  const Draft& operator[](int draft) const { return drafts_[draft]; }
  AxisSet span_of(int record) const { return spans_[record]; }

  /// Merges the drafts at the ends of the edge, if one kernel can hold them. With `may_repeat`, a
  /// small one that the other broadcasts may be computed again at each position.
  bool merge_along(const Edge& edge, bool may_repeat);
  /// The same for two of one size, neither of which depends on the other.
  bool merge_unrelated(int first, int second);

  /// An order in which they can run, near to that of their last records.
  std::vector<int> in_order() const;

 private:
  class Merger;

  /// Whether `draft` depends on `other`. Without `directly`, only by way of a third.
  bool depends_on(int draft, int other, bool directly) const;

  // Planning is a part of every call's cost, and most of it would be `malloc`.
  std::pmr::monotonic_buffer_resource arena_;
  std::vector<const Record*> records_;
  Dependences dependences_;
  int most_buffers_;
  std::vector<Draft> drafts_;
  std::vector<int> draft_of_;
  std::vector<AxisSet> spans_;
};

}  // namespace heddle::tensors
