#include "tensor/queue.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/fail.h"
#include "base/settings.h"
#include "runtime/program.h"
#include "tensor/fuser/launch.h"

namespace heddle::tensors {
namespace {

// Long enough for an optimizer's update of a parameter, and short enough that the device starts
// early and few inputs are kept alive.
constexpr std::size_t kMostRecords = 32;

bool touches_exposed_storage(const Record& record) {
  const auto exposed = [](const Region& r) { return r.storage && r.storage->exposed; };
  return std::ranges::any_of(record.writes, exposed) || std::ranges::any_of(record.reads, exposed);
}

void require_content(const char* operation, const Region& region) {
  if (region.storage && !region.storage->failure.empty()) {
    fail<Error>("{}: a tensor has no values, since the call that was to write it failed ({})",
                operation, region.storage->failure);
  }
}

void require_content(const Record& record) {
  for (const Region& region : record.reads) require_content(record.name, region);
}

void note_overwrite(const Region& region) {
  if (region.count() == region.storage->count) region.storage->failure.clear();
}

}  // namespace

class Queue::Turn {
 public:
  Turn(Queue& queue, std::vector<Group> groups)
      : groups(std::move(groups)), outer(std::exchange(queue.turn_, this)), queue_(queue) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { queue_.turn_ = outer; }

  std::vector<Group> groups;  ///< Each is emptied once it has run.
  const Turn* const outer;
  const int depth = runtime::callback_depth();

 private:
  Queue& queue_;
};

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

void Queue::require_stream(const char* operation) const {
  HEDDLE_REQUIRE(!runtime::is_captured_by_another_thread(stream_),
                 "{}: another thread is capturing the stream of {}; wait until it has ended",
                 operation, device().name());
}

void Queue::require_stream_for_call(const char* operation) const {
  require_stream(operation);
  HEDDLE_REQUIRE(!runtime::is_capturing_another(stream_),
                 "{}: tensors run on their device's own stream, so a capture of another would "
                 "miss this call; capture device.stream()",
                 operation);
}

bool Queue::interrupted() const {
  return turn_ != nullptr && runtime::callback_depth() > turn_->depth;
}

void Queue::require_no_conflict(const char* operation, const Region& region, bool writes) const {
  if (!interrupted() || !region.storage) return;
  const auto shares = [&](const Region& other) { return other.storage == region.storage; };
  for (const Turn* turn = turn_; turn != nullptr; turn = turn->outer) {
    for (const Group& group : turn->groups) {
      for (const Record& record : group.records) {
        HEDDLE_REQUIRE(std::ranges::none_of(record.writes, shares) &&
                           !(writes && std::ranges::any_of(record.reads, shares)),
                       "{}: a memory hook cannot {} this tensor, which an earlier call to {} has "
                       "still to {}",
                       operation, writes ? "change" : "read", record.name,
                       writes ? "use" : "write");
      }
    }
  }
}

void Queue::require_no_conflict(const Record& record) const {
  for (const Region& region : record.reads) require_no_conflict(record.name, region, false);
  for (const Region& region : record.writes) require_no_conflict(record.name, region, true);
}

void Queue::submit(Record record) {
  // Exposed memory may have other names, so the fuser cannot tell what such a record depends on.
  const bool at_once = touches_exposed_storage(record) || !flag_setting("HEDDLE_FUSION", true);
  const Lock lock(*this);
  require_stream_for_call(record.name);
  require_content(record);
  if (interrupted()) {
    require_no_conflict(record);
    return run_all({std::move(record)});
  }
  if (at_once) flush();
  std::vector<Record>& records = runtime::is_capturing(stream_) ? captured_ : eager_;
  records.push_back(std::move(record));
  if (at_once || records.size() >= kMostRecords) flush();
}

void Queue::run(Record record) {
  const Lock lock(*this);
  require_stream_for_call(record.name);
  flush();
  require_content(record);
  require_no_conflict(record);
  std::vector<Group> groups(1);
  groups[0].records.push_back(std::move(record));
  const Turn turn(*this, std::move(groups));
  launch(stream_, turn.groups[0]);
}

void Queue::flush() {
  const Lock lock(*this);
  if (turn_ != nullptr || runtime::is_captured_by_another_thread(stream_)) return;
  std::vector<Record>& records = runtime::is_capturing(stream_) ? captured_ : eager_;
  if (!records.empty()) run_all(std::exchange(records, {}));
}

void Queue::run_all(std::vector<Record> records) {
  Turn turn(*this, {});
  turn.groups = plan(std::move(records), device().target().max_buffers);
  std::exception_ptr first_error;
  for (Group& group : turn.groups) {
    try {
      for (const Record& record : group.records) require_content(record);
      launch(stream_, group);
      for (const Record& record : group.records) note_overwrite(record.writes[0]);
    } catch (const std::exception& error) {
      if (!first_error) first_error = std::current_exception();
      for (const Record& record : group.records) {
        for (const Region& region : record.writes) region.storage->failure = error.what();
      }
    }
    group = {};  // So that the next one can have the memory of its temporaries.
  }
  if (first_error) std::rethrow_exception(first_error);
}

View Queue::memory_to_read(const Region& region) {
  const Lock lock(*this);
  require_stream("read");
  flush();
  require_no_conflict("read", region, false);
  require_content("read", region);
  return memory_of(stream_, region);
}

View Queue::memory_to_overwrite(const Region& region) {
  const Lock lock(*this);
  require_stream("write");
  flush();
  require_no_conflict("write", region, true);
  note_overwrite(region);
  return memory_of(stream_, region);
}

}  // namespace heddle::tensors
