// Buffers, shared memory and register arrays, as a kernel sees them. Indices count elements.
#pragma once

#include <heddle/kernel/atomics.h>
#include <heddle/kernel/value.h>

namespace heddle::kernel {

/// How a load or a store is done.
struct Access {
  /// A bool, or one for each lane. Where it is false nothing is accessed, and a load gives zero.
  Operand<> when{};
  /// A promise that the index is a multiple of the lanes, which allows one wide access on a GPU.
  bool aligned = false;
  /// A hint that the data is read once, and that the load should be issued where it stands.
  bool streaming = false;
};

struct SharedOptions {
  /// In bytes: a power of two from 16 to 1,024.
  int alignment = 16;
};

namespace detail {

/// A member of whatever names memory. Assigning such a name happens once, while tracing, so this
/// throws where that is done in a device branch or loop that the name is older than.
class Anchor {
 public:
  Anchor() noexcept;
  Anchor(const Anchor& /*other*/) noexcept : Anchor() {}
  Anchor& operator=(const Anchor& other);

 private:
  int birth_;
};

Handle size_of_memory(Handle memory, Location where);
template <class T>
inline constexpr int kIndexLanes = std::is_same_v<T, Dynamic> ? 0 : 1;
/// With 0 lanes, as many as the index has.
Handle load(Handle memory, const Input& index, int lanes, const Access& access);
Handle load_or(Handle memory, const Input& index, const Input& fallback);
void store(Handle memory, const Input& index, const Input& value, const Access& access);
void prefetch(Handle memory, const Input& index, int bytes);
Handle make_shared(DType dtype, std::optional<std::int64_t> count, int alignment, Location where);
Handle make_local(DType dtype, std::int64_t count, Location where);
Handle make_registers(Type type, int count, Location where);
Handle read_register(Handle registers, int index, Location where);
void write_register(Handle registers, int index, const Input& value);

}  // namespace detail

/// What `x[i]` gives: the value loaded there and then. It can be assigned only as a temporary, so
/// `auto v = x[i]` is a value and never an alias.
template <class T>
class ElementRef : public Val<T> {
  using In = const Assigned<T>&;

 public:
  ElementRef(detail::Handle memory, const Operand<>& index)
      : Val<T>(detail::load(memory, index, detail::kIndexLanes<T>, {})),
        memory_(memory),
        index_(index) {}
  ElementRef(const ElementRef&) = default;

  // NOLINTBEGIN(misc-unconventional-assign-operator): a store has no value.
  void operator=(In value) && { detail::store(memory_, index_, value, {}); }
  void operator=(const ElementRef& other) && {
    detail::store(memory_, index_, Operand<T>(other, index_.where), {});
  }
  template <class X>
  void operator=(const X& /*value*/) & {
    static_assert(std::is_void_v<X>,
                  "after `auto v = x[i]`, v is a value and not an alias: assign to x[i] itself");
  }
  // NOLINTEND(misc-unconventional-assign-operator)
  void operator+=(In value) && { update("add", value); }
  void operator-=(In value) && { update("subtract", value); }
  void operator*=(In value) && { update("multiply", value); }
  void operator/=(In value) && { update("divide", value); }
  void operator%=(In value) && { update("remainder", value); }
  void operator&=(In value) && { update("bit_and", value); }
  void operator|=(In value) && { update("bit_or", value); }
  void operator^=(In value) && { update("bit_xor", value); }
  void operator<<=(const Operand<>& count) && { update("shift_left", count); }
  void operator>>=(const Operand<>& count) && { update("shift_right", count); }
  void operator++() && { update("add", {1, index_.where}); }
  void operator++(int) && { update("add", {1, index_.where}); }
  void operator--() && { update("subtract", {1, index_.where}); }
  void operator--(int) && { update("subtract", {1, index_.where}); }

 private:
  void update(std::string_view operation, const Operand<>& value) const {
    const Val<T> next(detail::apply(operation, {Operand<T>(*this, value.where), value}));
    detail::store(memory_, index_, Operand<T>(next, value.where), {});
  }

  detail::Handle memory_;
  Operand<> index_;
};

/// A buffer that the kernel only reads. Indices are checked only on the `check` device, and with
/// `HEDDLE_CHECK_BOUNDS`.
template <class T>
class In {
 public:
  explicit In(detail::Handle handle) : handle_(handle) {}
  template <Element U>
    requires std::is_same_v<T, Dynamic>
  In(const In<U>& typed) : handle_(typed.handle()) {}

  DType dtype() const { return detail::type_of(handle_).dtype; }
  Val<std::int64_t> size(Location at = {}) const {
    return Val<std::int64_t>(detail::size_of_memory(handle_, at));
  }
  detail::Handle handle() const { return handle_; }

  Val<T> operator[](const Operand<>& index) const {
    return Val<T>(detail::load(handle_, index, detail::kIndexLanes<T>, {}));
  }
  /// The element, or `fallback` where the index is out of range.
  Val<T> load_or(const Operand<>& index, const Operand<T>& fallback) const {
    return Val<T>(detail::load_or(handle_, index, fallback));
  }
  /// `N` consecutive elements; or with a vector of indices, one element for each.
  template <int N, class U = T>
  Val<Vec<U, N>> load(const Operand<>& index, const Access& access = {}) const {
    return Val<Vec<U, N>>(load(index, N, access));
  }
  Value load(const Operand<>& index, int lanes, const Access& access = {}) const {
    return Value(detail::load(handle_, index, lanes, access));
  }
  /// A hint to cache the `bytes` of a buffer that start at `index`. They must be in bounds, except
  /// with `Feature::serial_blocks`.
  void prefetch(const Operand<>& index, int bytes = 1) const {
    detail::prefetch(handle_, index, bytes);
  }
  Val<T> atomic_load(const Operand<>& index, Ordering ordering = {}) const {
    return Val<T>(detail::atomic("load", handle_, index, Operand<>(0), {}, ordering));
  }

 private:
  detail::Anchor anchor_;
  detail::Handle handle_;
};

/// A buffer that the kernel reads and writes.
template <class T>
class InOut : public In<T>, public detail::Atomics<InOut<T>, T, const Operand<>&> {
  using Index = const Operand<>&;

 public:
  explicit InOut(detail::Handle handle) : In<T>(handle) {}
  template <Element U>
    requires std::is_same_v<T, Dynamic>
  InOut(const InOut<U>& typed) : In<T>(typed.handle()) {}

  ElementRef<T> operator[](Index index) const { return {this->handle(), index}; }
  /// Stores a scalar or a vector, the reverse of `load`.
  void store(Index index, const Operand<>& value, const Access& access = {}) const {
    detail::store(this->handle(), index, value, access);
  }

 private:
  friend detail::Atomics<InOut, T, Index>;
  detail::Place place(Index index) const { return {this->handle(), index}; }
};

/// A buffer that the kernel writes, and whose earlier content it does not use.
template <class T>
class Out : public InOut<T> {
 public:
  using InOut<T>::InOut;
};

/// An array that the threads of a block share. Its content starts undefined.
template <class T>
class Shared : public InOut<T> {
 public:
  explicit Shared(std::int64_t count, SharedOptions options = {}, Location at = {})
    requires Element<T>
      : InOut<T>(detail::make_shared(dtype_of<T>, count, options.alignment, at)) {}
  Shared(DType dtype, std::int64_t count, SharedOptions options = {}, Location at = {})
    requires std::is_same_v<T, Dynamic>
      : InOut<T>(detail::make_shared(dtype, count, options.alignment, at)) {}
  template <std::integral Size>
    requires Element<T>
  Shared(std::int64_t /*rows*/, Size /*columns*/) : InOut<T>(detail::Handle()) {
    static_assert(std::is_void_v<Size>,
                  "a shared array has one axis: write Shared<T> s(rows * columns), and index it as "
                  "s[row * columns + column]");
  }

  /// The one array whose size is the launch's `shared_bytes`.
  static Shared dynamic(Location at = {})
    requires Element<T>
  {
    return Shared(detail::make_shared(dtype_of<T>, std::nullopt, 16, at));
  }
  static Shared dynamic(DType dtype, Location at = {})
    requires std::is_same_v<T, Dynamic>
  {
    return Shared(detail::make_shared(dtype, std::nullopt, 16, at));
  }

 private:
  explicit Shared(detail::Handle handle) : InOut<T>(handle) {}
};

/// A thread's own array, which takes traced indices but no atomics. Its content starts undefined.
/// A thread has at most 16 KiB of these; on a GPU they are much slower than `Registers`.
template <class T>
class Local : public InOut<T> {
 public:
  explicit Local(std::int64_t count, Location at = {})
    requires Element<T>
      : InOut<T>(detail::make_local(dtype_of<T>, count, at)) {}
  Local(DType dtype, std::int64_t count, Location at = {})
    requires std::is_same_v<T, Dynamic>
      : InOut<T>(detail::make_local(dtype, count, at)) {}
};

/// A thread's own array, which starts at zero. Its indices are host numbers, so it stays in
/// registers.
class Registers {
 public:
  Registers(Type type, int count, Location at = {})
      : handle_(detail::make_registers(type, count, at)), count_(count) {}

  int size() const { return count_; }
  Value get(int index, Location at = {}) const {
    return Value(detail::read_register(handle_, index, at));
  }
  void set(int index, const Operand<>& value) const {
    detail::write_register(handle_, index, value);
  }
  detail::Handle handle() const { return handle_; }

 private:
  detail::Anchor anchor_;
  detail::Handle handle_;
  int count_;
};

}  // namespace heddle::kernel
