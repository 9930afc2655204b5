// The passes that leave only what WGSL can say, in the order in which they run. Each may use the
// operations that a later one removes.
#pragma once

#include <functional>
#include <vector>

#include "codegen/wgsl.h"
#include "ir/term.h"

namespace heddle::codegen::wgsl {

using ir::Emitter;
using ir::Kind;
using ir::Node;
using ir::Op;
using ir::Term;
using ir::Terms;
using ir::ValueId;
using ir::Values;

/// Replaces the `fast_` operations that WGSL has no close enough function for by the exact ones.
void lower_approximations(ir::Kernel& kernel);

/// Makes `reduce_lanes` and `subgroup_reduce` of single steps, and removes subgroups of one thread.
void lower_reductions(ir::Kernel& kernel, int subgroup_size);

/// What stands for a kernel's parameters once its memory is lowered.
struct Interface {
  struct Binding {
    ValueId memory;
    WgslLayout::Buffer buffer;
  };
  Values words;  ///< As `WgslArguments` lays them out.
  std::vector<Binding> bindings;
  ValueId status;
  /// Whether it has fences or ordered atomics, which WGSL lacks: then every access keeps its order.
  bool ordered = false;
};

/// Makes all memory of u32, with unmasked accesses of one word or four aligned ones, and the
/// atomics that WGSL has for u32.
Interface lower_memory(ir::Kernel& kernel, const WgslLayout& layout);

/// Leaves the float arithmetic and conversions that the adapter gets right.
void lower_floats(ir::Kernel& kernel, const WgslTraits& traits);

/// Replaces `for_` by `while_`.
void lower_loops(ir::Kernel& kernel);

/// Leaves arithmetic of 32 bits, a few operations of 64, and bitcasts that keep their lanes.
void lower_integers(ir::Kernel& kernel);

/// A loop that applies `step` to some values until it gives true after their next ones.
Terms repeat_until(const Terms& first, const std::function<Terms(const Terms&)>& step);
/// A loop that applies `step` to some values `count` times.
Terms repeat(int count, const Terms& first, const std::function<Terms(const Terms&)>& step);

}  // namespace heddle::codegen::wgsl
