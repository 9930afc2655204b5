#include "runtime/memory/ledger.h"

#include <fmt/format.h>

#include <algorithm>

namespace heddle::runtime {
namespace {

MemoryPressure level(std::int64_t free, std::int64_t budget) {
  // In whole numbers, so that a level changes at exactly its share, and no budget overflows.
  const auto share = [&](int percent) {
    return budget / 100 * percent + budget % 100 * percent / 100;
  };
  if (free > share(30)) return MemoryPressure::none;
  if (free > share(10)) return MemoryPressure::low;
  if (free > share(5)) return MemoryPressure::medium;
  return free > 0 ? MemoryPressure::high : MemoryPressure::critical;
}

}  // namespace

void Ledger::set_budget(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  budget_ = bytes;
  note_release();
}

bool Ledger::promise(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes > budget_ - stats_.reserved_bytes - promised_) return false;
  promised_ += bytes;
  return true;
}

void Ledger::cancel(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  promised_ -= bytes;
}

void Ledger::add_segment(std::int64_t bytes, std::int64_t used) {
  const std::lock_guard lock(mutex_);
  promised_ -= bytes;
  stats_.reserved_bytes += bytes;
  stats_.used_bytes += used;
  stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, stats_.reserved_bytes);
  update_pressure();
}

void Ledger::remove_segment(std::int64_t bytes, std::int64_t used) {
  const std::lock_guard lock(mutex_);
  stats_.reserved_bytes -= bytes;
  stats_.used_bytes -= used;
  note_release();
}

bool Ledger::use(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes > budget_ - stats_.used_bytes - promised_) return false;
  stats_.used_bytes += bytes;
  update_pressure();
  return true;
}

void Ledger::cache(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  stats_.used_bytes -= bytes;
  note_release();
}

void Ledger::add_buffer(std::int64_t bytes, bool cache_hit) {
  const std::lock_guard lock(mutex_);
  ++(cache_hit ? stats_.cache_hits : stats_.cache_misses);
  stats_.allocated_bytes += bytes;
  stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
}

void Ledger::remove_buffer(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  ++stats_.frees;
  stats_.allocated_bytes -= bytes;
}

void Ledger::change_reservation(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  stats_.reservation_bytes += bytes;
}

void Ledger::count_shortage() {
  const std::lock_guard lock(mutex_);
  ++stats_.shortages;
}

void Ledger::count_failure() {
  const std::lock_guard lock(mutex_);
  ++stats_.failures;
}

void Ledger::reset_peak() {
  const std::lock_guard lock(mutex_);
  stats_.peak_allocated_bytes = stats_.allocated_bytes;
  stats_.peak_reserved_bytes = stats_.reserved_bytes;
}

MemoryStats Ledger::stats() const {
  const std::lock_guard lock(mutex_);
  MemoryStats stats = stats_;
  stats.cached_bytes = stats.reserved_bytes - stats.used_bytes;
  stats.overhead_bytes = stats.used_bytes - stats.allocated_bytes - stats.reservation_bytes;
  stats.allocations = stats.cache_hits + stats.cache_misses;
  stats.budget_bytes = budget_;
  return stats;
}

std::int64_t Ledger::releases() const {
  const std::lock_guard lock(mutex_);
  return releases_;
}

void Ledger::await_release(std::int64_t seen, std::chrono::duration<double> timeout) const {
  std::unique_lock lock(mutex_);
  released_.wait_for(lock, timeout, [&] { return releases_ != seen; });
}

MemoryPressure Ledger::pressure() const {
  const std::lock_guard lock(mutex_);
  return pressure_;
}

void Ledger::keep_changes(bool keep) {
  const std::lock_guard lock(mutex_);
  keeps_changes_ = keep;
}

void Ledger::set_teller(std::thread::id thread) {
  const std::lock_guard lock(mutex_);
  teller_ = thread;
}

std::optional<Ledger::Change> Ledger::take_change() {
  const std::lock_guard lock(mutex_);
  if (changes_.empty()) return std::nullopt;
  const Change change = changes_.front();
  changes_.pop_front();
  has_changes_ = !changes_.empty();
  return change;
}

void Ledger::update_pressure() {
  const MemoryPressure now = level(budget_ - stats_.used_bytes, budget_);
  if (now != pressure_ && keeps_changes_) {
    Change change{pressure_, now, teller_ == std::this_thread::get_id()};
    if (change.by_listener && !changes_.empty() && changes_.back().by_listener) {
      change.before = changes_.back().before;
      changes_.pop_back();
    }
    if (change.before != now) changes_.push_back(change);
    has_changes_ = !changes_.empty();
  }
  pressure_ = now;
}

void Ledger::note_release() {
  update_pressure();
  ++releases_;
  released_.notify_all();
}

std::string describe_use(const MemoryStats& stats, std::int64_t free_bytes) {
  std::string text = fmt::format("{} bytes", stats.used_bytes);
  if (stats.budget_bytes != MemoryInfo::kUnknown)
    text += fmt::format(" of a budget of {}", stats.budget_bytes);
  text += " are used";
  if (stats.cached_bytes > 0)
    text += fmt::format(", and {} more are free only between live buffers", stats.cached_bytes);
  if (free_bytes != MemoryInfo::kUnknown)
    text += fmt::format("; the device has {} free", free_bytes);
  return text;
}

}  // namespace heddle::runtime
