// Turns groups into launches.
#pragma once

#include "tensor/fuser/plan.h"

namespace heddle::tensors {

/// It may allocate scratch memory, unless the group has an update.
void launch(const Stream& stream, const Group& group);

/// Gives the storage its memory, if it has none yet.
View memory_of(const Stream& stream, const Region& region);

}  // namespace heddle::tensors
