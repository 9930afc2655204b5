#pragma once

#include <heddle/tensor/hyper.h>

namespace heddle::tensors {

/// Throws `ValueError` for sizes or options that the kernels do not take.
void check_hyper(const char* name, std::int64_t streams, std::int64_t channels,
                 const HyperOptions& options);

}  // namespace heddle::tensors
