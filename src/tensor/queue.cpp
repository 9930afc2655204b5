#include "tensor/queue.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "base/fail.h"
#include "base/settings.h"
#include "runtime/program.h"

namespace heddle::tensors {
namespace {

// Long enough for a layer's backward pass, and short enough that the device starts early and a
// kernel compiles quickly. It has many divisors, so a periodic chain is cut into equal kernels.
constexpr std::ptrdiff_t kMostOfAThread = 120;
// Each update plans the records before it, to find what it needs.
constexpr std::ptrdiff_t kMostUpdates = 30;
// Threads may end and leave records behind.
constexpr std::ptrdiff_t kMostOfAll = 4 * kMostOfAThread;
constexpr std::chrono::milliseconds kInterruptInterval{20};

thread_local const Queue::InOrder* innermost = nullptr;
thread_local int running_tasks = 0;
thread_local std::atomic<bool> waiting = false;

/// Whether the running code has interrupted other code of this thread, whose records must wait.
bool is_nested() { return innermost != nullptr || runtime::callback_depth() > 0; }

bool touches_exposed_storage(const Record& record) {
  const auto exposed = [](const Region& r) { return r.storage && r.storage->exposed; };
  return std::ranges::any_of(record.writes, exposed) || std::ranges::any_of(record.reads, exposed);
}

/// A launch would refuse it too, but too late to spare a tensor that the record updates.
void require_bindable(const Record& record, const Device& device) {
  const std::int64_t most = device.target().max_buffer_bytes;
  if (most == 0 || !(record.is_pointwise() || std::holds_alternative<ReductionCall>(record.call)))
    return;
  for (const std::vector<Region>* regions : {&record.writes, &record.reads}) {
    for (const Region& region : *regions) {
      // One that has no memory yet may never be stored.
      if (!region.storage || !region.storage->has_memory()) continue;
      const std::int64_t bytes = region.extent() * size_of(region.dtype());
      if (bytes <= most) continue;
      fail<UnsupportedError>(
          "{}: a tensor spans {} bytes, past the limit of {} on {}; work on it in slices",
          record.name, bytes, most, device.name());
    }
  }
}

/// Adds the records that must come before a chosen one or the footprint.
void choose_predecessors(std::span<const Record> records, Footprint footprint,
                         std::vector<bool>& chosen) {
  for (std::size_t i = records.size(); i-- > 0;) {
    chosen[i] = chosen[i] || footprint.conflicts_with({&records[i], 1});
    if (chosen[i]) footprint.add({&records[i], 1});
  }
}

/// Adds the updates that may count on sharing a chosen record's kernel. False if there are none.
bool choose_updates(std::span<const Record> records, std::vector<bool>& chosen) {
  bool added = false;
  std::vector<const Record*> results;
  for (std::size_t i = 0; i < records.size(); ++i) {
    const Record& record = records[i];
    const auto is_alike = [&](const Record* result) { return are_alike(*result, record); };
    if (chosen[i] && !record.is_update) results.push_back(&record);
    if (!chosen[i] && record.is_update && std::ranges::any_of(results, is_alike))
      chosen[i] = added = true;
  }
  return added;
}

}  // namespace

Queue::InOrder::InOrder(const Queue& queue)
    : queue_(queue), outer_(std::exchange(innermost, this)) {}

Queue::InOrder::~InOrder() { innermost = outer_; }

bool Queue::InOrder::exists_for(const Queue& queue) {
  for (const InOrder* scope = innermost; scope != nullptr; scope = scope->outer_) {
    if (&scope->queue_ == &queue) return true;
  }
  return false;
}

Queue& Queue::of(const Device& device) {
  static std::mutex mutex;
  static auto& queues = *new std::vector<Queue*>;
  const std::scoped_lock lock(mutex);
  for (Queue* queue : queues) {
    if (queue->device() == device) return *queue;
  }
  Queue* queue = queues.emplace_back(new Queue(device.stream()));
  runtime::set_flush_hook(queue->stream_, [queue] { queue->flush(); });
  return *queue;
}

Queue::Lane& Queue::lane() { return runtime::is_capturing(stream_) ? captured_ : eager_; }

void Queue::require_stream(const char* operation) const {
  runtime::require_usable(stream_, operation);
}

void Queue::require_stream_for_call(const char* operation) const {
  require_stream(operation);
  HEDDLE_REQUIRE(!runtime::is_capturing_another(stream_),
                 "{}: tensors run on their device's own stream, so a capture of another would "
                 "miss this call; capture device.stream()",
                 operation);
}

void Queue::submit(Record record) {
  // Exposed memory may have other names, so the fuser cannot tell what such a record depends on.
  if (is_nested() || touches_exposed_storage(record) || !flag_setting("HEDDLE_FUSION", true))
    return run(std::move(record));
  require_stream_for_call(record.name);
  require_bindable(record, device());
  record.thread = runtime::thread_number();

  // Nothing may throw once the record is queued, or a caller that tried again would write twice.
  Lock lock(mutex_);
  shorten(lock);
  record.is_update = record.writes[0].storage->has_memory();
  while (record.is_update && secure_inputs(lock, record)) continue;
  if (has_values(stream_, record)) return lane().records.push_back(std::move(record));
  lock.unlock();
  run(std::move(record));  // A queued call may still overwrite what was lost.
}

void Queue::shorten(Lock& lock) {
  const std::vector<Record>& records = lane().records;
  if (std::ssize(records) < kMostUpdates) return;
  if (std::ssize(records) >= kMostOfAll) return settle(lock, {.more = Need::More::all});
  const std::uint64_t thread = runtime::thread_number();
  std::ptrdiff_t own = 0;
  std::ptrdiff_t updates = 0;
  for (const Record& record : records) {
    own += record.thread == thread ? 1 : 0;
    updates += record.thread == thread && record.is_update ? 1 : 0;
  }
  if (updates >= kMostUpdates) return settle(lock, {.more = Need::More::own});
  if (own < kMostOfAThread) return;
  plan_records(lock, run_to_make_room(records, thread, device().target().max_buffers), {});
  run_tasks(lock, {.more = Need::More::own});
}

/// An update that has been accepted must happen, or its tensor is lost. So what could still fail
/// apart from it runs first, and running out of memory in a training step spares the weights.
/// False if there was nothing to run.
bool Queue::secure_inputs(Lock& lock, const Record& update) {
  const auto& [records, tasks] = lane();
  if (tasks.empty() && std::ranges::all_of(records, &Record::is_update)) return false;

  std::vector<bool> chosen = run_apart_from(records, update, device().target().max_buffers);
  for (std::size_t i = 0; i < records.size(); ++i) {
    if (records[i].thread == update.thread && !has_values(stream_, records[i])) chosen[i] = true;
  }
  const bool awaits_task = has_task_for_inputs(update);
  if (!awaits_task && std::ranges::count(chosen, true) == 0) return false;
  plan_records(lock, std::move(chosen), {});
  run_tasks(lock,
            {.operation = update.name, .more = awaits_task ? Need::More::all : Need::More::own});
  return true;
}

/// Whether a task that may yet fail writes what the update or its thread's records read.
bool Queue::has_task_for_inputs(const Record& update) {
  const auto& [records, tasks] = lane();
  if (tasks.empty()) return false;
  Footprint inputs;
  inputs.add_reads(update);
  for (const Record& record : records) {
    if (record.thread == update.thread) inputs.add_reads(record);
  }
  return std::ranges::any_of(tasks, [&](const Task& task) {
    return std::ranges::any_of(task.group.records, [&](const Record& record) {
      return !record.is_update && inputs.reads_result_of({&record, 1});
    });
  });
}

void Queue::run(Record record) {
  require_stream_for_call(record.name);
  settle(
      {record.name, Footprint({&record, 1}), is_nested() ? Need::More::nothing : Need::More::own});
  const InOrder in_order(*this);
  run_at_once(stream_, std::move(record));
}

void Queue::flush() {
  if (InOrder::exists_for(*this) || runtime::is_captured_by_another_thread(stream_)) return;
  settle({.operation = "wait", .more = Need::More::all});
}

View Queue::memory(const Region& region) {
  require_stream("read");
  // The caller may write too. A hook must be able to read what the interrupted call reads.
  Need need{.operation = "read", .more = is_nested() ? Need::More::nothing : Need::More::own};
  need.footprint.add(region, /*writes=*/!is_nested());
  settle(need);
  require_values(stream_, "read", region);
  return memory_of(stream_, region);
}

void Queue::inspect(const std::function<void(std::span<const Record>)>& look) {
  const std::scoped_lock lock(mutex_);
  look(lane().records);
}

void Queue::settle(const Need& need) {
  Lock lock(mutex_);
  settle(lock, need);
}

void Queue::settle(Lock& lock, const Need& need) {
  const std::vector<Record>& records = lane().records;
  if (!records.empty()) {
    std::vector<bool> chosen(records.size(), need.more == Need::More::all);
    for (std::size_t i = 0; need.more == Need::More::own && i < records.size(); ++i)
      chosen[i] = records[i].thread == runtime::thread_number();
    plan_records(lock, std::move(chosen), need.footprint);
  }
  run_tasks(lock, need);
}

/// Makes tasks of the chosen records, and of all that must come before them or the footprint.
void Queue::plan_records(Lock& lock, std::vector<bool> chosen, const Footprint& footprint) {
  Lane& lane = this->lane();
  std::vector<Record> records = std::exchange(lane.records, {});
  lane.records.reserve(records.size());
  if (std::ranges::count(chosen, false) > 0) {
    do {
      choose_predecessors(records, footprint, chosen);
    } while (choose_updates(records, chosen));
    std::vector<Record> all = std::exchange(records, {});
    for (std::size_t i = 0; i < all.size(); ++i)
      (chosen[i] ? records : lane.records).push_back(std::move(all[i]));
  }
  Plan plan = make_plan(std::move(records), lane.records, device().target().max_buffers);
  for (Group& group : plan.groups)
    lane.tasks.push_back({std::move(group), next_serial_++, runtime::thread_number()});
  if (plan.dead.empty()) return;
  lock.unlock();  // Freeing memory can run users' code.
  plan.dead.clear();
  lock.lock();
}

void Queue::run_tasks(Lock& lock, const Need& need) {
  const std::uint64_t end = next_serial_;
  std::exception_ptr first_error;
  std::optional<runtime::NoPolicy> no_policy;  // The policy has one try, and not one for each task.
  for (auto task = next_task(lock, need, end); task != lane().tasks.end();
       task = next_task(lock, need, end)) {
    Outcome outcome = run_task(lock, task);
    if (!first_error) first_error.swap(outcome.error);
    if (outcome.lacked_memory && !no_policy) no_policy.emplace();
  }
  if (!first_error) return;
  lock.unlock();
  std::rethrow_exception(first_error);
}

/// A needed task that can run, once there is one; the end when none is needed.
Queue::Tasks::iterator Queue::next_task(Lock& lock, const Need& need, std::uint64_t end) {
  Tasks& tasks = lane().tasks;
  const auto is_wanted = [&](const Task& task) {
    return need.more == Need::More::all ||
           (need.more == Need::More::own && task.planner == runtime::thread_number());
  };
  while (!tasks.empty() && tasks.front().serial < end) {
    if (tasks.front().runner == nullptr && is_wanted(tasks.front())) return tasks.begin();

    std::vector<Tasks::iterator> needed;  // The latest first.
    Footprint later = need.footprint;
    for (auto task = tasks.end(); task != tasks.begin();) {
      --task;
      if (task->serial >= end || !(is_wanted(*task) || later.conflicts_with(task->group.records)))
        continue;
      later.add(task->group.records);
      needed.push_back(task);
    }
    if (needed.empty()) break;

    Footprint earlier;
    for (const auto task : needed | std::views::reverse) {
      if (task->runner == nullptr && !earlier.conflicts_with(task->group.records)) return task;
      earlier.add(task->group.records);
    }

    struct Waiting {
      Waiting() { waiting = true; }
      ~Waiting() { waiting = false; }
    } const mark;
    for (const auto task : needed) {
      // Its runner is this thread, or one that may be waiting for this thread.
      if (running_tasks == 0 || task->runner == nullptr || !*task->runner) continue;
      const bool reads = std::ranges::any_of(needed, [&](const auto other) {
        return need.footprint.reads_result_of(other->group.records);
      });
      fail("{}: a memory hook cannot {} this tensor, which waits for an earlier call to {}",
           need.operation, reads ? "read" : "change", task->group.records.front().name);
    }
    task_ended_.wait_for(lock, kInterruptInterval);
    lock.unlock();
    runtime::check_interrupt();
    lock.lock();
  }
  return tasks.end();
}

Outcome Queue::run_task(Lock& lock, Tasks::iterator task) {
  Tasks& tasks = lane().tasks;
  // A callback's allocations fail at once, where the interrupted thread's may yet succeed.
  const bool may_put_off = runtime::callback_depth() > 0;
  task->runner = &waiting;
  lock.unlock();
  Outcome outcome;
  {
    const InOrder in_order(*this);
    ++running_tasks;
    outcome = run_accepted(stream_, task->group, may_put_off);
    --running_tasks;
    Tasks ended;  // Freed before the next task, which can then have the memory of its temporaries.
    const std::scoped_lock again(mutex_);
    task->runner = nullptr;
    if (!outcome.put_off) ended.splice(ended.end(), tasks, task);
    task_ended_.notify_all();
  }
  if (outcome.put_off) std::rethrow_exception(outcome.error);
  lock.lock();
  return outcome;
}

}  // namespace heddle::tensors
