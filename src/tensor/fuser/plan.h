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

/// Running the groups in order has the effect of running the records in order, on every storage
/// that can still be read. No group outgrows `max_buffers`, which is as in `Target`.
std::vector<Group> plan(std::vector<Record> records, int max_buffers);

}  // namespace heddle::tensors
