// What each format of quantised weights is made of, and where the parts of a packed row lie.
#pragma once

#include <heddle/blas.h>

namespace heddle::blas {

/// The weights in the narrowest group that has a place of its own.
inline constexpr int kGroupWeights = 32;
/// The weights whose factors multiply one scale.
inline constexpr int kSuperWeights = 256;

inline constexpr std::int64_t kLargestWeightSide = 1 << 30;

/// A weight is `scale * (code - centre) + minimum`, but for the zeros of int4 and the table of NF4.
struct Encoding {
  std::string_view name;
  /// The low bits of a code, 4 or 8. Codes of 8 are signed.
  int code_bits;
  /// Its further bits, which lie apart.
  int top_bits = 0;
  int centre = 0;
  bool has_minimum = false;
  /// Whether 256 weights share the units of their scales, and have 16 bytes of factors for those.
  bool has_factors = false;
  /// The size of a GGUF block; 0 for the formats whose scales are arrays of their own.
  int block_bytes = 0;

  bool is_gguf() const { return block_bytes != 0; }
  int block_weights() const { return has_factors ? kSuperWeights : kGroupWeights; }
  /// Whether those bytes are a block's first, which have the units too.
  bool has_headers() const { return has_factors && has_minimum; }
  /// Whether they are a signed factor for each 16 weights.
  bool scales_halves() const { return has_factors && !has_minimum; }
  /// Sixteen bytes of codes are a unit: eight u16, in which plane `p` of lane `i` is weight
  /// `8p + i`.
  int planes() const { return 16 / code_bits; }
  int unit_weights() const { return 8 * planes(); }
  /// Sixteen bytes of top bits serve this many units. Each byte has those of the same byte of each
  /// unit in turn, the low half's first.
  int units_per_top() const { return 4 / top_bits; }
};

/// Throws `ValueError` for a number that is no format.
const Encoding& encoding_of(Format format);

/// Where each part of a packed row of `k` weights starts, in u16. The codes come first. Each part
/// has zeros up to a multiple of 16 bytes.
struct RowLayout {
  RowLayout(const Encoding& encoding, std::int64_t k);

  std::int64_t tops;
  std::int64_t factors;
  std::int64_t scales;
  std::int64_t minima;
  std::int64_t size;
};

/// The K of packed rows of `size` u16; 0 if there is none.
std::int64_t row_weights(Format format, std::int64_t size);
/// The K of a row of GGUF blocks. Throws `ValueError` unless they are whole.
std::int64_t block_row_weights(Format format, std::int64_t bytes);

}  // namespace heddle::blas
