// The atomic operations that buffers, shared arrays and views have in common.
#pragma once

#include <heddle/kernel/value.h>

namespace heddle::kernel {

struct Ordering {
  MemoryOrder order = MemoryOrder::relaxed;
  Scope scope = Scope::device;
};

namespace detail {

Handle atomic(std::string_view kind, Handle memory, const Input& index, const Input& value,
              const Input& expected, Ordering ordering);

/// One element of some memory.
struct Place {
  Handle memory;
  Operand<> index;
};

/// Each gives what was there before. They take 32- and 64-bit integers, and all but the bit
/// operations take floats of 16 bits or more. `Array::place` finds the element for an `Index`.
template <class Array, class T, class Index>
class Atomics {
  using Given = const Assigned<T>&;

 public:
  Val<T> atomic_add(Index i, Given value, Ordering o = {}) const {
    return update("add", i, value, o);
  }
  Val<T> atomic_sub(Index i, Given value, Ordering o = {}) const {
    return update("sub", i, value, o);
  }
  Val<T> atomic_min(Index i, Given value, Ordering o = {}) const {
    return update("min", i, value, o);
  }
  Val<T> atomic_max(Index i, Given value, Ordering o = {}) const {
    return update("max", i, value, o);
  }
  Val<T> atomic_and(Index i, Given value, Ordering o = {}) const {
    return update("and", i, value, o);
  }
  Val<T> atomic_or(Index i, Given value, Ordering o = {}) const {
    return update("or", i, value, o);
  }
  Val<T> atomic_xor(Index i, Given value, Ordering o = {}) const {
    return update("xor", i, value, o);
  }
  Val<T> atomic_exchange(Index i, Given value, Ordering o = {}) const {
    return update("exchange", i, value, o);
  }
  /// Writes `value` only if the bits of `expected` are there.
  Val<T> atomic_compare_exchange(Index i, Given expected, Given value, Ordering o = {}) const {
    return update("compare_exchange", i, value, o, expected);
  }

 private:
  friend Array;
  Atomics() = default;

  Val<T> update(std::string_view kind, Index index, Given value, Ordering ordering,
                const Input& expected = {}) const {
    const Place at = static_cast<const Array&>(*this).place(index);
    return Val<T>(atomic(kind, at.memory, at.index, value, expected, ordering));
  }
};

}  // namespace detail
}  // namespace heddle::kernel
