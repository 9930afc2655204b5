#pragma once

#include <heddle/runtime/graph.h>

namespace heddle::runtime {

/// `Graph::capture` for the library's own threads, which the user cannot time. Other threads' work
/// on the stream runs meanwhile, unrecorded, and their captures wait. `work` must use nothing that
/// they write.
Graph capture_aside(const Stream& stream, const std::function<std::vector<AnyBuffer>()>& work);

}  // namespace heddle::runtime
