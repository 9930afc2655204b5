#include "tensor/modes.h"

#include <heddle/tensor/autograd.h>

namespace heddle {

tensors::Modes& tensors::modes() {
  thread_local Modes current;
  return current;
}

bool is_grad_enabled() { return tensors::modes().grad; }
void set_grad_enabled(bool enabled) { tensors::modes().grad = enabled; }

}  // namespace heddle
