#include "runtime/device_state.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/settings.h"
#include "runtime/callbacks.h"
#include "runtime/stream_state.h"

namespace heddle::runtime {
namespace {

constexpr std::uint64_t kAnyThread = 0;

Target with_settings(Target target, std::string_view disabled) {
  target.checks_bounds = flag_setting("HEDDLE_CHECK_BOUNDS", false) || target.checks_bounds;
  constexpr std::string_view kSeparators = ", ";
  for (auto first = disabled.find_first_not_of(kSeparators); first != std::string_view::npos;) {
    const auto end = disabled.find_first_of(kSeparators, first);
    target.set(parse_feature(disabled.substr(first, end - first)), false);
    first = disabled.find_first_not_of(kSeparators, end);
  }
  return target;
}

}  // namespace

DeviceState::DeviceState(std::string name, std::unique_ptr<Driver> driver,
                         std::string_view disabled)
    : name(std::move(name)),
      driver(std::move(driver)),
      description(this->driver->description()),
      target(with_settings(this->driver->target(), disabled)),
      launch_blocking(flag_setting("HEDDLE_LAUNCH_BLOCKING", false)),
      memory(this->driver->memory_info().total_bytes) {
  default_stream.emplace(Access::device(*this));
}

Stream DeviceState::add_stream(std::unique_ptr<DriverStream> native, int priority,
                               std::optional<std::shared_ptr<void>> foreign_owner) {
  const auto stream = std::make_shared<StreamState>(*this, std::move(native), stream_count_++,
                                                    priority, foreign_owner.has_value());
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(streams_, [](const auto& known) { return known.expired(); });
    streams_.push_back(stream);
  }
  // Handles have a count of their own: the last one closes the stream, whatever buffers name it.
  auto close = [state = stream, owner = std::move(foreign_owner)](StreamState*) mutable {
    state->close();
    state.reset();
    owner.reset();
  };
  return Access::stream({stream.get(), std::move(close)});
}

Streams DeviceState::streams() {
  Streams live;
  const std::lock_guard lock(mutex_);
  for (const auto& known : streams_) {
    if (auto stream = known.lock()) live.push_back(std::move(stream));
  }
  return live;
}

std::string DeviceState::explain(const Fault& fault) {
  constexpr std::size_t kMostNames = 8;
  std::vector<std::string> names;
  for (const auto& stream : streams()) {
    for (const int label : stream->unfinished_kernels()) {
      std::string kernel = labels.name(label);
      if (std::ranges::count(names, kernel) == 0) names.push_back(std::move(kernel));
    }
  }
  std::string place = "no kernel of Heddle's was running";
  if (names.size() == 1) {
    place = "it was in kernel " + names[0] +
            "; HEDDLE_CHECK_BOUNDS=1 or the check device finds the line";
  } else if (!names.empty()) {
    const std::size_t shown = std::min(names.size(), kMostNames);
    place =
        fmt::format("it was in one of the kernels {}{}; HEDDLE_LAUNCH_BLOCKING=1 tells which",
                    fmt::join(std::span(names).first(shown), ", "),
                    shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
  }
  // Every later call fails too, and is told of the kernels that were running at the first.
  const std::lock_guard lock(mutex_);
  if (explanation_.empty()) explanation_ = place;
  return fmt::format("{}; {}", fault.what(), explanation_);
}

MemoryInfo DeviceState::memory_info() {
  return naming_faults([&] { return driver->memory_info(); });
}

OutOfMemoryError DeviceState::with_sizes(const OutOfMemoryError& error) {
  const MemoryStats stats = memory.stats();
  const std::int64_t free = memory_info().free_bytes;
  return OutOfMemoryError(
      fmt::format("{}; {}; free some buffers on {}", error.what(), describe_use(stats, free), name),
      {error.requested_bytes(), stats.used_bytes, stats.budget_bytes, free});
}

void DeviceState::start_timeline(std::shared_ptr<Timeline> timeline) {
  const std::lock_guard lock(mutex_);
  HEDDLE_REQUIRE(!timeline_, "profiler: {} has one already; stop that first", name);
  timeline_ = std::move(timeline);
  has_timeline_ = true;
}

std::shared_ptr<Timeline> DeviceState::stop_timeline() {
  const std::lock_guard lock(mutex_);
  has_timeline_ = false;
  return std::exchange(timeline_, nullptr);
}

std::shared_ptr<Timeline> DeviceState::timeline() {
  if (!has_timeline_) return nullptr;
  const std::lock_guard lock(mutex_);
  return timeline_;
}

void DeviceState::keep_fault(const std::exception_ptr& fault) { keep_fault(fault, kAnyThread); }

void DeviceState::keep_fault(const std::exception_ptr& fault, std::uint64_t thread) {
  const std::lock_guard lock(mutex_);
  kept_faults_.try_emplace(thread, fault);
}

bool DeviceState::withdraw_fault(const std::exception_ptr& fault) {
  const std::lock_guard lock(mutex_);
  return std::erase_if(kept_faults_, [&](const auto& kept) { return kept.second == fault; }) > 0;
}

void DeviceState::throw_kept_fault() {
  if (callback_depth() > 0) return;
  std::exception_ptr fault;
  {
    const std::lock_guard lock(mutex_);
    for (const std::uint64_t thread : {kAnyThread, thread_number()}) {
      const auto kept = kept_faults_.find(thread);
      if (kept == kept_faults_.end() || (fault && kept->second != fault)) continue;
      fault = kept_faults_.extract(kept).mapped();
    }
  }
  if (fault) std::rethrow_exception(fault);
}

void DeviceState::retire(std::shared_ptr<void> resource, const Streams& users) noexcept {
  Retired retired{std::move(resource)};
  try {
    for (const auto& stream : users) {
      auto event = stream->mark_pending_work();
      if (event && !driver->done(*event)) retired.events.push_back(std::move(event));
    }
  } catch (const DeviceError&) {
    return;  // A device that has failed or shut down runs nothing more, and the next wait says so.
  }
  if (!retired.events.empty()) keep(std::move(retired));
}

void DeviceState::retire(std::shared_ptr<void> resource,
                         std::shared_ptr<DriverEvent> end) noexcept {
  keep({std::move(resource), {std::move(end)}});
}

void DeviceState::keep(Retired retired) {
  const std::lock_guard lock(mutex_);
  retired_.push_back(std::move(retired));
  any_retired_ = true;
}

void DeviceState::collect(bool quick) {
  if (!any_retired_) return;
  const QuietListeners quiet;
  ++dropping_;
  try {
    naming_faults([&] { take_ended(quick); });
  } catch (...) {
    --dropping_;
    throw;
  }
  --dropping_;
  guard.tell_listeners();
}

/// The caller drops them, as dropping a resource may retire others.
std::vector<DeviceState::Retired> DeviceState::take_ended(bool quick) {
  std::vector<Retired> ended;
  const std::lock_guard lock(mutex_);
  const auto is_done = [&](const auto& event) { return driver->done(*event); };
  std::size_t kept = 0;
  std::size_t seen = 0;
  for (; seen < retired_.size(); ++seen) {
    if (std::ranges::all_of(retired_[seen].events, is_done)) {
      ended.push_back(std::move(retired_[seen]));
    } else if (quick) {
      break;
    } else {
      std::swap(retired_[kept++], retired_[seen]);
    }
  }
  retired_.erase(retired_.begin() + static_cast<std::ptrdiff_t>(kept),
                 retired_.begin() + static_cast<std::ptrdiff_t>(seen));
  any_retired_ = !retired_.empty();
  return ended;
}

void DeviceState::empty_cache() {
  // Dropping a graph retires the memory that it held, which takes a second round.
  for (int round = 0; round < 2; ++round) {
    // They stay listed meanwhile, so that another thread that is short of memory waits for them
    // too.
    std::vector<std::shared_ptr<DriverEvent>> events;
    {
      const std::lock_guard lock(mutex_);
      for (const Retired& retired : retired_)
        events.insert(events.end(), retired.events.begin(), retired.events.end());
    }
    for (const auto& event : events) naming_faults([&] { driver->synchronize(*event); });
    collect();
  }
  for (const auto& stream : streams()) trim(*stream);
  guard.tell_listeners();
}

void DeviceState::trim(StreamState& stream) {
  const std::lock_guard lock(trim_mutex_);
  stream.trim();
}

void DeviceState::flush() {
  if (callback_depth() > 0) return;
  for (const auto& stream : streams()) {
    if (stream->capture() == nullptr) stream->flush();
  }
}

void DeviceState::require_no_capture(const char* operation) {
  for (const auto& stream : streams()) {
    if (stream->capture() != nullptr) stream->require_no_capture(operation);
  }
}

}  // namespace heddle::runtime
