#include "tensor/footprint.h"

#include <algorithm>

namespace heddle::tensors {
namespace {

bool may_alias(const Storage& a, const Storage& b) {
  if (&a == &b) return true;
  return (a.exposed || b.exposed) && a.has_memory() && b.has_memory() &&
         a.memory().overlaps(b.memory());
}

bool meet(const std::vector<const Storage*>& storages, const std::vector<Region>& regions) {
  return std::ranges::any_of(regions, [&](const Region& region) {
    const auto aliases = [&](const Storage* other) { return may_alias(*other, *region.storage); };
    return region.storage && std::ranges::any_of(storages, aliases);
  });
}

}  // namespace

void Footprint::add(const Region& region, bool writes) {
  if (region.storage) (writes ? writes_ : reads_).push_back(region.storage.get());
}

void Footprint::add(Records records) {
  for (const Record& record : records) {
    add_reads(record);
    for (const Region& region : record.writes) add(region, /*writes=*/true);
  }
}

void Footprint::add_reads(const Record& record) {
  for (const Region& region : record.reads) add(region, /*writes=*/false);
}

bool Footprint::conflicts_with(Records records) const {
  return reads_result_of(records) || std::ranges::any_of(records, [&](const Record& record) {
           return meet(writes_, record.writes) || meet(writes_, record.reads);
         });
}

bool Footprint::reads_result_of(Records records) const {
  return std::ranges::any_of(records,
                             [&](const Record& record) { return meet(reads_, record.writes); });
}

}  // namespace heddle::tensors
