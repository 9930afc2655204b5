#pragma once

#include <vector>

#include "ir/kernel.h"

namespace heddle::ir {

/// Throws `ValueError`, naming the operation and its source line, unless the kernel is well formed.
void verify(const Kernel& kernel);

/// Checks one node's operands, attributes and results, as `verify` does.
void verify_node(const Kernel& kernel, const Node& node);

/// Throws `UnsupportedError`, naming the cause, unless `target` can run the kernel.
void check_support(const Kernel& kernel, const Target& target);

/// Turns a traced kernel into the form that back ends take, by running the passes below in order.
void optimize(Kernel& kernel, const Target& target);

/// Replaces `break_if`, `continue_if` and `return_if` by variables and branches.
void structure_exits(Kernel& kernel, const Target& target);

/// Replaces variables by values that regions carry.
void promote_variables(Kernel& kernel);

/// Leaves floats narrower than f32 only in moves, `select`, casts to and from f32, and the
/// arithmetic of `Feature::packed_halves`.
void widen_small_floats(Kernel& kernel, const Target& target);

/// Folds constants, identities and decided branches, and shares common subexpressions.
void simplify(Kernel& kernel);

/// Removes what no effect depends on: loads, carried values and shared arrays too.
void remove_dead_code(Kernel& kernel);

/// Turns division and remainder by a constant into multiplication and shifts, with the same result
/// for every dividend. Of floats, only division by a power of two changes.
void divide_by_constants(Kernel& kernel);

/// Marks the vector accesses whose index is a multiple of their lanes, and merges neighbouring
/// accesses into such vectors. With `Target::checks_bounds` it merges none.
void widen_accesses(Kernel& kernel, const Target& target);

/// What `expand_math` may count on. The defaults suit a GPU.
struct MathOptions {
  /// The `fast_` operations are instructions, as accurate as PTX's.
  bool approximations = true;
  /// `fma` is an instruction. Without, pow, remainder and the sin and cos of f64 stay as they are.
  bool fma = true;
  /// Whether to expand functions of scalars, and not only those of vectors.
  bool scalars = true;
};

/// For back ends with no maths library: rewrites exp, exp2, log, log2, sin, cos, tanh, erf, pow,
/// rsqrt and the remainder of floats, in an optimised kernel, into the other operations.
///
/// The back end must keep subnormals, round `fma`, `divide` and `sqrt` correctly, and not
/// reassociate. It may fuse any multiply with an add, and should: polynomials are written that way.
void expand_math(Kernel& kernel, const MathOptions& options = {});

/// How each value differs among the threads that compute it together.
struct Uniformity {
  std::vector<Variance> variance;  ///< Indexed by `ValueId`.
  /// For scalar integers, where it is known: the step from one lane of a subgroup to the next,
  /// assuming that nothing wraps between them. 0 unless the variance is `thread`.
  std::vector<std::optional<std::int64_t>> stride;
};
Uniformity analyze_uniformity(const Kernel& kernel, int subgroup_size);

/// For each parameter: whether it may be read before `await_previous`. Empty without one.
std::vector<bool> early_reads(const Kernel& kernel);

}  // namespace heddle::ir
