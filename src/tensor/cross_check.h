// The check that holds each operator to what `cpu` computes for it alone.
#pragma once

#include "tensor/fuser/launch.h"

namespace heddle::tensors {

/// `launch`, with the check where `NumericalChecks::against_cpu` asks for it.
void launch_and_check(const Stream& stream, const Group& group);

}  // namespace heddle::tensors
