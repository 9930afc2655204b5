// The passes that bring a kernel to the form that the CPU's C is printed from.
#pragma once

#include "ir/kernel.h"

namespace heddle::codegen::cpu {

/// Leaves no `fast_` operation, no `multiply_high` of under 64 bits, and no local array: those of a
/// block become one shared array.
void lower_operations(ir::Kernel& kernel);

/// Replaces register arrays by values that regions carry.
void promote_registers(ir::Kernel& kernel);

/// The same kernel for one thread a block, in which a subgroup of `width` threads is a vector. What
/// lives across a barrier is kept in new shared arrays. Takes a kernel without registers, and
/// throws `UnsupportedError` for a barrier that some threads might not reach.
ir::Kernel vectorize(const ir::Kernel& kernel, int width);

/// Cuts each vector into pieces of at most `bytes`, a bool counting as four. The one wider value
/// left is a `concatenate` of two equal vectors that only `pick_lanes` reads. The one
/// `reduce_lanes` left is the `bit_or` of bools.
ir::Kernel split_vectors(const ir::Kernel& kernel, int bytes);

}  // namespace heddle::codegen::cpu
