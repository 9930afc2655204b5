#include "ir/passes.h"

namespace heddle::ir {

void optimize(Kernel& kernel, const Target& target) {
  promote_variables(kernel);
  widen_small_floats(kernel, target);
  simplify(kernel);
  remove_dead_code(kernel);
  verify(kernel);
}

}  // namespace heddle::ir
