// Memory that stands for a call's outputs while its candidates are tried.
#pragma once

#include <array>

#include "runtime/tuning/compare.h"

namespace heddle::autotune {

/// What outputs, gaps and workspaces hold before a checked run. All ones are a NaN of every float.
/// With two, neither an element left out nor a stray write can hide behind its value.
inline constexpr std::array kFills{std::byte{0xff}, std::byte{0}};

/// What need not be on the host whole goes to or from it in pieces of this size.
inline constexpr std::int64_t kTransferBytes = 4 << 20;

/// Sets every byte of a buffer of u8, which may be undefined.
void fill_bytes(const Stream& stream, const AnyBuffer& memory, std::byte fill);

/// Written operands, and those that overlap them, move to scratch memory. They keep their strides,
/// their alignment and their distances from one another. The live memory is only read.
class Scratch {
 public:
  using Images = std::vector<Image>;

  /// How much would move, less margins.
  static std::int64_t bytes_for(const Call& call);

  /// Throws `OutOfMemoryError`.
  Scratch(Stream stream, const Call& call);

  const std::vector<Operand>& operands() const { return operands_; }
  /// Whether a run reads what an earlier one wrote.
  bool in_place() const;

  /// Gives what is read its live content, and every other byte the fill.
  void prepare(std::byte fill) const;
  /// Queues giving back the live content alone, with no transfer.
  void restore() const;
  /// Waits for the stream.
  Images download() const;

  std::optional<std::string> find_difference(Images actual, const Images& expected,
                                             const Policy& policy) const;
  /// An operand in which a run that did nothing would pass for the one that left `after`, on a
  /// fill of zeros.
  std::optional<std::size_t> find_idle_output(const Images& after, const Policy& policy) const;

 private:
  /// For one set of operands that overlap.
  struct Region {
    AnyBuffer memory;
    std::vector<Placement> inputs;
    std::vector<Placement> outputs;
    Image live;  ///< As `Expected::before`.

    Image initial(std::byte fill) const;
  };

  void add_region(const Call& call, const std::vector<std::size_t>& members, std::int64_t begin,
                  std::int64_t end);

  Stream stream_;
  std::vector<Operand> operands_;
  std::vector<Region> regions_;
};

}  // namespace heddle::autotune
