#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace heddle::drivers::check {

/// Bytes, with a bit for each that tells whether it has been written. None has at first.
class Storage {
 public:
  /// Throws `std::bad_alloc`.
  explicit Storage(std::int64_t bytes);

  std::byte* data() const { return data_.get(); }
  std::int64_t size() const { return marks_ - data(); }

  void mark(std::int64_t offset, std::int64_t bytes, bool written) {
    for (const std::int64_t end = offset + bytes; offset < end; offset += kPiece)
      set_marks(offset, std::min(end - offset, kPiece), written ? ~0ULL : 0);
  }

  /// The offset of the first of these bytes that has not been written, or -1.
  std::int64_t find_unwritten(std::int64_t offset, std::int64_t bytes) const {
    for (const std::int64_t end = offset + bytes; offset < end; offset += kPiece) {
      const std::uint64_t missing = ~marks(offset) & ones(std::min(end - offset, kPiece));
      if (missing != 0) return offset + std::countr_zero(missing);
    }
    return -1;
  }

  /// Copies bytes with their marks. The two ranges may overlap.
  void copy(std::int64_t offset, const Storage& source, std::int64_t source_offset,
            std::int64_t bytes);

 private:
  /// The marks that one word holds, wherever in a byte they start.
  static constexpr std::int64_t kPiece = 56;
  static_assert(std::endian::native == std::endian::little);

  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };

  static std::uint64_t ones(std::int64_t count) { return (1ULL << count) - 1; }

  std::uint64_t word(std::int64_t offset) const {
    std::uint64_t bits = 0;
    std::memcpy(&bits, marks_ + (offset >> 3), sizeof bits);
    return bits;
  }
  std::uint64_t marks(std::int64_t offset) const { return word(offset) >> (offset & 7); }
  void set_marks(std::int64_t offset, std::int64_t count, std::uint64_t marks) {
    const std::uint64_t place = ones(count) << (offset & 7);
    const std::uint64_t bits = (word(offset) & ~place) | (marks << (offset & 7) & place);
    std::memcpy(marks_ + (offset >> 3), &bits, sizeof bits);
  }

  std::unique_ptr<std::byte, Free> data_;
  std::byte* marks_;  // They follow the data.
};

}  // namespace heddle::drivers::check
