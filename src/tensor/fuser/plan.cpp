#include "tensor/fuser/plan.h"

#include <algorithm>
#include <ranges>

#include "tensor/fuser/drafts.h"

namespace heddle::tensors {
namespace {

// Past this many elements, a launch costs little beside the work.
constexpr std::int64_t kMostUnrelatedElements = 1 << 18;
// Calls that need nothing from one another gain too little to pay for compiling a long kernel.
constexpr std::size_t kMostUnrelatedRecords = 32;
// How many drafts of its size a draft looks back over for a sibling.
constexpr int kMostSiblingTries = 8;

/// Walks the queue backwards, and knows which storage is read after the place it has reached.
class Liveness {
 public:
  explicit Liveness(std::span<const Record> later = {}) {
    for (const Record& record : later) pass(record);
  }

  bool is_live(const Region& region) const {
    // Most results are read soon after they are made.
    return is_held(*region.storage) ||
           std::find(read_.rbegin(), read_.rend(), region.storage.get()) != read_.rend();
  }
  void pass(const Record& record) {
    for (const Region& region : record.reads) read_.push_back(region.storage.get());
  }

 private:
  std::vector<const Storage*> read_;
};

void move_out_dead_records(std::vector<Record>& records, Liveness liveness,
                           std::vector<Record>& dead) {
  const auto is_live = [&](const Region& region) { return liveness.is_live(region); };
  for (auto record = records.end(); record != records.begin();) {
    if (std::ranges::any_of((--record)->writes, is_live)) {
      liveness.pass(*record);
    } else {
      dead.push_back(std::move(*record));
      record = records.erase(record);
    }
  }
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

bool uses_result_of(const Record& later, const Record& earlier) {
  const auto is_result = [&](const Region& region) {
    return std::ranges::any_of(earlier.writes,
                               [&](const Region& r) { return r.storage == region.storage; });
  };
  return std::ranges::any_of(later.reads, is_result) ||
         std::ranges::any_of(later.writes, is_result);
}

std::vector<const Record*> addresses_of(std::span<const Record> records) {
  std::vector<const Record*> addresses;
  addresses.reserve(records.size() + 1);
  for (const Record& record : records) addresses.push_back(&record);
  return addresses;
}

/// Whether each is pointwise on the result of the one before, which is quicker to see than to plan.
bool is_one_chain(std::span<const Record* const> records) {
  const auto is_break = [](const Record* earlier, const Record* later) {
    const auto is_result = [&](const Region& read) {
      return read.coincides_with(earlier->writes[0]);
    };
    return !earlier->is_pointwise() || !later->is_pointwise() ||
           std::ranges::none_of(later->reads, is_result);
  };
  return std::ranges::adjacent_find(records, is_break) == records.end();
}

bool touches_gemm(const Drafts& drafts, const Drafts::Edge& edge) {
  return drafts[drafts.draft_of(edge.earlier->record)].kind == Draft::Kind::gemm ||
         drafts[drafts.draft_of(edge.later->record)].kind == Draft::Kind::gemm;
}

/// Merges each record with those that it depends on.
void join_chains(Drafts& drafts, bool may_repeat) {
  for (int record = 0; record < drafts.record_count(); ++record) {
    for (const Drafts::Edge& edge : drafts.edges_to(record)) {
      if (!touches_gemm(drafts, edge)) drafts.merge_along(edge, may_repeat);
    }
  }
}

/// This comes after the chains are whole, so that a gemm never takes the first half of a norm.
void join_epilogues(Drafts& drafts) {
  for (int record = drafts.record_count(); record-- > 0;) {
    for (const Drafts::Edge& edge : drafts.edges_to(record)) {
      if (touches_gemm(drafts, edge)) drafts.merge_along(edge, /*may_repeat=*/false);
    }
  }
}

/// Whether they walk one storage in step, so that together they move less memory.
bool share_memory(const Draft& a, const Draft& b) {
  const auto meet = [&](const Draft::Arrays& own, const Draft::Arrays& other) {
    return std::ranges::any_of(own, [&](const Draft::Array& one) {
      const Region& region = *one.region;
      return region.count() == a.count() && !region.repeats_elements() &&
             std::ranges::any_of(other, [&](const Draft::Array& two) {
               return region.storage == two.region->storage &&
                      region.strides == two.region->strides;
             });
    });
  };
  return meet(a.loads, b.loads) || meet(a.results, b.results);
}

bool are_worth_joining(const Draft& a, const Draft& b) {
  const Draft::Kind kind = std::max(a.kind, b.kind);
  if (kind > Draft::Kind::reduction || a.members.size() + b.members.size() > kMostUnrelatedRecords)
    return false;
  return (kind == Draft::Kind::pointwise && a.count() <= kMostUnrelatedElements) ||
         share_memory(a, b);
}

void join_siblings(Drafts& drafts) {
  std::vector<int> earlier;  // A record of each draft.
  for (const int next : drafts.in_order()) {
    const int record = drafts[next].members[0];
    int tries = 0;
    bool joined = false;
    for (const int member : earlier | std::views::reverse) {
      const int other = drafts.draft_of(member);
      if (drafts[other].count() != drafts[next].count()) continue;
      joined =
          are_worth_joining(drafts[other], drafts[next]) && drafts.merge_unrelated(other, next);
      if (joined || ++tries == kMostSiblingTries) break;
    }
    if (!joined) earlier.push_back(record);
  }
}

std::vector<Group> make_groups(std::vector<Record> records, std::span<const Record> later,
                               int max_buffers) {
  std::vector<Group> groups;
  if (records.size() == 1) {
    groups.emplace_back().records = std::move(records);
    return groups;
  }
  Drafts drafts(addresses_of(records), later, max_buffers);
  join_chains(drafts, /*may_repeat=*/false);
  // Only now is it known which results are stored, and along which axes a chain is reduced.
  join_chains(drafts, /*may_repeat=*/true);
  join_epilogues(drafts);
  join_siblings(drafts);
  for (const int draft : drafts.in_order()) {
    Group& group = groups.emplace_back();
    group.space.assign(drafts[draft].space.begin(), drafts[draft].space.end());
    group.records.reserve(drafts[draft].members.size());
    for (const int member : drafts[draft].members)
      group.records.emplace_back(std::move(records[member])).span = drafts.span_of(member);
  }
  return groups;
}

}  // namespace

bool are_alike(const Record& a, const Record& b) {
  return a.is_pointwise() && b.is_pointwise() && a.thread == b.thread &&
         a.writes[0].count() == b.writes[0].count();
}

Plan make_plan(std::vector<Record> records, std::span<const Record> later, int max_buffers) {
  Plan plan;
  move_out_dead_records(records, Liveness(later), plan.dead);
  plan.groups = make_groups(std::move(records), later, max_buffers);
  mark_unstored(plan.groups, Liveness(later));
  return plan;
}

std::vector<bool> run_apart_from(std::span<const Record> records, const Record& update,
                                 int max_buffers) {
  std::vector<const Record*> all = addresses_of(records);
  all.push_back(&update);
  Drafts drafts(std::move(all), {}, max_buffers);
  join_chains(drafts, /*may_repeat=*/false);
  const int kernel = drafts.draft_of(drafts.record_count() - 1);
  const auto& members = drafts[kernel].members;
  const bool has_temporaries =
      std::ranges::any_of(members, [&](int member) { return !drafts.record(member).is_update; });

  const auto is_apart = [&](const Record& record) {
    if (record.thread == update.thread && !record.is_pointwise()) return true;
    // Once temporaries are dropped, a neighbouring kernel could take in part of the update's.
    const bool may_take = has_temporaries && are_alike(record, update);
    return std::ranges::any_of(members, [&](int index) {
      const Record& member = drafts.record(index);
      return ((may_take || !record.is_update) && uses_result_of(member, record)) ||
             (may_take && uses_result_of(record, member));
    });
  };
  std::vector<bool> apart(records.size());
  for (int i = 0; i < std::ssize(records); ++i) {
    if (apart[i] || drafts.draft_of(i) == kernel || !is_apart(records[i])) continue;
    for (const int member : drafts[drafts.draft_of(i)].members) apart[member] = true;
  }
  return apart;
}

std::vector<bool> run_to_make_room(std::span<const Record> records, std::uint64_t thread,
                                   int max_buffers) {
  std::vector<int> own;
  std::vector<const Record*> addresses;
  for (int i = 0; i < std::ssize(records); ++i) {
    if (records[i].thread != thread) continue;
    own.push_back(i);
    addresses.push_back(&records[i]);
  }
  std::vector<bool> chosen(records.size());
  if (is_one_chain(addresses)) {
    for (const int record : own) chosen[record] = true;
    return chosen;
  }
  Drafts drafts(std::move(addresses), {}, max_buffers);
  join_chains(drafts, /*may_repeat=*/false);
  const int count = drafts.record_count();
  const auto may_grow = [&](int record, int recent) {
    return drafts[drafts.draft_of(record)].members.back() >= count - recent;
  };
  // Fewer and fewer of the latest records keep their chains, until a third of the queue is free.
  int recent = count / 4;
  const auto is_kept = [&](int record) { return may_grow(record, recent); };
  while (std::ranges::count_if(std::views::iota(0, count), is_kept) > count * 2 / 3) recent /= 2;
  for (int i = 0; i < count; ++i) chosen[own[i]] = !is_kept(i);
  return chosen;
}

}  // namespace heddle::tensors
