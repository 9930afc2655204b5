#include "dist/encoding.h"

#include <heddle/tensor.h>

#include <limits>

namespace heddle::dist {
namespace {

Scalar greatest(DType integer) {
  return integer == DType::i64 ? std::numeric_limits<std::int64_t>::max()
                               : std::numeric_limits<std::int32_t>::max();
}

/// Turns a float's bits into an integer that sorts as the float does, and back. The greatest and
/// the least integer are NaNs.
Tensor flip_negatives(const Tensor& bits) {
  return where(bits < 0, bits ^ greatest(bits.dtype()), bits);
}

}  // namespace

Encoding::Encoding(DType dtype, std::optional<Reduce> how, Backend backend)
    : dtype_(dtype), wire_(dtype), how_(how) {
  if (!how) return;
  const bool compares = how == Reduce::min || how == Reduce::max;
  if (dtype == DType::boolean) {
    wire_ = DType::u8;
    if (!compares) how_ = how == Reduce::sum ? Reduce::max : Reduce::min;
  } else if (is_complex(dtype)) {
    wire_ = real_dtype(dtype);
  } else if (is_integer(dtype)) {
    if (size_of(dtype) == 2) wire_ = DType::i32;
  } else if (compares) {
    wire_ = dtype == DType::f64 ? DType::i64 : DType::i32;
  } else if (size_of(dtype) < (backend == Backend::nccl ? 2 : 4)) {
    wire_ = DType::f32;
  }
}

Tensor Encoding::encode(const Tensor& values) const {
  if (is_complex(dtype_) && !is_plain()) return view_as_real(values).flatten();
  if (!is_ordinal()) return values.to(wire_);
  const Tensor wide = values.to(wire_ == DType::i64 ? DType::f64 : DType::f32);
  const Tensor last = full({}, greatest(wire_), {wire_, values.device()});
  return where(isnan(wide), how_ == Reduce::max ? last : ~last, flip_negatives(wide.view(wire_)));
}

Tensor Encoding::decode(const Tensor& wire) const {
  if (is_complex(dtype_) && !is_plain()) return view_as_complex(wire.view({wire.numel() / 2, 2}));
  if (!is_ordinal()) return wire.to(dtype_);
  return flip_negatives(wire).view(wire_ == DType::i64 ? DType::f64 : DType::f32).to(dtype_);
}

}  // namespace heddle::dist
