#include "llm/engine/pages.h"

#include <algorithm>
#include <ranges>

namespace heddle::llm {

void PagePool::grow(std::int64_t size) {
  for (std::int64_t page = size; page-- > this->size();)
    blank_.push_back(static_cast<std::int32_t>(page));
  pages_.resize(size);
}

PagePool::Key PagePool::next_key(const HeldPages& held, std::span<const std::int32_t> ids) {
  Key key{held.prefix, {}};
  std::ranges::copy(ids.subspan(held.published * kPageSize, kPageSize), key.second.begin());
  return key;
}

void PagePool::share(HeldPages& held, std::span<const std::int32_t> ids) {
  for (; held.published < std::ssize(ids) / kPageSize; ++held.published) {
    const auto found = known_.find(next_key(held, ids));
    if (found == known_.end()) return;
    Page& page = pages_[found->second.page];
    if (page.holders++ == 0) kept_.erase(page.place_in_kept);
    held.pages.push_back(found->second.page);
    held.prefix = found->second.prefix;
  }
}

void PagePool::evict() {
  Page& page = pages_[kept_.front()];
  known_.erase(std::exchange(page.entry, std::nullopt).value());
  blank_.push_back(kept_.front());
  kept_.pop_front();
}

void PagePool::extend(HeldPages& held, std::int64_t count) {
  while (std::ssize(held.pages) < count) {
    if (blank_.empty()) evict();
    held.pages.push_back(blank_.back());
    pages_[blank_.back()].holders = 1;
    blank_.pop_back();
  }
}

void PagePool::publish(HeldPages& held, std::span<const std::int32_t> ids) {
  for (; held.published < std::ssize(ids) / kPageSize; ++held.published) {
    const std::int32_t page = held.pages[held.published];
    // Where another page has this prefix already, this one stays the sequence's own.
    const auto [entry, is_new] =
        known_.try_emplace(next_key(held, ids), Known{page, ++last_prefix_});
    if (is_new) pages_[page].entry = entry;
    held.prefix = entry->second.prefix;
  }
}

void PagePool::release(HeldPages& held) {
  // The last first, since a page is of no use once the one before it has gone.
  for (const std::int32_t index : held.pages | std::views::reverse) {
    Page& page = pages_[index];
    if (--page.holders > 0) continue;
    if (page.entry) {
      page.place_in_kept = kept_.insert(kept_.end(), index);
    } else {
      blank_.push_back(index);
    }
  }
  held = {};
}

void PagePool::forget_prefixes() {
  while (!kept_.empty()) evict();
}

}  // namespace heddle::llm
