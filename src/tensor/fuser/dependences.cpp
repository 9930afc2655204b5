#include "tensor/fuser/dependences.h"

#include <algorithm>
#include <utility>

namespace heddle::tensors {

Dependences::Dependences(std::span<const Record* const> records, std::span<const Record> later) {
  std::vector<Access> in_order;
  in_order.reserve(3 * (records.size() + later.size()));
  int index = 0;
  const auto add = [&](const Record& record) {
    for (const bool writes : {false, true}) {
      for (const Region& region : writes ? record.writes : record.reads) {
        if (region.storage) in_order.push_back({region.storage.get(), index, writes, &region});
      }
    }
    ++index;
  };
  for (const Record* record : records) add(*record);
  for (const Record& record : later) add(record);

  std::vector<std::pair<std::uintptr_t, std::size_t>> sorted;
  sorted.reserve(in_order.size());
  for (const Access& access : in_order)
    sorted.emplace_back(reinterpret_cast<std::uintptr_t>(access.storage), sorted.size());
  std::ranges::sort(sorted);
  std::vector<std::size_t> places(sorted.size());
  accesses_.reserve(sorted.size());
  for (const auto& [storage, i] : sorted) {
    places[i] = accesses_.size();
    accesses_.push_back(in_order[i]);
  }

  starts_.reserve(records.size() + 1);
  starts_.push_back(0);
  for (std::size_t record = 0, i = 0; record < records.size(); ++record) {
    for (; i < in_order.size() && std::cmp_equal(in_order[i].record, record); ++i)
      add_edges_to(places[i]);
    starts_.push_back(std::ssize(edges_));
  }
}

void Dependences::add_edges_to(std::size_t access) {
  const Access& later = accesses_[access];
  for (std::size_t i = access; i-- > 0;) {
    const Access& earlier = accesses_[i];
    if (earlier.storage != later.storage) return;
    if (earlier.record == later.record || !(earlier.writes || later.writes)) continue;
    const bool coincides = earlier.region->coincides_with(*later.region);
    if (!coincides && !earlier.region->may_overlap(*later.region)) continue;
    edges_.push_back({&earlier, &later});
    // A library call may write only a part of its region, but it is ordered as if it wrote all.
    if (earlier.writes && (coincides || earlier.region->fills_storage())) return;
  }
}

std::span<const Dependences::Access> Dependences::accesses_to(const Storage* storage) const {
  return std::ranges::equal_range(accesses_, storage, {}, &Access::storage);
}

}  // namespace heddle::tensors
