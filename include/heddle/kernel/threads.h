// Where a thread is, and how threads work together. An axis is 0, 1 or 2.
#pragma once

#include <heddle/kernel/math.h>

namespace heddle::kernel {

/// The capabilities of the device that the kernel is being traced for.
const Target& target();

/// Threads a block along the axis: a host value, since a kernel is built for one block size.
int block_size(int axis = 0);
Val<std::int32_t> thread_index(int axis = 0, Location at = {});
Val<std::int32_t> block_index(int axis = 0, Location at = {});
Val<std::int32_t> block_count(int axis = 0, Location at = {});
Val<std::int64_t> global_index(int axis = 0, Location at = {});
/// The threads launched along the axis, which is a whole number of blocks.
Val<std::int64_t> global_size(int axis = 0, Location at = {});

/// Waits for all threads of the block, and makes their writes visible to one another.
void barrier(Location at = {});
/// Orders this thread's earlier accesses before its later ones, as the threads of `scope` see them.
void fence(Scope scope = Scope::device, Location at = {});

// A subgroup is `target().subgroup_size` consecutive threads (a warp, or the lanes of a CPU's
// vector). All of its threads must reach each of these together. A shuffle takes a traced lane or
// mask modulo that size, and throws for a host number outside it.

Val<std::int32_t> subgroup_index(Location at = {});
Val<std::int32_t> lane_index(Location at = {});
void subgroup_barrier(Location at = {});
/// One bit for each lane whose condition holds.
Val<std::uint64_t> ballot(const Operand<>& condition);

namespace detail {
/// Throws for a host number that is not less than the subgroup's size.
void check_lane(const Input& lane);
Handle shuffle(std::string_view operation, const Input& value, const Input& lane);
Handle subgroup_reduce(const Input& value, Combine how);
}  // namespace detail

/// What `value` is in the given lane, which must be a thread: a block's last subgroup can be short.
template <class T>
Val<T> shuffle(const Expression<T>& value, const Operand<>& lane) {
  return Val<T>(detail::shuffle("shuffle", Operand<>(value, lane.where), lane));
}
/// What `value` is in lane `lane_index() ^ mask`.
template <class T>
Val<T> shuffle_xor(const Expression<T>& value, const Operand<>& mask) {
  return Val<T>(detail::shuffle("shuffle_xor", Operand<>(value, mask.where), mask));
}
/// The scalar combined over the subgroup, given to every lane.
template <class T>
Val<T> subgroup_reduce(const Expression<T>& value, Combine how = Combine::add, Location at = {}) {
  return Val<T>(detail::subgroup_reduce(Operand<>(value, at), how));
}

/// Waits until `threads` threads (whole subgroups) have reached barrier `id`, from 1 to 15.
/// Needs `Feature::named_barriers`.
void named_barrier(const Operand<>& id, int threads);
/// Counts towards that barrier without waiting.
void named_barrier_arrive(const Operand<>& id, int threads);

/// Waits until the stream's earlier kernels have ended. A kernel that calls it may start before
/// then, to load what they do not write; the runtime sees to it that this is so. Call it outside
/// every branch and loop, before any write to a buffer. Without `Feature::dependent_launch`,
/// this and `release_next` do nothing.
void await_previous(Location at = {});
/// Lets the stream's next kernel run up to its `await_previous`, once every block has called this.
void release_next(Location at = {});

}  // namespace heddle::kernel
