// How kernels read quantised weights. This is all that they know of a format.
#pragma once

#include "libs/blas/problem.h"
#include "libs/family.h"

namespace heddle::blas {

int code_bits(Format format);

/// Throws `ValueError` unless the parts fit one another, and gives K.
std::int64_t check_weights(std::string_view operation, const Stream& stream,
                           const QuantizedWeights& weights);

/// Sixteen bytes of codes are a unit: eight u16, in which plane `p` of lane `i` is weight `8p + i`.
/// So a plane is eight weights in order, and each thread's word of `load_matrices` gives the pairs
/// that `mma` wants of it.
class Decoder {
 public:
  /// The weights in the narrowest group.
  static constexpr int kBlock = 32;

  /// Adds "codes" and the rest.
  static void bind(libs::Arguments& arguments, const QuantizedWeights& weights);
  static bool is_bound(const libs::Inputs& inputs) { return inputs.has("codes"); }

  explicit Decoder(const libs::Inputs& inputs);

  int planes() const { return 16 / code_bits(format_); }
  /// How many weights from a multiple of it are sure to share a scale: 32, 64, 128 or 256.
  int span() const;

  /// As they are stored. The zero is there only for int4.
  struct Group {
    kernel::Value scale;
    kernel::Value zero;
  };
  Group load_group(const kernel::Value& row, const kernel::Value& k,
                   const kernel::Operand<>& when = {}) const;
  /// The unit that starts at weight `k`.
  kernel::Value load_unit(const kernel::Value& row, const kernel::Value& k,
                          const kernel::Access& access = {}) const;

  /// `lanes` weights of a unit as f32, from weight `first`, which is a multiple of them. With
  /// `together`, all of the subgroup's threads are here.
  kernel::Value decode(const kernel::Value& unit, const kernel::Operand<>& first, int lanes,
                       const Group& group, bool together) const;
  /// For a whole subgroup: one plane of a u32 of codes, as two f16 or bf16.
  kernel::Value decode_pair(const kernel::Value& word, int plane, const Group& group,
                            DType dtype) const;

 private:
  /// `codes` are i32, with the code in their low bits.
  kernel::Value to_weights(const kernel::Value& codes, const Group& group, bool together) const;

  const libs::Inputs& inputs_;
  Format format_;
};

}  // namespace heddle::blas
