// Weights that stay quantised in memory, and products with them. docs/quantized.md has the formats.
#pragma once

#include <heddle/blas.h>
#include <heddle/tensor/layers.h>

namespace heddle {

/// Weights [N, K], each row cut into groups of a multiple of 32 that share a scale. It shares its
/// tensors, and none of them takes a gradient.
class QuantizedWeight {
 public:
  using Format = blas::Format;

  /// From the tensors that another has: see `blas::QuantizedWeights`.
  QuantizedWeight(Format format, Tensor codes, Tensor scales = {}, Tensor zeros = {});

  /// From one code an element: `codes` [N, K] are i8 for int8, and else u8 from 0 to 15. `scales`
  /// are [N, groups], and so are the u8 `zeros` of int4.
  static QuantizedWeight from_codes(Format format, const Tensor& codes, const Tensor& scales,
                                    const Tensor& zeros = {});
  /// From an AWQ checkpoint's i32 `qweight` [K, N / 8] and `qzeros` [groups, N / 8], and its
  /// `scales` [groups, N].
  static QuantizedWeight from_awq(const Tensor& qweight, const Tensor& qzeros,
                                  const Tensor& scales);
  /// From u8 [N, bytes]: rows of one of GGUF's types, as `io::Checkpoint::blocks` gives them.
  static QuantizedWeight from_blocks(Format format, const Tensor& blocks);
  /// NF4 weights of that `shape` from bitsandbytes' layout, which takes them as one long row: u8
  /// `packed` has two codes a byte, the first in its high half, and f32 `absmax` has the scale of
  /// each block. Blocks may run across the ends of rows, and the groups are then shorter.
  static QuantizedWeight from_bitsandbytes(const Tensor& packed, const Tensor& absmax,
                                           const Shape& shape, std::int64_t block_size = 64);
  /// Rounds each weight to the nearest code. A group's range, with 0, spans the codes of int4, and
  /// its largest size those of int8 and NF4. Scales have the weights' dtype, or f32 for NF4. A
  /// group with a NaN or an infinity becomes NaN. NF4 is cut and rounded as by bitsandbytes, so
  /// its groups need not divide a row. It does not make GGUF's types.
  static QuantizedWeight quantize(const Tensor& weight, Format format, std::int64_t group_size);

  Format format() const { return format_; }
  /// [N, K].
  Shape shape() const;
  std::int64_t group_size() const;
  /// They are packed.
  const Tensor& codes() const { return codes_; }
  /// Undefined for GGUF's types, whose scales lie with their codes.
  const Tensor& scales() const { return scales_; }
  /// Undefined but for int4.
  const Tensor& zeros() const { return zeros_; }

  /// A view of `count` rows.
  QuantizedWeight rows(std::int64_t first, std::int64_t count) const;
  QuantizedWeight to(const Device& device) const;
  /// As f32, f16 or bf16.
  Tensor dequantize(DType dtype = DType::f32) const;
  /// `packed` [N * K / 2, 1] and `absmax` [blocks], as `from_bitsandbytes` takes them. Throws
  /// `ValueError` unless the format is NF4 and each block has one scale.
  std::pair<Tensor, Tensor> to_bitsandbytes(std::int64_t block_size = 64) const;

 private:
  Format format_;
  Tensor codes_;
  Tensor scales_;
  Tensor zeros_;
};

/// `linear` for `x` [..., K] of f32, f16 or bf16, with an optional `bias` [N]. Those two have
/// gradients. The tape keeps the codes, and never the decoded weights.
Tensor quantized_linear(const Tensor& x, const QuantizedWeight& weight, const Tensor& bias = {});

/// `fused_linear` with such weights. Its gradients too keep only the codes.
Tensor fused_linear(const Tensor& x, const QuantizedWeight& weight, const LinearFusion& fusion);

/// The rows of the table that `ids` name, decoded as f32, f16 or bf16.
Tensor embedding(const Tensor& ids, const QuantizedWeight& table, DType dtype = DType::f32);

/// `clamp(round(x / scale), least, most) * scale`, for training with the errors of quantisation.
/// The codes are those of a signed or unsigned integer of 2 to 8 `bits`. `scale` is above 0 and
/// broadcasts to `x`, but along the last axis it may have one value for each of some equal groups.
///
/// The gradient passes straight through to `x` where no code was clamped. That of `scale` is LSQ's,
/// times `gradient_factor`.
Tensor fake_quantize(const Tensor& x, const Tensor& scale, int bits, bool is_signed = true,
                     double gradient_factor = 1);

}  // namespace heddle
