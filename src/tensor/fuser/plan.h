// Decides which records run, in what order, and which share a kernel.
#pragma once

#include <vector>

#include "tensor/record.h"

namespace heddle::tensors {

/// One record, or several that depend on one another only at the same position of their space:
/// pointwise ones, with either reductions or one gemm.
struct Group {
  std::vector<Record> records;
  /// The storage that this group writes and nothing reads afterwards.
  std::vector<const Storage*> unstored;
  Shape space;  ///< As in space.h. One record needs none.
};

struct Plan {
  std::vector<Group> groups;
  std::vector<Record> dead;  ///< Those whose results nothing can read.
};

/// False only where no kernel of updates could hold both.
bool are_alike(const Record& a, const Record& b);

/// Running the groups in order has the effect of running the records in order, on every storage
/// that can still be read, as by the `later` records. No group outgrows `max_buffers`, which is as
/// in `Target`.
Plan make_plan(std::vector<Record> records, std::span<const Record> later, int max_buffers);

/// For each record, whether it has to run first if `update` is to need no memory: it would not
/// share the update's kernel, and that depends on it. The reductions and library calls of the
/// update's thread are among them too.
std::vector<bool> run_apart_from(std::span<const Record> records, const Record& update,
                                 int max_buffers);

/// For each record, whether to run it now that the thread has too many. Chains that may still grow
/// are left out, unless they are most of the thread's records.
std::vector<bool> run_to_make_room(std::span<const Record> records, std::uint64_t thread,
                                   int max_buffers);

}  // namespace heddle::tensors
