// What a subgroup or a block computes together. All of its threads must reach each call.
//
// Threads are in order of x, then y, then z. Reductions and scans take scalars, compute narrow
// floats in f32, and give the same result on every run on one device.
#pragma once

#include <heddle/kernel/threads.h>

namespace heddle::kernel {

template <class T>
struct Scan {
  Val<T> inclusive;  ///< Over this thread and those before it.
  Val<T> exclusive;  ///< Over those before it; in the first thread, the value that changes nothing.
  Val<T> total;      ///< Over all of them.
};

namespace detail {

Value shift_lanes(const Input& value, const Input& distance, bool up);
Value block_reduce(const Input& value, Combine how);
Scan<Dynamic> scan(const Input& value, Combine how, bool whole_block);

template <class T>
Scan<T> typed(const Scan<Dynamic>& scan) {
  return {Val<T>(scan.inclusive), Val<T>(scan.exclusive), Val<T>(scan.total)};
}

}  // namespace detail

/// What `value` is `distance` lanes below or above; this lane's own where there is no such thread.
template <class T>
Val<T> shuffle_up(const Expression<T>& value, const Operand<>& distance) {
  return Val<T>(detail::shift_lanes(Operand<>(value, distance.where), distance, true));
}
template <class T>
Val<T> shuffle_down(const Expression<T>& value, const Operand<>& distance) {
  return Val<T>(detail::shift_lanes(Operand<>(value, distance.where), distance, false));
}

Val<bool> subgroup_any(const Operand<>& condition);
Val<bool> subgroup_all(const Operand<>& condition);

template <class T>
Scan<T> subgroup_scan(const Expression<T>& value, Combine how = Combine::add, Location at = {}) {
  return detail::typed<T>(detail::scan(Operand<>(value, at), how, false));
}

// These two bring their own shared memory and barriers, and may stand in a loop.

/// The value combined over the block, given to every thread.
template <class T>
Val<T> block_reduce(const Expression<T>& value, Combine how = Combine::add, Location at = {}) {
  return Val<T>(detail::block_reduce(Operand<>(value, at), how));
}
template <class T>
Scan<T> block_scan(const Expression<T>& value, Combine how = Combine::add, Location at = {}) {
  return detail::typed<T>(detail::scan(Operand<>(value, at), how, true));
}

}  // namespace heddle::kernel
