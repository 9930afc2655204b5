// Strided arrays as a kernel's parameters. Their argument is a `View`, which `Tensor::buffer_view`
// gives too.
#pragma once

#include <vector>

#include <heddle/kernel/memory.h>

namespace heddle::kernel {

/// For a view that takes an argument of any rank, and is traced for each.
inline constexpr int kAnyRank = -1;

/// One integer for each axis, outermost first. Vectors name one element for each lane.
using Position = std::vector<Operand<>>;

namespace detail {

struct Axis {
  Handle size;
  Handle stride;  ///< An i32 where all offsets fit one.
  bool unit;      ///< Whether the stride is known to be 1.
};

/// A coordinate, and the axis that it has to lie in.
struct Coordinate {
  Handle value;
  Handle size;
  int axis;
};

/// An integer as i64. Throws for any other number.
Value widened(const Operand<>& coordinate);

/// What stands for an argument while a kernel is traced. Only a view has more than its handle.
struct Traces {
  Handle handle;
  Handle start{};
  std::vector<Axis> axes{};
};

}  // namespace detail

/// What the typed views share. A negative axis counts from the end.
class AnyView {
 public:
  explicit AnyView(const detail::Traces& view)
      : memory_(view.handle), start_(view.start), axes_(view.axes) {}

  DType dtype() const { return detail::type_of(memory_).dtype; }
  int rank() const { return static_cast<int>(axes_.size()); }
  Val<std::int64_t> size(int axis, Location at = {}) const;
  /// In elements. That of an axis with one element means nothing, and may not be the host's.
  Val<std::int64_t> stride(int axis, Location at = {}) const;

  /// Whether each coordinate, and each that `select` was given, lies within its axis.
  Value contains(const Position& position) const;
  /// `lanes` elements from there on along the last axis; or with vector coordinates, one for each
  /// lane. It is one wide access where the strides and the position are known to allow that, and
  /// `access.aligned` has no say.
  Value load(const Position& position, int lanes = 1, const Access& access = {}) const;

 protected:
  detail::Handle memory() const { return memory_; }
  /// The given coordinates, up to the first that is absent.
  static Position gather(std::initializer_list<Operand<>> coordinates);
  /// The index in `memory()`: a vector, unless the lanes are consecutive there.
  Operand<> index(const Position& position, int lanes, const Access& access) const;
  Value load_or(const Position& position, const detail::Input& fallback) const;
  void store(const Position& position, const Operand<>& value, const Access& access) const;
  AnyView select(int axis, const Operand<>& index) const;
  AnyView transpose(int axis0, int axis1, Location at) const;

 private:
  std::size_t find_axis(int axis, Location at) const;
  Location check_rank(const Position& position) const;

  detail::Anchor anchor_;
  detail::Handle memory_;
  detail::Handle start_;
  std::vector<detail::Axis> axes_;
  std::vector<detail::Coordinate> selected_;  // Checked at each access, as `select` makes none.
};

/// An array that the kernel only reads: `x(row, column)`. Where indices are checked, so is each
/// coordinate against its own axis.
template <class T, int Rank = kAnyRank>
class InView : public AnyView {
  using Index = const Operand<>&;

 public:
  explicit InView(const AnyView& view) : AnyView(view) {}
  template <class U, int R>
    requires((std::is_same_v<T, U> || std::is_same_v<T, Dynamic>) &&
             (Rank == R || Rank == kAnyRank))
  InView(const InView<U, R>& view) : AnyView(view) {}
  InView(const InView&) = default;
  /// Renames, and copies no element; so the result of `select` cannot be assigned.
  InView& operator=(const InView&) & = default;

  /// The element. With more than five axes, or a rank known only when tracing, use `[position]`.
  Val<T> operator()(Index i = {}, Index j = {}, Index k = {}, Index l = {}, Index m = {}) const {
    return (*this)[gather({i, j, k, l, m})];
  }
  Val<T> operator[](const Position& position) const { return Val<T>(load(position)); }
  /// The element, or `fallback` outside the view.
  Val<T> load_or(const Position& position, const Operand<T>& fallback) const {
    return Val<T>(AnyView::load_or(position, fallback));
  }
  using AnyView::load;
  template <int N, class U = T>
  Val<Vec<U, N>> load(const Position& position, const Access& access = {}) const {
    return Val<Vec<U, N>>(load(position, N, access));
  }
  Val<T> atomic_load(const Position& position, Ordering ordering = {}) const {
    return In<T>(memory()).atomic_load(index(position, 1, {}), ordering);
  }

  /// Drops `axis`, keeping position `index` along it.
  auto select(int axis, Index index) const {
    return InView<T, kLowerRank>(AnyView::select(axis, index));
  }
  InView transpose(int axis0, int axis1, Location at = {}) const {
    return InView(AnyView::transpose(axis0, axis1, at));
  }

 protected:
  static constexpr int kLowerRank = Rank == kAnyRank ? Rank : Rank - 1;
};

/// An array that the kernel reads and writes. Its strides may not repeat an element.
template <class T, int Rank = kAnyRank>
class InOutView : public InView<T, Rank>,
                  public detail::Atomics<InOutView<T, Rank>, T, const Position&> {
  using Index = const Operand<>&;

 public:
  explicit InOutView(const AnyView& view) : InView<T, Rank>(view) {}
  template <class U, int R>
    requires((std::is_same_v<T, U> || std::is_same_v<T, Dynamic>) &&
             (Rank == R || Rank == kAnyRank))
  InOutView(const InOutView<U, R>& view) : InView<T, Rank>(view) {}
  InOutView(const InOutView&) = default;
  InOutView& operator=(const InOutView&) & = default;

  ElementRef<T> operator()(Index i = {}, Index j = {}, Index k = {}, Index l = {},
                           Index m = {}) const {
    return (*this)[this->gather({i, j, k, l, m})];
  }
  ElementRef<T> operator[](const Position& position) const {
    return {this->memory(), this->index(position, 1, {})};
  }
  /// Stores a scalar or a vector, the reverse of `load`.
  void store(const Position& position, const Operand<>& value, const Access& access = {}) const {
    AnyView::store(position, value, access);
  }

  auto select(int axis, Index index) const {
    return InOutView<T, InView<T, Rank>::kLowerRank>(AnyView::select(axis, index));
  }
  InOutView transpose(int axis0, int axis1, Location at = {}) const {
    return InOutView(AnyView::transpose(axis0, axis1, at));
  }

 private:
  friend detail::Atomics<InOutView, T, const Position&>;
  detail::Place place(const Position& position) const {
    return {this->memory(), this->index(position, 1, {})};
  }
};

/// An array that the kernel writes, and whose earlier content it does not use.
template <class T, int Rank = kAnyRank>
class OutView : public InOutView<T, Rank> {
 public:
  using InOutView<T, Rank>::InOutView;
};

}  // namespace heddle::kernel
