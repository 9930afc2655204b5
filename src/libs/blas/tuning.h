#pragma once

#include <cstdint>

namespace heddle::blas {

/// Products whose numbers of rows round up to the same bucket share a tuning decision, so one made
/// for a prompt or a batch serves those of similar length.
std::int64_t row_bucket(std::int64_t rows);

}  // namespace heddle::blas
