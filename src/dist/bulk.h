#pragma once

#include <heddle/dist/group.h>

namespace heddle::dist {

/// Gives each tensor the root's values, off the tape. Small ones share a broadcast. `purpose` is
/// as in a `Request`.
void broadcast_all(const Group& group, const std::vector<Tensor>& tensors, int root,
                   const std::string& purpose);

}  // namespace heddle::dist
