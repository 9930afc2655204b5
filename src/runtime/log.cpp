#include "runtime/log.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/fail.h"
#include "runtime/callbacks.h"
#include "runtime/fault.h"
#include "runtime/stream_state.h"

namespace heddle::runtime {
namespace {

using Words = std::span<const std::uint64_t>;

constexpr std::int64_t kWordBytes = sizeof(std::uint64_t);

std::string describe_problem(const Site& site, Words addresses, Words words) {
  if (site.kind == Site::Kind::assertion) {
    const std::string text = site.message.text(words);
    return text.empty() ? "fails an assertion" : "fails an assertion: " + text;
  }
  const std::uint64_t start = site.parameter < 0 ? site.offset : addresses[site.parameter];
  const std::uint64_t index = words[site.message.lanes()];
  const ElementPlace element{site.memory, static_cast<std::int64_t>(index),
                             start + index * site.element_bytes};
  if (site.kind == Site::Kind::stray)
    return fmt::format("strays to {}: {}", describe_element(element), site.message.text(words));
  if (site.kind == Site::Kind::out_of_bounds)
    return out_of_bounds(site.message.format, element, static_cast<std::int64_t>(words[1]));
  return fmt::format("{} a misaligned vector: it starts at {}", site.message.format,
                     describe_element(element));
}

ThreadPlace read_place(Words words) {
  ThreadPlace place{};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    place.thread.at(axis) = static_cast<int>(words[axis]);
    place.block.at(axis) = static_cast<int>(words[3 + axis]);
  }
  return place;
}

}  // namespace

Log::Log(StreamState& stream, bool lasting)
    : device_(stream.device),
      lasting_(lasting),
      memory_(take_block(stream.device, *stream.pool, LogLayout::kWords * kWordBytes)) {
  clear(stream);
}

Range Log::words(std::int64_t first, std::int64_t count) const {
  const Range& block = memory_->range();
  return {block.memory, block.offset + first * kWordBytes, count * kWordBytes};
}

/// Complete on return, since a graph's next replay may be on any stream.
void Log::clear(StreamState& stream) const {
  stream.zero(words(0, LogLayout::kFirstPrint));
  stream.synchronize();
}

void Log::enroll(std::shared_ptr<const LogFormat> format, std::vector<Argument>& arguments) {
  Entry entry{std::move(format), std::vector<std::uint64_t>(arguments.size()), thread_number()};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto* range = std::get_if<Range>(&arguments[i]);
    if (range == nullptr || range->memory == nullptr) continue;
    entry.addresses[i] = reinterpret_cast<std::uintptr_t>(range->memory->address()) + range->offset;
  }
  arguments.emplace_back(words(0, LogLayout::kWords));
  arguments.emplace_back(ScalarBits{launches_.size()});
  launches_.push_back(std::move(entry));
}

void Log::take_over(const Log& other, std::vector<Argument>& arguments) {
  const auto* range = arguments.size() < 2 ? nullptr : std::get_if<Range>(&arguments.end()[-2]);
  if (range == nullptr || *range != other.words(0, LogLayout::kWords)) return;
  const auto format = other.launches_.at(std::get<ScalarBits>(arguments.back()).bits).format;
  arguments.resize(arguments.size() - 2);
  enroll(format, arguments);
}

void Log::use(StreamState& stream, const std::function<void()>& queue) {
  stream.pending_logs.drain_all_but(*this);  // So that lines keep the order of their launches.
  try {
    // Held until the work is queued, or a report in between would clear its records unread.
    const std::lock_guard lock(mutex_);
    writer_ = stream.weak_from_this();
    latest_thread_ = thread_number();
    stream.pending_logs.add(shared_from_this());
    queue();
  } catch (const KernelError&) {
    report();  // An assertion that failed earlier is the likelier cause.
    throw;
  }
  // Such a driver reports its own faults at the launch, and these should not come later.
  if (stream.device.driver->finds_bad_accesses()) report();
}

std::string Log::read_lines(StreamState& stream, std::span<const Entry> launches,
                            std::uint64_t printed) const {
  // The last record that starts within the room may end past it, and its size is not known yet.
  std::vector<std::uint64_t> records;
  const auto need = [&](std::size_t end) {
    const std::int64_t had = std::ssize(records);
    if (end <= records.size()) return;
    records.resize(end);
    stream.read(&records[had], words(LogLayout::kFirstPrint + had, std::ssize(records) - had));
  };
  const std::size_t starts = std::min<std::uint64_t>(printed, LogLayout::kPrintRoom);
  need(starts);
  std::string text;
  std::size_t next = 0;
  while (next < starts) {
    need(next + 2);
    const ir::Message& message =
        launches[records[next]].format->sites.at(records[next + 1]).message;
    need(next + 2 + message.lanes());
    text += message.text(Words(records).subspan(next + 2)) + '\n';
    next += 2 + message.lanes();
  }
  if (next < printed) text += "print: later lines were lost; wait for the stream more often\n";
  return text;
}

void Log::drain() {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<StreamState> stream = std::exchange(writer_, {}).lock();
  std::array<std::uint64_t, LogLayout::kFirstPrint> head{};
  if (!stream || !stream->read(head.data(), words(0, head.size()))) return;
  const std::vector<Entry> launches = lasting_ ? launches_ : std::exchange(launches_, {});
  const bool faulted = head[LogLayout::kFaulted] != 0;
  if (head[LogLayout::kPrinted] == 0 && !faulted) return;

  const std::string text = read_lines(*stream, launches, head[LogLayout::kPrinted]);
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
  clear(*stream);
  if (!faulted || fault_) return;
  const Words record = Words(head).subspan(LogLayout::kFaultRecord);
  const Entry& launch = launches.at(record[0]);
  const Site& site = launch.format->sites.at(record[1]);
  try {
    throw_fault(launch.format->kernel, site.location,
                read_place(Words(head).subspan(LogLayout::kFaultPlace)),
                describe_problem(site, launch.addresses, record.subspan(2)));
  } catch (const KernelError&) {
    fault_ = std::current_exception();
    faulty_thread_ = lasting_ ? latest_thread_ : launch.thread;
  }
}

void Log::report() {
  drain();
  const std::lock_guard lock(mutex_);
  if (!fault_) return;
  if (faulty_thread_ != thread_number()) device_.keep_fault(fault_, faulty_thread_);
  std::rethrow_exception(std::exchange(fault_, nullptr));
}

std::vector<std::shared_ptr<Log>> PendingLogs::list() const {
  const std::lock_guard lock(mutex_);
  return logs_;
}

void PendingLogs::drain_all_but(const Log& log) {
  for (const auto& other : list()) {
    if (other.get() != &log) other->drain();
  }
}

void PendingLogs::add(const std::shared_ptr<Log>& log) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(logs_, log) == logs_.end()) logs_.push_back(log);
}

void PendingLogs::add(const PendingLogs& other) {
  for (const auto& log : other.list()) add(log);
}

void PendingLogs::report() {
  const std::lock_guard turn(reporting_);
  while (true) {
    std::unique_lock lock(mutex_);
    if (logs_.empty()) return;
    const std::shared_ptr<Log> log = logs_.front();
    logs_.erase(logs_.begin());
    lock.unlock();
    log->report();
  }
}

}  // namespace heddle::runtime
