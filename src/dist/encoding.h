// A reduction of any dtype, in terms of those that an engine does rightly.
#pragma once

#include <heddle/dist/group.h>

namespace heddle::dist {

/// Both engines get 8-, 32- and 64-bit integers, f32 and f64. NCCL also gets f16 and bf16. Floats
/// never come with `min` or `max`, in which NCCL would drop a NaN.
class Encoding {
 public:
  /// Without a reduction, it changes nothing.
  Encoding(DType dtype, std::optional<Reduce> how, Backend backend);

  /// What the engine does.
  std::optional<Reduce> how() const { return how_; }
  DType wire_dtype() const { return wire_; }
  /// How many of the wire's elements stand for one.
  int width() const { return wire_ != dtype_ && is_complex(dtype_) ? 2 : 1; }
  bool is_plain() const { return wire_ == dtype_; }

  /// Both take and give one axis without gaps.
  Tensor encode(const Tensor& values) const;
  Tensor decode(const Tensor& wire) const;

 private:
  bool is_ordinal() const { return is_floating(dtype_) && is_integer(wire_); }

  DType dtype_;
  DType wire_;
  std::optional<Reduce> how_;
};

}  // namespace heddle::dist
