#include "ir/passes.h"

namespace heddle::ir {

void optimize(Kernel& kernel, const Target& target) {
  structure_exits(kernel, target);
  promote_variables(kernel);
  widen_small_floats(kernel, target);
  simplify(kernel);
  remove_dead_code(kernel);
  divide_by_constants(kernel);
  widen_accesses(kernel, target);
  verify(kernel);
}

}  // namespace heddle::ir
