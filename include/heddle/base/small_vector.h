#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <concepts>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace heddle {
namespace detail {
[[noreturn]] void refuse_position(std::size_t position, std::size_t size);
}

/// A `std::vector` of plain values that holds its first few without allocating, as each operator
/// call makes dozens. It converts to and from a `std::vector`. Moving it invalidates its iterators.
template <class T>
  requires std::is_trivially_copyable_v<T>
class SmallVector {
 public:
  using value_type = T;
  using size_type = std::size_t;
  using difference_type = std::ptrdiff_t;
  using reference = T&;
  using const_reference = const T&;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() = default;
  explicit SmallVector(size_type count, T value = {}) { resize(count, value); }
  SmallVector(std::initializer_list<T> values) : SmallVector(values.begin(), values.end()) {}
  SmallVector(const std::vector<T>& values) : SmallVector(values.begin(), values.end()) {}
  template <std::input_iterator Iterator>
  SmallVector(Iterator first, const Iterator& last) {
    for (; first != last; ++first) push_back(static_cast<T>(*first));
  }
  SmallVector(const SmallVector& other) : size_(other.size_), near_(other.near_) {
    if (other.data_ == other.near_.data()) return;
    size_ = 0;
    for (const T& value : other) push_back(value);
  }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  SmallVector& operator=(SmallVector other) noexcept {
    release();
    take(other);
    return *this;
  }
  ~SmallVector() { release(); }

  operator std::vector<T>() const { return {begin(), end()}; }

  size_type size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  auto rbegin() { return std::reverse_iterator(end()); }
  auto rbegin() const { return std::reverse_iterator(end()); }
  auto rend() { return std::reverse_iterator(begin()); }
  auto rend() const { return std::reverse_iterator(begin()); }

  T& operator[](size_type position) { return data_[position]; }
  const T& operator[](size_type position) const { return data_[position]; }
  /// Throws `std::out_of_range` past the end.
  T& at(size_type position) { return data_[checked(position)]; }
  const T& at(size_type position) const { return data_[checked(position)]; }
  T& front() { return data_[0]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void reserve(size_type count) {
    if (count > capacity_) grow(count);
  }
  void resize(size_type count, T value = {}) {
    reserve(count);
    while (size_ < count) data_[size_++] = value;
    size_ = count;
  }
  void clear() { size_ = 0; }
  void push_back(T value) {
    reserve(size_ + 1);
    data_[size_++] = value;
  }
  void pop_back() { --size_; }
  void assign(size_type count, T value) { *this = SmallVector(count, value); }
  template <std::input_iterator Iterator>
  void assign(Iterator first, Iterator last) {
    *this = SmallVector(first, last);
  }

  T* insert(const T* place, T value) { return splice(place, {value}); }
  T* insert(const T* place, size_type count, T value) {
    return splice(place, SmallVector(count, value));
  }
  T* insert(const T* place, std::initializer_list<T> values) { return splice(place, values); }
  template <std::input_iterator Iterator>
  T* insert(const T* place, Iterator first, Iterator last) {
    return splice(place, SmallVector(first, last));
  }
  T* erase(const T* place) { return erase(place, place + 1); }
  T* erase(const T* first, const T* last) {
    T* const gap = data_ + (first - data_);
    size_ = std::shift_left(gap, end(), last - first) - data_;
    return gap;
  }

  /// As `std::erase` and `std::erase_if`; call them without `std::`.
  friend void erase(SmallVector& list, T value) {
    erase_if(list, [&](const T& other) { return other == value; });
  }
  friend void erase_if(SmallVector& list, const auto& matches) {
    list.erase(std::remove_if(list.begin(), list.end(), matches), list.end());
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), std::equal_to<T>());
  }
  friend auto operator<=>(const SmallVector& a, const SmallVector& b)
    requires std::three_way_comparable<T>
  {
    return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  static constexpr size_type kNear = 6;

  size_type checked(size_type position) const {
    if (position >= size_) detail::refuse_position(position, size_);
    return position;
  }

  [[gnu::noinline]] void grow(size_type count) {
    const size_type capacity = std::max(count, 2 * capacity_);
    T* const larger = std::allocator<T>().allocate(capacity);
    std::uninitialized_copy(begin(), end(), larger);
    release();
    data_ = larger;
    capacity_ = capacity;
  }

  void release() {
    if (data_ != near_.data()) std::allocator<T>().deallocate(data_, capacity_);
  }

  void take(SmallVector& other) {
    near_ = other.near_;
    data_ = other.data_ == other.near_.data() ? near_.data() : other.data_;
    other.data_ = other.near_.data();
    size_ = std::exchange(other.size_, 0);
    capacity_ = std::exchange(other.capacity_, kNear);
  }

  T* splice(const T* place, const SmallVector& values) {
    const difference_type at = place - data_;
    resize(size_ + values.size_);
    std::shift_right(data_ + at, end(), std::ssize(values));
    std::copy(values.begin(), values.end(), data_ + at);
    return data_ + at;
  }

  size_type size_ = 0;
  size_type capacity_ = kNear;
  std::array<T, kNear> near_{};
  T* data_ = near_.data();
};

}  // namespace heddle
