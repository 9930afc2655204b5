#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include <heddle/runtime/memory_guard.h>

namespace heddle::runtime {

/// The books of one kind of memory, and its budget. Each step is atomic, and runs no other code.
class Ledger {
 public:
  struct Change {
    MemoryPressure before;
    MemoryPressure now;
    bool by_listener = false;
  };

  explicit Ledger(std::int64_t budget) : budget_(budget) {}

  std::int64_t budget() const { return budget_; }
  void set_budget(std::int64_t bytes);

  /// Sets room aside for a segment while the driver is asked; false if it would pass the budget.
  bool promise(std::int64_t bytes);
  void cancel(std::int64_t bytes);
  /// Keeps a promise. `used` of the bytes are not free.
  void add_segment(std::int64_t bytes, std::int64_t used);
  void remove_segment(std::int64_t bytes, std::int64_t used);

  /// Takes cached bytes into use; false if that would pass the budget.
  bool use(std::int64_t bytes);
  void cache(std::int64_t bytes);

  // What used bytes are for. Each is entered after the bytes and struck before them.
  void add_buffer(std::int64_t bytes, bool cache_hit);
  void remove_buffer(std::int64_t bytes);
  void change_reservation(std::int64_t bytes);

  void count_shortage();
  void count_failure();
  void reset_peak();
  MemoryStats stats() const;

  /// How often memory has been given up or the budget set.
  std::int64_t releases() const;
  /// Waits until `releases()` has passed `seen`, or for `timeout`.
  void await_release(std::int64_t seen, std::chrono::duration<double> timeout) const;

  MemoryPressure pressure() const;
  /// Whether changes of pressure are kept for `take_change`.
  void keep_changes(bool keep);
  /// The thread that is calling listeners. Its changes count by their net effect, or a listener
  /// that needs a temporary would be called for ever.
  void set_teller(std::thread::id thread);
  bool has_changes() const { return has_changes_; }
  std::optional<Change> take_change();

 private:
  void update_pressure();
  void note_release();

  mutable std::mutex mutex_;
  mutable std::condition_variable released_;
  std::atomic<std::int64_t> budget_;
  MemoryStats stats_;  // Those that `stats()` does not derive.
  std::int64_t promised_ = 0;
  std::int64_t releases_ = 0;
  MemoryPressure pressure_ = MemoryPressure::none;
  bool keeps_changes_ = false;
  std::thread::id teller_;
  std::deque<Change> changes_;
  std::atomic<bool> has_changes_ = false;
};

/// For a message about a shortage. It leaves out the sizes that are unknown.
std::string describe_use(const MemoryStats& stats, std::int64_t free_bytes);

}  // namespace heddle::runtime
