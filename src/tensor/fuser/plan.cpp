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

Dependence dependence(std::span<const Record* const> earlier, const Record& later) {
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
  for (const Record* record : earlier) {
    compare(record->writes, later.reads);
    compare(record->writes, later.writes);
    compare(later.writes, record->reads);
  }
  return found;
}

bool uses_result_of(const Record& later, const Record& earlier) {
  const auto is_result = [&](const Region& region) {
    return std::ranges::any_of(earlier.writes,
                               [&](const Region& r) { return r.storage == region.storage; });
  };
  return std::ranges::any_of(later.reads, is_result) ||
         std::ranges::any_of(later.writes, is_result);
}

/// Counts the arrays that a kernel loads or stores.
class Arrays {
 public:
  /// `wanted` is storage that the kernel has to store a result for, though nobody holds it.
  void add(const Record& record, std::span<const Storage* const> wanted = {}) {
    for (const Region& region : record.reads) count_ += is_new(region) ? 1 : 0;
    const Region& result = record.writes[0];
    const bool stored =
        Liveness().is_live(result) || std::ranges::count(wanted, result.storage.get()) > 0;
    if (is_new(result) && stored) ++count_;
  }

  bool add_within(std::size_t most, const Record& record) {
    const std::size_t seen = seen_.size();
    const std::size_t count = count_;
    add(record);
    if (count_ <= most) return true;
    seen_.resize(seen);
    count_ = count;
    return false;
  }

  std::size_t count() const { return count_; }

 private:
  bool is_new(const Region& region) {
    if (std::ranges::any_of(seen_, [&](const Region* r) { return r->coincides_with(region); }))
      return false;
    seen_.push_back(&region);
    return true;
  }

  std::vector<const Region*> seen_;
  std::size_t count_ = 0;
};

/// A group whose records still lie in the queue.
struct Draft {
  std::vector<const Record*> records;
  Arrays arrays;
};

/// A device's limit on buffers, which unlike `kMostArrays` a kernel can never pass.
class BufferLimit {
 public:
  BufferLimit(int most, std::span<const Record> records, std::span<const Record> later)
      : most_(most) {
    if (most == 0) return;
    for (const std::span<const Record> part : {records, later}) {
      for (const Record& record : part) {
        for (const Region& region : record.reads) reads_.push_back(region.storage.get());
      }
    }
  }

  bool allows(const Draft& draft, const Record& next) const {
    if (most_ == 0) return true;
    std::vector<const Record*> records = draft.records;
    records.push_back(&next);
    std::vector<const Storage*> wanted = reads_;  // Less those of the kernel itself.
    for (const Record* record : records) {
      for (const Region& region : record->reads) {
        const auto read = std::ranges::find(wanted, region.storage.get());
        if (read != wanted.end()) wanted.erase(read);
      }
    }
    Arrays arrays;
    for (const Record* record : records) arrays.add(*record, wanted);
    return arrays.count() <= most_;
  }

 private:
  std::size_t most_;
  std::vector<const Storage*> reads_;  // Those of the whole queue.
};

/// Adds the record to the latest draft that it can join, or to a new one, and gives that one's
/// index. It may move ahead of drafts that it has nothing to do with.
std::size_t place(std::vector<Draft>& drafts, const Record& record, const BufferLimit& limit) {
  for (std::size_t i = drafts.size(); record.is_pointwise() && i-- > 0;) {
    Draft& draft = drafts[i];
    const Dependence found = dependence(draft.records, record);
    if (found != Dependence::any_element && are_alike(*draft.records.front(), record) &&
        limit.allows(draft, record) && draft.arrays.add_within(kMostArrays, record)) {
      draft.records.push_back(&record);
      return i;
    }
    if (found != Dependence::none) break;
  }
  drafts.push_back({{&record}});
  if (record.is_pointwise()) drafts.back().arrays.add(record);
  return drafts.size() - 1;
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

bool are_alike(const Record& a, const Record& b) {
  return a.is_pointwise() && b.is_pointwise() && a.thread == b.thread &&
         a.writes[0].shape == b.writes[0].shape;
}

Plan make_plan(std::vector<Record> records, std::span<const Record> later, int max_buffers) {
  Plan plan;
  records = without_dead_records(std::move(records), Liveness(later), plan.dead);
  const BufferLimit limit(max_buffers, records, later);
  std::vector<Draft> drafts;
  for (const Record& record : records) place(drafts, record, limit);
  for (const Draft& draft : drafts) {
    Group& group = plan.groups.emplace_back();
    group.records.reserve(draft.records.size());
    for (const Record* record : draft.records)
      group.records.push_back(std::move(records[record - records.data()]));
  }
  mark_unstored(plan.groups, Liveness(later));
  return plan;
}

std::vector<bool> run_apart_from(std::span<const Record> records, const Record& update,
                                 int max_buffers) {
  const BufferLimit limit(max_buffers, records, {&update, 1});
  std::vector<Draft> drafts;
  for (const Record& record : records) place(drafts, record, limit);
  const std::size_t kernel = place(drafts, update, limit);

  const std::vector<const Record*>& members = drafts[kernel].records;
  const bool has_temporaries = !std::ranges::all_of(members, &Record::is_update);
  const auto is_apart = [&](const Record& record, std::size_t draft) {
    if (record.thread == update.thread && !record.is_pointwise()) return true;
    if (draft > kernel) return false;
    // Once temporaries are dropped, an earlier kernel could take in part of the update's.
    if (has_temporaries && are_alike(record, update)) return true;
    const auto needs_it = [&](const Record* member) { return uses_result_of(*member, record); };
    return !record.is_update && std::ranges::any_of(members, needs_it);
  };
  std::vector<bool> apart(records.size());
  for (std::size_t i = 0; i < drafts.size(); ++i) {
    const auto& all = drafts[i].records;
    if (i == kernel || std::ranges::none_of(all, [&](const Record* r) { return is_apart(*r, i); }))
      continue;
    for (const Record* record : all) apart[record - records.data()] = true;
  }
  return apart;
}

}  // namespace heddle::tensors
