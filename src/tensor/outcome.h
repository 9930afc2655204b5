// Runs records, and keeps track of the tensors that a failure or a capture leaves without values.
#pragma once

#include <exception>

#include "tensor/fuser/launch.h"

namespace heddle::tensors {

/// Throws unless work that is queued on the stream now would find values there.
void require_values(const Stream& stream, const char* operation, const Region& region);
bool has_values(const Stream& stream, const Record& record);

/// For a call that has not returned, so that its error is all that its failure leaves.
void run_at_once(const Stream& stream, Record record);

struct Outcome {
  std::exception_ptr error;    ///< The first.
  bool put_off = false;        ///< Nothing ran, and nothing is lost.
  bool lacked_memory = false;  ///< The out-of-memory policy has had its try.
};

/// For calls that have returned. It runs as many as it can, and marks the others' results as lost.
/// With `may_put_off`, a lack of memory for the results leaves the whole group for later. So
/// does a capture that another thread has begun.
Outcome run_accepted(const Stream& stream, const Group& group, bool may_put_off) noexcept;

}  // namespace heddle::tensors
