// The optimisations that ptxas leaves to whoever writes its PTX. Each keeps the IR's meaning, and
// leaves repeated and unused values to `simplify` and `remove_dead_code`.
#pragma once

#include "ir/kernel.h"

namespace heddle::codegen::ptx {

/// Takes an optimised kernel to the form that is printed: the passes below, and `expand_math`.
void lower(ir::Kernel& kernel);

/// Unrolls the loops that ask for it, and short ones of a known length. PTX can only forbid it.
void unroll_loops(ir::Kernel& kernel);

/// Uses the bounds of integers, such as a thread's index, to decide comparisons and to divide in
/// fewer bits or with no sign.
void use_ranges(ir::Kernel& kernel);

/// Writes each scalar index as `rest + constant`, so that accesses near one another share an
/// address, and computes it in 32 bits wherever its memory has under 2^31 elements.
void split_indices(ir::Kernel& kernel);

}  // namespace heddle::codegen::ptx
