#include "runtime/memory/guard.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/fail.h"
#include "runtime/callbacks.h"
#include "runtime/device_state.h"

namespace heddle::runtime {
namespace {

using Seconds = std::chrono::duration<double>;

// Nothing announces that another process has freed memory, so a waiting thread looks this often.
constexpr Seconds kPollInterval{0.01};
// Threads that keep freeing cannot hold a request in its retries for longer than this.
constexpr int kMostRounds = 16;

template <class List>
auto find_name(List& list, std::string_view name) {
  return std::ranges::find_if(list, [&](const auto& entry) { return entry->name == name; });
}

/// Null if there is none of that name.
template <class List>
typename List::value_type extract(List& list, std::string_view name) {
  const auto found = find_name(list, name);
  if (found == list.end()) return nullptr;
  auto entry = std::move(*found);
  list.erase(found);
  return entry;
}

}  // namespace

template <class Entry>
Guard::List<Entry> Guard::copy(const List<Entry>& list) {
  const std::lock_guard lock(mutex_);
  return list;
}

template <class Entry>
bool Guard::holds(const List<Entry>& list, const std::shared_ptr<const Entry>& entry) {
  const std::lock_guard lock(mutex_);
  return std::ranges::find(list, entry) != list.end();
}

void Guard::recover(const char* operation, std::int64_t bytes, const Attempt& attempt) {
  if (retry(attempt)) return;
  std::shared_ptr<const OutOfMemoryPolicy> policy;
  if (!NoPolicy::applies()) {
    const std::lock_guard lock(mutex_);
    policy = policy_;
  }
  device_.memory.count_shortage();
  try {
    // Nothing can make room for more than the device has.
    if (policy && bytes <= device_.memory_info().total_bytes) {
      if (policy->runs_hooks_ && run_hooks(bytes, attempt)) return;
      if (wait(Seconds(policy->timeout_seconds_), attempt)) return;
    }
    throw error(operation, bytes);
  } catch (const OutOfMemoryError& failure) {
    device_.memory.count_failure();
    const Callback callback;
    if (policy && policy->save_) policy->save_(failure);
    throw;
  } catch (...) {
    device_.memory.count_failure();
    throw;
  }
}

OutOfMemoryError Guard::error(const char* operation, std::int64_t bytes) const {
  const MemoryStats stats = device_.memory.stats();
  const MemoryInfo info = device_.memory_info();
  const std::int64_t budget = stats.budget_bytes;
  const bool budget_binds = budget < info.total_bytes && bytes > budget - stats.reserved_bytes;
  return OutOfMemoryError(
      fmt::format("{}: {} is out of memory for {} more bytes: {}; free some buffers, or {}",
                  operation, device_.name, bytes, describe_use(stats, info.free_bytes),
                  budget_binds ? "raise the budget" : "use smaller sizes or a narrower dtype"),
      {bytes, stats.used_bytes, budget, info.free_bytes});
}

std::int64_t Guard::room() const {
  const MemoryStats stats = device_.memory.stats();
  return std::min(stats.budget_bytes - stats.reserved_bytes, device_.memory_info().free_bytes);
}

bool Guard::retry(const Attempt& attempt) {
  // What another thread frees meanwhile lands in its own cache, so that needs one more round.
  for (int round = 0; round < kMostRounds; ++round) {
    const std::int64_t seen = device_.memory.releases();
    device_.empty_cache();
    // Memory that another thread is just dropping is in neither the retired list nor a pool.
    const bool dropping = device_.is_dropping();
    if (attempt()) return true;
    if (dropping) {
      device_.memory.await_release(seen, kPollInterval);
    } else if (device_.memory.releases() == seen) {
      break;
    }
  }
  return false;
}

bool Guard::run_hooks(std::int64_t bytes, const Attempt& attempt) {
  List<MemoryHook> unused = copy(hooks_);
  while (!unused.empty()) {
    const std::int64_t room = this->room();
    // Where the totals say that it fits, the free memory is in pieces that are no help.
    const std::int64_t shortfall = bytes > room ? bytes - room : bytes;
    const auto can_run = [&](const MemoryHook& hook) {
      return hook.overhead_bytes <= std::max<std::int64_t>(room, 0);
    };
    const auto next = std::ranges::min_element(unused, {}, [&](const auto& hook) {
      const bool covers = hook->estimate_bytes >= shortfall;
      return std::tuple(!can_run(*hook), hook->priority, !covers,
                        covers ? hook->estimate_bytes : -hook->estimate_bytes);
    });
    if (!can_run(**next)) break;
    const auto hook = std::move(*next);
    unused.erase(next);
    if (!holds(hooks_, hook)) continue;
    try {
      const Callback callback;
      hook->release(shortfall);
    } catch (const OutOfMemoryError&) {  // NOLINT(bugprone-empty-catch): a later hook may manage.
    }
    if (retry(attempt)) return true;
  }
  return false;
}

bool Guard::wait(Seconds timeout, const Attempt& attempt) {
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    const Seconds left = timeout - (std::chrono::steady_clock::now() - start);
    if (left <= Seconds::zero()) return false;
    const std::int64_t seen = device_.memory.releases();
    if (retry(attempt)) return true;
    device_.memory.await_release(seen, std::min(left, kPollInterval));
    check_interrupt();
  }
}

void Guard::set_policy(OutOfMemoryPolicy policy) {
  auto shared = std::make_shared<const OutOfMemoryPolicy>(std::move(policy));
  const std::lock_guard lock(mutex_);
  policy_.swap(shared);
}

void Guard::add_hook(MemoryHook hook) {
  const auto entry = std::make_shared<const MemoryHook>(std::move(hook));
  const std::lock_guard lock(mutex_);
  HEDDLE_REQUIRE(find_name(hooks_, entry->name) == hooks_.end(),
                 "add_hook: {} has a hook named {:?}; remove that first", device_.name,
                 entry->name);
  hooks_.push_back(entry);
}

bool Guard::remove_hook(std::string_view name) {
  std::shared_ptr<const MemoryHook> removed;
  const std::lock_guard lock(mutex_);
  removed = extract(hooks_, name);
  return removed != nullptr;
}

std::vector<std::string> Guard::hook_names() {
  std::vector<std::string> names;
  for (const auto& hook : copy(hooks_)) names.push_back(hook->name);
  return names;
}

void Guard::add_listener(std::string name, MemoryGuard::Listener listener) {
  const auto entry =
      std::make_shared<const Listener>(Listener{std::move(name), std::move(listener)});
  const std::lock_guard lock(mutex_);
  HEDDLE_REQUIRE(find_name(listeners_, entry->name) == listeners_.end(),
                 "add_listener: {} has a listener named {:?}; remove that first", device_.name,
                 entry->name);
  listeners_.push_back(entry);
  device_.memory.keep_changes(true);
}

bool Guard::remove_listener(std::string_view name) {
  std::shared_ptr<const Listener> removed;
  const std::lock_guard lock(mutex_);
  removed = extract(listeners_, name);
  device_.memory.keep_changes(!listeners_.empty());
  return removed != nullptr;
}

void Guard::tell_listeners() noexcept {
  Ledger& ledger = device_.memory;
  if (!ledger.has_changes() || QuietListeners::put_off(*this)) return;
  // A thread that finds another telling leaves its changes to that one, which looks again last.
  while (ledger.has_changes() && !telling_.exchange(true)) {
    const Callback callback;
    ledger.set_teller(std::this_thread::get_id());
    while (const auto change = ledger.take_change()) {
      for (const auto& listener : copy(listeners_)) {
        try {
          if (holds(listeners_, listener)) listener->call(change->before, change->now);
        } catch (...) {
          device_.keep_fault(std::current_exception());
        }
      }
    }
    ledger.set_teller({});
    telling_ = false;
  }
}

}  // namespace heddle::runtime
