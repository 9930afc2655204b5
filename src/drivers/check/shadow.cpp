#include "drivers/check/shadow.h"

#include <new>

#include "base/host_memory.h"

namespace heddle::drivers::check {
namespace {

/// Linux grants more than it has and then ends the process, so growth stops while some is left.
void require_host_memory(std::int64_t bytes) {
  constexpr std::int64_t kStep = 64 << 20;
  thread_local std::int64_t unchecked = 0;
  unchecked += bytes;
  if (unchecked < kStep) return;
  unchecked = 0;
  if (host_memory().free_bytes < bytes + 4 * kStep) throw std::bad_alloc();
}

}  // namespace

Shadow::Shadow(std::int64_t bytes, int granule, bool has_block_atomics)
    : shift_(std::countr_zero(static_cast<unsigned>(granule))),
      has_block_atomics_(has_block_atomics),
      pages_((index(bytes) >> kPageShift) + 1) {}

std::unique_ptr<Shadow::Page> Shadow::new_page() {
  require_host_memory(sizeof(Page));
  return std::make_unique<Page>();
}

void Shadow::push(std::uint32_t& list, const Stamp& stamp, Lanes lanes) {
  if (free_ == 0) {
    if (records_.size() == records_.capacity())
      require_host_memory(2 * std::ssize(records_) * std::int64_t{sizeof(Record)});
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
