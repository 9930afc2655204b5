// Turns groups into launches.
#pragma once

#include "tensor/fuser/plan.h"

namespace heddle::tensors {

void launch(const Stream& stream, const Group& group);
void launch_pointwise(const Stream& stream, const Group& group);
void launch_reduction(const Stream& stream, const Record& record);

/// Gives the storage its memory, if it has none yet.
View memory_of(const Stream& stream, const Region& region);

}  // namespace heddle::tensors
