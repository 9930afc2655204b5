#include "drivers/check/shadow.h"

namespace heddle::drivers::check {

Shadow::Shadow(std::int64_t bytes, int granule, bool has_block_atomics)
    : shift_(std::countr_zero(static_cast<unsigned>(granule))),
      has_block_atomics_(has_block_atomics),
      pages_((index(bytes) >> kPageShift) + 1) {}

void Shadow::push(std::uint32_t& list, const Stamp& stamp, Lanes lanes) {
  if (free_ == 0) {
    free_ = static_cast<std::uint32_t>(records_.size());
    records_.emplace_back();
  }
  const std::uint32_t link = std::exchange(free_, records_[free_].next);
  records_[link] = {stamp, lanes, list};
  list = link;
}

void Shadow::clear(std::int64_t index) {
  Cell& cleared = cell(index);
  if (cleared.atomics != 0) releases_.erase(index);
  while (cleared.reads != 0) pop(cleared.reads);
  while (cleared.atomics != 0) pop(cleared.atomics);
}

}  // namespace heddle::drivers::check
