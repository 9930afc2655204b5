#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "llm/kv_cache.h"

namespace heddle::llm {

/// The pages that one sequence holds, in order.
struct HeldPages {
  std::vector<std::int32_t> pages;
  /// How many of the first have been offered for sharing, and which prefix those spell.
  std::int64_t published = 0;
  /// Sequences share pages only if this starts the same for both: at 0, or below.
  std::int64_t prefix = 0;
};

/// Who holds which page of the cache, and which prefix each full page ends. A page that no one
/// holds keeps its prefix until its room is wanted, and the longest unused goes first.
class PagePool {
 public:
  std::int64_t size() const { return std::ssize(pages_); }
  /// Pages that no one holds; and of those, the ones that keep no prefix.
  std::int64_t available() const { return blank() + std::ssize(kept_); }
  std::int64_t blank() const { return std::ssize(blank_); }
  void grow(std::int64_t size);

  /// Gives `held`, which has no pages, the pages of the longest known prefix of `ids`.
  void share(HeldPages& held, std::span<const std::int32_t> ids);
  /// Adds pages until it has `count`. Enough are available.
  void extend(HeldPages& held, std::int64_t count);
  /// Offers the pages that `ids` fill. Their keys are written, or are on their way.
  void publish(HeldPages& held, std::span<const std::int32_t> ids);
  void release(HeldPages& held);
  /// For when what was published may not have been written. No page is held.
  void forget_prefixes();

 private:
  /// The prefix before a page, and its tokens. These are compared whole: no hash stands for them.
  using Key = std::pair<std::int64_t, std::array<std::int32_t, kPageSize>>;
  struct Known {
    std::int32_t page;
    /// Names the prefix that the page ends. No number is used twice.
    std::int64_t prefix;
  };
  struct Page {
    int holders = 0;
    std::optional<std::map<Key, Known>::iterator> entry;
    std::list<std::int32_t>::iterator place_in_kept;
  };

  static Key next_key(const HeldPages& held, std::span<const std::int32_t> ids);
  void evict();

  std::vector<Page> pages_;
  std::vector<std::int32_t> blank_;
  std::list<std::int32_t> kept_;
  std::map<Key, Known> known_;
  std::int64_t last_prefix_ = 0;
};

}  // namespace heddle::llm
