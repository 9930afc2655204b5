#pragma once

#include <heddle/runtime/autotune.h>

namespace heddle::autotune {

/// Notices a write to the live memory that candidates are given to read. It keeps hashes, as copies
/// of a model's weights would be too large.
class InputWatch {
 public:
  /// Watches the operands that are the same in `call` and among those `given`.
  InputWatch(Stream stream, const Call& call, const std::vector<Operand>& given);

  /// One that differs now from what it was, or did at an earlier look.
  std::optional<std::size_t> find_changed();

 private:
  struct Input {
    std::size_t operand;
    AnyBuffer memory;
    std::string hash;
  };

  std::string hash_of(const AnyBuffer& memory) const;

  Stream stream_;
  std::vector<Input> inputs_;
  std::optional<std::size_t> changed_;
};

}  // namespace heddle::autotune
