#pragma once

#include <unordered_map>

#include "codegen/cpu/emitter.h"
#include "ir/passes.h"

namespace heddle::codegen::cpu {

/// One value of the source kernel, in all the threads of a subgroup.
struct Spread {
  /// The value itself where the threads agree, and the first thread's where they step by a stride.
  ValueId scalar = kNoValue;
  /// Where they may differ: for each lane of the value, a vector with that lane of every thread.
  Values parts;

  bool uniform() const { return parts.empty(); }
};

/// Emits barrier-free code for one subgroup, with its threads as the lanes of vectors.
///
/// Code under a mask runs only when some lane is active, so what the threads agree on needs no
/// mask. Arithmetic runs in every lane, which keeps strides true in inactive lanes too.
class Subgroup {
 public:
  Subgroup(const ir::Kernel& source, int width, Emitter& out);

  /// Starts the code of the subgroup numbered `index`.
  void enter(ValueId index);
  void emit(const ir::Node& node);

  const Spread& operator[](ValueId value) const { return values_[value]; }
  /// Records what stands for `value`, adding the scalar that the analysis promises.
  void bind(ValueId value, Spread spread);

  ir::Variance variance(ValueId value) const { return uniformity_.variance[value]; }
  bool varies(ValueId value) const { return variance(value) == ir::Variance::thread; }
  bool strided(ValueId value) const { return varies(value) && uniformity_.stride[value]; }
  /// The parts of a spread, even of a uniform one.
  Values parts(const Spread& spread);

 private:
  // subgroup.cpp: values.
  Spread conform(ValueId value, Spread spread);
  ValueId part(ValueId value) { return parts(values_[value])[0]; }
  Type wide(DType dtype) const { return {dtype, width_}; }
  ValueId masked(ValueId condition);
  ValueId first_active();
  ValueId lane_of(ValueId vector, ValueId lane);
  Spread lanewise(Op op, DType result, const std::vector<Spread>& operands);
  Spread counting(ValueId first);
  Spread position(const ir::Node& node);
  Spread less(ValueId a, ValueId b);
  Spread bitcast(const Values& parts, Type to);
  Spread compute(const ir::Node& node);

  // subgroup_memory.cpp: accesses, and exchanges between threads.
  bool consecutive(ValueId index, int lanes) const;
  Values access_masks(const ir::Node& node, std::size_t operand, int lanes);
  Values indices(ValueId index, int lanes);
  Values interleave(Values parts);
  Values deinterleave(Values vectors);
  ValueId spill(ValueId vector);
  Spread load(const ir::Node& node);
  void store(const ir::Node& node);
  Spread atomic(const ir::Node& node);
  Spread shuffle(const ir::Node& node);
  Spread ballot(const ir::Node& node);
  Spread reduce(const ir::Node& node);

  // subgroup_control.cpp: regions.
  Values flatten(const Values& shapes, const Values& values);
  Values flatten_parts(const Values& values);
  std::vector<Type> flat_types(const Values& shapes) const;
  void unflatten(const Values& values, const Values& flat);
  void unflatten_parts(const Values& values, const Values& flat);
  void emit_under(ValueId mask, const ir::Region& region);
  Values blend(ValueId mask, const Values& fresh, const Values& old);
  void uniform_if(const ir::Node& node);
  void uniform_for(const ir::Node& node);
  void uniform_while(const ir::Node& node);
  void divergent_if(const ir::Node& node);
  void divergent_for(const ir::Node& node);
  void divergent_while(const ir::Node& node);
  void control(const ir::Node& node);

  const ir::Kernel& source_;
  const int width_;
  Emitter& out_;
  const ir::Uniformity uniformity_;
  std::vector<Spread> values_;
  std::unordered_map<ValueId, std::int64_t> constants_;
  ValueId index_ = kNoValue;
  ValueId mask_ = kNoValue;  ///< The active lanes; none when all are.
};

}  // namespace heddle::codegen::cpu
