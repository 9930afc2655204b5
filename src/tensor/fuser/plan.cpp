#include "tensor/fuser/plan.h"

#include <algorithm>

namespace heddle::tensors {
namespace {

// Each array costs a thread registers, and the launch an argument for each axis.
constexpr std::size_t kMostArrays = 16;

/// Walks the queue backwards, and knows which storage is read after the place it has reached.
class Liveness {
 public:
  explicit Liveness(std::span<const Record> later = {}) {
    for (const Record& record : later) pass(record);
  }

  /// Storage that has memory counts too, since a graph or a `View` may read it.
  bool is_live(const Region& region) const {
    const Storage& storage = *region.storage;
    return storage.holders > 0 || storage.has_memory() ||
           std::ranges::find(read_, &storage) != read_.end();
  }
  void pass(const Record& record) {
    for (const Region& region : record.reads) read_.push_back(region.storage.get());
  }

 private:
  std::vector<const Storage*> read_;
};

std::vector<Record> without_dead_records(std::vector<Record> records, Liveness liveness,
                                         std::vector<Record>& dead) {
  std::vector<Record> live;
  for (auto record = records.rbegin(); record != records.rend(); ++record) {
    if (std::ranges::none_of(record->writes,
                             [&](const Region& r) { return liveness.is_live(r); })) {
      dead.push_back(std::move(*record));
      continue;
    }
    liveness.pass(*record);
    live.push_back(std::move(*record));
  }
  std::ranges::reverse(live);
  return live;
}

enum class Dependence : std::uint8_t {
  none,
  same_element,  ///< Each position depends only on that position of the earlier records.
  any_element,
};

Dependence dependence(const Group& earlier, const Record& later) {
  Dependence found = Dependence::none;
  const auto compare = [&](const std::vector<Region>& writes, const std::vector<Region>& others) {
    for (const Region& write : writes) {
      for (const Region& other : others) {
        if (!write.may_overlap(other)) continue;
        found = std::max(found, write.coincides_with(other) ? Dependence::same_element
                                                            : Dependence::any_element);
      }
    }
  };
  for (const Record& record : earlier.records) {
    compare(record.writes, later.reads);
    compare(record.writes, later.writes);
    compare(later.writes, record.reads);
  }
  return found;
}

/// The arrays that the group's kernel would load or store, were `next` to join it. `wanted` has the
/// storage of every read, in the group or not, that it may have to store a result for.
std::size_t count_arrays(const Group& group, const Record& next,
                         std::vector<const Storage*> wanted = {}) {
  const auto satisfy = [&](const Record& record) {
    for (const Region& region : record.reads) {
      const auto read = std::ranges::find(wanted, region.storage.get());
      if (read != wanted.end()) wanted.erase(read);
    }
  };
  std::ranges::for_each(group.records, satisfy);
  satisfy(next);

  std::vector<const Region*> seen;
  const auto is_new = [&](const Region& region) {
    if (std::ranges::any_of(seen, [&](const Region* r) { return r->coincides_with(region); }))
      return false;
    seen.push_back(&region);
    return true;
  };
  std::size_t count = 0;
  const auto add = [&](const Record& record) {
    count += std::ranges::count_if(record.reads, is_new);
    const Region& result = record.writes[0];
    const bool stored =
        Liveness().is_live(result) || std::ranges::count(wanted, result.storage.get()) > 0;
    if (is_new(result) && stored) ++count;
  };
  std::ranges::for_each(group.records, add);
  add(next);
  return count;
}

bool is_pointwise(const Record& record) {
  return std::holds_alternative<PointwiseCall>(record.call);
}

/// A device's limit on buffers, which unlike `kMostArrays` a kernel can never pass.
struct BufferLimit {
  std::size_t most;
  std::vector<const Storage*> reads;  ///< Those of the whole queue.

  bool allows(const Group& group, const Record& next) const {
    return most == 0 || count_arrays(group, next, reads) <= most;
  }
};

/// The latest group that the record can join. It may move ahead of groups that it has nothing to do
/// with.
Group* find_group(std::vector<Group>& groups, const Record& record, const BufferLimit& limit) {
  if (!is_pointwise(record)) return nullptr;
  for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
    const Record& first = group->records.front();
    const Dependence found = dependence(*group, record);
    if (found != Dependence::any_element && is_pointwise(first) && first.thread == record.thread &&
        first.writes[0].shape == record.writes[0].shape &&
        count_arrays(*group, record) <= kMostArrays && limit.allows(*group, record)) {
      return &*group;
    }
    if (found != Dependence::none) break;
  }
  return nullptr;
}

void mark_unstored(std::vector<Group>& groups, Liveness liveness) {
  for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
    for (const Record& record : group->records) {
      for (const Region& region : record.writes) {
        if (!liveness.is_live(region)) group->unstored.push_back(region.storage.get());
      }
    }
    for (const Record& record : group->records) liveness.pass(record);
  }
}

}  // namespace

Plan make_plan(std::vector<Record> records, std::span<const Record> later, int max_buffers) {
  Plan plan;
  records = without_dead_records(std::move(records), Liveness(later), plan.dead);
  BufferLimit limit{static_cast<std::size_t>(max_buffers)};
  if (max_buffers > 0) {
    for (const std::span<const Record> part : {std::span<const Record>(records), later}) {
      for (const Record& record : part) {
        for (const Region& region : record.reads) limit.reads.push_back(region.storage.get());
      }
    }
  }
  for (Record& record : records) {
    Group* group = find_group(plan.groups, record, limit);
    (group ? *group : plan.groups.emplace_back()).records.push_back(std::move(record));
  }
  mark_unstored(plan.groups, Liveness(later));
  return plan;
}

std::vector<bool> run_apart_from(std::span<const Record> records, const Record& next,
                                 std::uint64_t thread) {
  std::vector<bool> apart(records.size());
  std::vector<const Region*> inputs;  // Of the kernel of `next`.
  const auto join = [&](const Record& record) {
    for (const Region& region : record.reads) inputs.push_back(&region);
  };
  join(next);
  for (std::size_t i = records.size(); i-- > 0;) {
    const Record& record = records[i];
    const Region& result = record.writes[0];
    bool is_input = false;
    bool fuses = is_pointwise(next) && is_pointwise(record) && record.thread == thread;
    for (const Region* input : inputs) {
      if (!result.may_overlap(*input)) continue;
      is_input = true;
      fuses = fuses && result.coincides_with(*input);
    }
    apart[i] = is_input ? !fuses : !is_pointwise(record) && record.thread == thread;
    if (is_input && fuses) join(record);
  }
  return apart;
}

}  // namespace heddle::tensors
