// IEEE 754 arithmetic in integers, rounded to nearest even, for scalars and vectors.
#pragma once

#include "ir/term.h"

namespace heddle::codegen::wgsl::soft {

using ir::Term;

// Of f32 or f64.
Term fused_multiply_add(Term a, Term b, Term c);
Term quotient(Term a, Term b);
Term square_root(Term x);
/// `op` is `floor`, `ceil` or `round`.
Term to_whole(ir::Op op, Term x);
Term compare(ir::Op op, Term a, Term b);

/// Between any two floats, or between f32 or f64 and an integer.
Term convert(Term x, DType to);

}  // namespace heddle::codegen::wgsl::soft
