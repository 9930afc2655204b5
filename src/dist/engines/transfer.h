// One collective, as an engine sees it: on whole buffers, between ranks of one group.
#pragma once

#include <optional>
#include <vector>

#include <heddle/runtime.h>
#include <heddle/tensor/scans.h>

#include "dist/control/mesh.h"
#include "runtime/program.h"

namespace heddle::dist {

enum class Collective : std::uint8_t {
  broadcast,
  all_reduce,
  reduce,
  all_gather,
  reduce_scatter,
  gather,
  scatter,
  all_to_all,
  send_recv,
  barrier,
};

struct Transfer {
  Collective kind;
  /// For the kinds that reduce. `encoding.h` says which dtypes come with it.
  std::optional<Reduce> how = {};
  int root = 0;
  /// For `send_recv`, which has one or both.
  std::optional<int> destination = {};
  std::optional<int> source = {};
  /// For `all_to_all`: the bytes for each rank, and those from each.
  std::vector<std::int64_t> sent_bytes = {};
  std::vector<std::int64_t> received_bytes = {};
  /// Undefined where this rank gives or gets nothing. In a reduction that keeps the size they are
  /// one buffer, and otherwise they do not overlap.
  AnyBuffer input = {};
  AnyBuffer output = {};
};

/// A group's place in its job.
struct Membership {
  std::shared_ptr<Mesh> mesh;
  /// Unique in the job.
  std::string name;
  std::vector<int> world_ranks;
  int rank;

  int size() const { return static_cast<int>(world_ranks.size()); }
};

/// Null for a buffer without bytes.
inline std::byte* bytes_of(const AnyBuffer& buffer) {
  return buffer.size() == 0 ? nullptr : static_cast<std::byte*>(runtime::address_of(buffer));
}

}  // namespace heddle::dist
