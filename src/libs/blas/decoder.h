// How kernels read quantised weights. This is all that they know of a format.
#pragma once

#include "libs/blas/encoding.h"
#include "libs/blas/problem.h"
#include "libs/family.h"

namespace heddle::blas {

/// Throws `ValueError` unless the parts fit one another, and gives K.
std::int64_t check_weights(std::string_view operation, const Stream& stream,
                           const QuantizedWeights& weights);

/// `dequantize` of the rows that i32 or i64 `ids` name. An id outside them gives a row of NaN.
void dequantize_rows(const Stream& stream, const View& out, const QuantizedWeights& weights,
                     const View& ids);

/// How many weights from a multiple of it are sure to share a group: 32, 64, 128 or 256.
int group_span(const QuantizedWeights& weights);

/// A plane of a unit is eight weights in order, so each thread's word of `load_matrices` gives the
/// pairs that `mma` wants of it.
class Decoder {
 public:
  /// Adds "codes" and the rest.
  static void bind(libs::Arguments& arguments, const QuantizedWeights& weights);
  static bool is_bound(const libs::Inputs& inputs) { return inputs.has("codes"); }

  explicit Decoder(const libs::Inputs& inputs);

  const Encoding& encoding() const { return encoding_; }
  int planes() const { return encoding_.planes(); }
  /// See `group_span`.
  int span() const { return inputs_.choice("span"); }
  /// Whether a weight is its code's product with a scale, plus an offset.
  bool is_linear() const { return format_ != Format::nf4; }

  // What groups of weights share.

  /// As it is stored, so that nothing has to wait for it yet.
  using Stored = std::vector<kernel::Value>;
  /// For `count` times 32 weights from `k`, which is a multiple of that many. It is 1, 2 or 4.
  /// Those past the row's end are as finite as the others.
  Stored load_stored(const kernel::Value& row, const kernel::Value& k, int count,
                     const kernel::Operand<>& when = {}) const;

  struct Group {
    kernel::Value scale;
    /// The zero, the minimum, or the scale of the last 16 weights; nothing else is ever needed.
    std::optional<kernel::Value> second;
  };
  /// Lane `i` is for the 32 weights numbered `places[i]` of those `count`. A value may have one
  /// lane for all.
  Group group_of(const Stored& stored, int count, const std::vector<int>& places) const;
  Group load_group(const kernel::Value& row, const kernel::Value& k,
                   const kernel::Operand<>& when = {}) const {
    return group_of(load_stored(row, k, 1, when), 1, {0});
  }
  /// A group of zeros, which has the dtypes of all.
  Group blank_group() const;

  /// f32, for weights of that plane.
  kernel::Value scale(const Group& group, int plane) const;
  /// f32: what the group adds to each `scale * (code - centre)`, if anything.
  std::optional<kernel::Value> offset(const Group& group) const;

  // Whole units.

  /// Eight u16 of each.
  struct Unit {
    kernel::Value codes;
    /// Shifted so that this unit's are the lowest of each byte.
    std::optional<kernel::Value> tops;
  };
  /// The one that starts at weight `k`.
  Unit load_unit(const kernel::Value& row, const kernel::Value& k,
                 const kernel::Access& access = {}) const;
  /// Where in a row the 16 bytes with the top bits of weight `k` start.
  kernel::Value tops_place(const kernel::Value& k) const;
  /// `lanes` weights of a unit as f32, from weight `first`, which is a multiple of them. With
  /// `together`, all of the subgroup's threads are here.
  kernel::Value decode(const Unit& unit, const kernel::Operand<>& first, int lanes,
                       const Group& group, bool together) const;

  // Words of units, each with two weights of every plane.

  /// A `Unit` whose values are u32, or vectors of them.
  Unit word(const kernel::Value& codes, const std::optional<kernel::Value>& tops,
            const kernel::Operand<>& unit) const;
  /// f32: the first or the second code of a plane, times 2 to the `exponent`, plus `excess`. For
  /// NF4 it is the level.
  kernel::Value widen(const Unit& word, int plane, int second) const;
  int exponent(int plane, int second) const;
  int excess() const { return encoding_.code_bits == 8 ? 128 : encoding_.centre; }
  /// A plane's two `code - centre` as f16 or bf16, each plus `bias`.
  kernel::Value biased_pair(const Unit& word, int plane, DType dtype) const;
  int bias(int plane, DType dtype) const;
  /// For a whole subgroup: a plane's two weights, as f16 or bf16.
  kernel::Value decode_pair(const Unit& word, int plane, const Group& group, DType dtype) const;

 private:
  /// A word that has a plane's codes, unsigned, from bit `shift` of each half.
  struct Field {
    kernel::Value bits;
    int shift;
  };
  Field field(const Unit& word, int plane) const;
  std::uint32_t code_mask() const { return (1U << (encoding_.code_bits + encoding_.top_bits)) - 1; }
  kernel::Value own_tops(const kernel::Value& tops, const kernel::Operand<>& unit) const;
  /// f32 `code - centre - zero` to weights.
  kernel::Value scaled(const kernel::Value& levels, const kernel::Value& scale,
                       const Group& group) const;

  const libs::Inputs& inputs_;
  Format format_;
  const Encoding& encoding_;
};

}  // namespace heddle::blas
