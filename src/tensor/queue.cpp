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

class Raised {
 public:
  explicit Raised(bool& flag) : flag_(flag) { flag_ = true; }
  Raised(const Raised&) = delete;
  Raised& operator=(const Raised&) = delete;
  ~Raised() { flag_ = false; }

 private:
  bool& flag_;
};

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

void Queue::submit(Record record) {
  // Exposed memory may have other names, so the fuser cannot tell what such a record depends on.
  const bool at_once = touches_exposed_storage(record) || !flag_setting("HEDDLE_FUSION", true);
  const std::scoped_lock lock(mutex_);
  require_stream(record.name);
  require_content(record);
  if (at_once) flush();
  std::vector<Record>& records = runtime::is_capturing(stream_) ? captured_ : eager_;
  records.push_back(std::move(record));
  if (at_once || records.size() >= kMostRecords) flush();
}

void Queue::run(Record record) {
  const std::scoped_lock lock(mutex_);
  require_stream(record.name);
  flush();
  require_content(record);
  const Raised running(running_);
  launch(stream_, Group{.records = {std::move(record)}});
}

void Queue::flush() {
  const std::scoped_lock lock(mutex_);
  if (running_ || runtime::is_captured_by_another_thread(stream_)) return;
  std::vector<Record>& records = runtime::is_capturing(stream_) ? captured_ : eager_;
  if (records.empty()) return;
  const Raised running(running_);
  std::exception_ptr first_error;
  for (Group& planned : plan(std::exchange(records, {}))) {
    // The group ends with this turn, so that the next one can have the memory of its temporaries.
    const Group group = std::move(planned);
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
  }
  if (first_error) std::rethrow_exception(first_error);
}

View Queue::memory_to_read(const Region& region) {
  const std::scoped_lock lock(mutex_);
  require_stream("read");
  flush();
  require_content("read", region);
  return memory_of(stream_, region);
}

View Queue::memory_to_overwrite(const Region& region) {
  const std::scoped_lock lock(mutex_);
  require_stream("write");
  flush();
  note_overwrite(region);
  return memory_of(stream_, region);
}

}  // namespace heddle::tensors
