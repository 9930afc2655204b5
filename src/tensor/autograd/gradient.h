// What is done with one gradient on its way.
#pragma once

#include "tensor/autograd/node.h"

namespace heddle::tensors {

/// Undoes the broadcasting and the conversions that the operator did to an input of that form.
Tensor conform(const char* operation, Tensor grad, const Form& form);

/// Adds to the slot. Its first gradient is taken without a copy if nothing else can reach it.
void accumulate(GradSlot& slot, Tensor grad);

}  // namespace heddle::tensors
