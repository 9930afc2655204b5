#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <heddle/ir/operations.h>

namespace heddle::ir {

enum class Signature : std::uint8_t {
  // Lane by lane, in the order that `is_lanewise` relies on.
  number1,
  number2,
  bits1,
  bits2,
  integer1,
  integer2,
  float1,
  float2,
  float3,
  fast,
  compare,
  select,
  cast,
  // The rest.
  none,
  count,
  constant,
  axis,
  position,
  size,
  bitcast,
  splat,
  concatenate,
  pick_lanes,
  reduce_lanes,
  load,
  store,
  prefetch,
  atomic,
  fence,
  registers,
  read_register,
  write_register,
  if_,
  for_,
  while_,
  exit,
  message,
  shuffle,
  ballot,
  subgroup_reduce,
  named_barrier,
  mma,
  load_matrix,
  store_matrix,
  square_mma,
  copy_async,
  mbarrier_value,
  mbarrier_arrive,
  tensor_load,
  tensor_store,
  wgmma,
  accumulators,
  register_budget,
  cluster_send,
};

enum class Effect : std::uint8_t { pure, read, write };

/// Among which threads of a block a value can differ. Ordered: the larger of two holds for both.
enum class Variance : std::uint8_t { uniform, subgroup, thread };

struct OpInfo {
  std::string_view name;
  Signature signature;
  Effect effect;  ///< Its own; an operation with regions has theirs too.
  /// What it gives when its operands are uniform. `subgroup` holds whatever the operands.
  Variance variance;
  std::optional<Feature> feature;
};

const OpInfo& info(Op op);

/// Whether each lane of the result depends on the same lane of the operands alone.
inline bool is_lanewise(Op op) { return info(op).signature <= Signature::cast; }

/// Whether it is a float narrower than f32, and so is computed in f32.
inline bool is_small_float(DType dtype) { return is_floating(dtype) && size_of(dtype) < 4; }

/// What products are summed in: f32 for narrower floats, and i32 for narrower integers.
inline DType sum_dtype(DType factors) {
  return size_of(factors) >= 4 ? factors : is_floating(factors) ? DType::f32 : DType::i32;
}

}  // namespace heddle::ir
