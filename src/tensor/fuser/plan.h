// Decides which records run, in what order, and which share a kernel.
#pragma once

#include <vector>

#include "tensor/record.h"

namespace heddle::tensors {

/// One record, or pointwise records of one shape that can run element by element in their order.
struct Group {
  std::vector<Record> records;
  /// The storage that this group writes and nothing reads afterwards.
  std::vector<const Storage*> unstored;
};

struct Plan {
  std::vector<Group> groups;
  std::vector<Record> dead;  ///< Those whose results nothing can read.
};

/// Running the groups in order has the effect of running the records in order, on every storage
/// that can still be read, as by the `later` records. No group outgrows `max_buffers`, which is as
/// in `Target`.
Plan make_plan(std::vector<Record> records, std::span<const Record> later, int max_buffers);

/// For each record, whether it is one that could not share the kernel of `next`, and that either
/// `next` depends on or is a reduction or library call of `thread`.
std::vector<bool> run_apart_from(std::span<const Record> records, const Record& next,
                                 std::uint64_t thread);

}  // namespace heddle::tensors
