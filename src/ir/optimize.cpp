#include "ir/passes.h"

namespace heddle::ir {

void optimize(Kernel& kernel) {
  promote_variables(kernel);
  widen_small_floats(kernel);
  simplify(kernel);
  remove_dead_code(kernel);
  verify(kernel);
}

}  // namespace heddle::ir
