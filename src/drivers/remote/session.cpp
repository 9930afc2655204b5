// A session drives the device's driver, not its runtime: the client's runtime has already pooled,
// ordered and instrumented the work. What a driver needs for safety is done again here.
#include "drivers/remote/session.h"

#include <algorithm>
#include <bit>

#include "base/math.h"
#include "drivers/remote/commands.h"
#include "ir/encoding.h"
#include "ir/passes.h"
#include "runtime/cache/compilation.h"
#include "runtime/device_state.h"

namespace heddle::drivers::remote {
namespace {

constexpr std::size_t kMostStreams = 256;
// Each holds 16 MiB of pinned memory on a device that stages its transfers.
constexpr std::ptrdiff_t kMostStagingStreams = 4;
// The kernels and graphs of a client, by the size of their requests.
constexpr std::int64_t kMostCodeBytes = 256 << 20;
constexpr std::int64_t kLeastCodeBytes = 32 << 10;
// Of all clients. On `cpu` each takes four or five of the 65,530 mappings that Linux allows.
constexpr std::int64_t kMostKernels = 12'000;
constexpr std::int64_t kLargestAllocation = std::int64_t{1} << 60;
constexpr std::int64_t kAllocationUnit = 256;
constexpr std::size_t kMostUnreachedEvents = 1 << 16;
// Of a client's reads that are under way.
constexpr std::int64_t kMostReadBytes = 8 << 20;
constexpr std::int64_t kReadUnit = 4 << 10;
constexpr int kEventPollMicroseconds = 200;

std::atomic<std::int64_t> kernels_in_process = 0;

/// `verify` allows these, but the client's passes remove them and no driver expects them.
void require_lowered(const ir::Kernel& kernel) {
  ir::walk(kernel.body, [&](const ir::Node& node) {
    const ir::OpInfo& op = ir::info(node.op);
    HEDDLE_REQUIRE(op.signature != ir::Signature::exit && op.signature != ir::Signature::message,
                   "kernel {}: {} must be lowered before it is sent", kernel.name, op.name);
  });
}

/// Each handler first reads its whole request, where an exception ends the session. It then does
/// the work inside `reply`, `post` or `await`, where an exception goes to the client.
class Session {
 public:
  Session(Channel& channel, const SessionOptions& options, std::atomic<std::int64_t>& memory_bytes)
      : channel_(channel),
        device_(runtime::Access::state(options.device)),
        driver_(*device_.driver),
        most_memory_bytes_(options.most_memory_bytes.value_or(driver_.memory_info().total_bytes)),
        memory_bytes_(memory_bytes) {
    reply([&](Writer& welcome) {
      ir::write_target(welcome, device_.target);
      welcome(device_.description, driver_.finds_bad_accesses(), driver_.allows_suballocation(),
              options.timeout_seconds);
    });
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    finish_all();
    streams_.clear();
    holdings_.clear();
  }

  void run() {
    while (true) {
      while (report_events() && !channel_.poll(kEventPollMicroseconds)) continue;
      const std::optional<std::string> frame = channel_.receive();
      if (!frame || channel_.closed()) return;
      Reader request("request", *frame);
      handle(request);
    }
  }

 private:
  void handle(Reader& request) {
    switch (request.choice("its kind", Request::release)) {
      case Request::memory_info:
        return memory_info(request);
      case Request::allocate:
        return allocate(request);
      case Request::compile:
        return compile(request);
      case Request::create_stream:
        return create_stream(request);
      case Request::instantiate:
        return instantiate(request);
      case Request::run:
        return submit(request, /*replies=*/true);
      case Request::run_graph:
        return replay(request, /*replies=*/true);
      case Request::synchronize:
        return synchronize(request);
      case Request::await_event:
        return await_event(request);
      case Request::seconds_between:
        return seconds_between(request);
      case Request::read:
        return read(request);
      case Request::submit:
        return submit(request, /*replies=*/false);
      case Request::replay:
        return replay(request, /*replies=*/false);
      case Request::write:
        return write(request);
      case Request::record:
        return record(request);
      case Request::wait:
        return wait(request);
      case Request::forget:
        return forget(request);
      case Request::release:
        return release(request);
    }
  }

  void send(const Writer& answer) { channel_.send(answer.bytes()); }
  void send(Writer answer, const std::exception& error) {
    const Problem problem = Problem::of(error);
    send(answer(problem.kind, problem.message));
  }

  /// `work` adds the reply's fields.
  void reply(const std::function<void(Writer&)>& work) {
    Writer answer;
    try {
      work(answer(Answer::reply));
    } catch (const std::exception& error) {
      return send(Writer()(Answer::error), error);
    }
    report_events();  // A wait that has returned must find the events before it done.
    send(answer);
  }

  /// For work that the client takes to be done. It has queued more on the strength of that, so a
  /// failure ends the session, unless the whole device is broken anyway. False then.
  bool post(const std::function<void()>& work) {
    try {
      work();
      return true;
    } catch (const runtime::Fault& fault) {
      send(Writer()(Answer::failure, 0), fault);
      return false;
    } catch (const std::exception& error) {
      fail<DeviceError>("queued work failed: {}; open the device again", error.what());
    }
  }

  /// For a wait, which throws the errors of that stream's work.
  bool await(Handle stream, const std::function<void()>& wait) {
    try {
      wait();
      return true;
    } catch (const std::exception& error) {
      send(Writer()(Answer::failure, stream), error);
      return false;
    }
  }
  void await(const HeldEvent& event) {
    if (event.native) await(event.stream, [&] { driver_.synchronize(*event.native); });
  }

  /// Sends the errors before the stream's events that are newly done, as the client will not ask.
  void find_done_events(HeldStream& stream) {
    for (; stream.done_events < stream.unreached.size(); ++stream.done_events) {
      const HeldEvent& event = *stream.unreached[stream.done_events].second;
      bool done = true;
      if (event.native) await(event.stream, [&] { done = driver_.done(*event.native); });
      if (!done) return;
      await(event);
    }
  }

  /// Sends the data of the stream's earliest read. False if that has not come and `waits` is not
  /// set.
  bool answer_read(HeldStream& stream, bool waits) {
    const HeldRead& read = stream.reads.front();
    bool is_late = false;
    std::string_view data;  // It stays empty on a broken device.
    const auto look = [&] {
      is_late = !waits && !driver_.done(*read.arrived);
      if (is_late) return;
      driver_.synchronize(*read.arrived);
      data = {reinterpret_cast<const char*>(host_address(*read.memory)), read.bytes};
    };
    // Its first error may be that of earlier work. After a second there is no data to give.
    if (read.arrived && !await(stream.handle, look)) post(look);
    if (is_late) return false;
    send(Writer()(Answer::data, stream.handle, data));
    stream.reads.pop_front();
    return true;
  }

  /// Tells the client of the events and the reads that are done, so that it never asks. True while
  /// others remain.
  bool report_events() {
    std::vector<Handle> handles;
    for (HeldStream* stream : streams_) {
      find_done_events(*stream);
      for (; stream->done_events > 0; --stream->done_events) {
        handles.push_back(stream->unreached.front().first);
        stream->unreached.pop_front();
      }
    }
    // An event that one of those waited for may have been looked at too early, and its errors
    // must arrive first.
    if (!handles.empty()) {
      for (HeldStream* stream : streams_) find_done_events(*stream);
    }
    for (HeldStream* stream : streams_) {
      while (!stream->reads.empty() && answer_read(*stream, /*waits=*/false)) continue;
    }
    for (const Handle handle : handles) send(Writer()(Answer::reached, handle));
    return std::ranges::any_of(streams_, [](const HeldStream* stream) {
      return !stream->unreached.empty() || !stream->reads.empty();
    });
  }

  /// The stream that the request queues work on.
  HeldStream& read_busy_stream(Reader& request) {
    auto& stream = holdings_.read<HeldStream>(request);
    stream.busy = true;
    return stream;
  }

  void finish(HeldStream& stream) {
    stream.busy = false;
    await(stream.handle, [&] { driver_.synchronize(*stream.native); });
  }
  void finish_all() {
    for (HeldStream* stream : streams_) {
      if (stream->busy) finish(*stream);
    }
  }

  void charge_code(std::optional<Charge>& charge, std::size_t request_bytes) {
    charge.emplace(code_bytes_, std::max<std::int64_t>(request_bytes, kLeastCodeBytes));
    if (code_bytes_ <= kMostCodeBytes) return;
    fail<OutOfMemoryError>(
        "worker: a client may hold {} MiB of kernels and graphs, and {} of them; drop some",
        kMostCodeBytes >> 20, kMostCodeBytes / kLeastCodeBytes);
  }

  void memory_info(Reader& request) {
    request.end();
    reply([&](Writer& answer) {
      const MemoryInfo info = driver_.memory_info();
      const std::int64_t total = std::min(info.total_bytes, most_memory_bytes_);
      const std::int64_t left = total == MemoryInfo::kUnknown ? total : total - memory_bytes_;
      answer(total, std::max<std::int64_t>(std::min(info.free_bytes, left), 0));
    });
  }

  void allocate(Reader& request) {
    const Handle handle = holdings_.read_new(request);
    const std::int64_t bytes = request.number("an allocation's size", 1, kLargestAllocation);
    request.end();
    reply([&](Writer& answer) {
      const auto memory = std::make_shared<HeldMemory>();
      const std::int64_t cost = round_up(bytes, kAllocationUnit);
      if (cost <= most_memory_bytes_ - memory_bytes_) memory->native = driver_.allocate(bytes);
      answer(memory->native != nullptr);
      if (!memory->native) return;
      memory->bytes = bytes;
      memory->charge.emplace(memory_bytes_, cost);
      answer(reinterpret_cast<std::uintptr_t>(memory->native->address()));
      holdings_.add(handle, memory);
    });
  }

  void compile(Reader& request) {
    const Handle handle = holdings_.read_new(request);
    const std::string_view encoded = request.text();
    request.end();
    reply([&](Writer&) {
      const auto held = std::make_shared<HeldKernel>();
      charge_code(held->charge, encoded.size());
      held->place.emplace(kernels_in_process, 1);
      if (kernels_in_process > kMostKernels)
        fail<OutOfMemoryError>("worker: its clients may hold {} kernels in all", kMostKernels);
      const auto [kernel, files] = ir::decode(encoded);
      require_lowered(kernel);
      ir::check_support(kernel, device_.target);
      held->files = files;
      for (const ir::Parameter& parameter : kernel.parameters) {
        held->parameters.push_back({kernel.kind(parameter.value),
                                    kernel.type(parameter.value).dtype, parameter.aligned,
                                    parameter.small});
      }
      held->cluster = kernel.cluster;
      held->most_dynamic_bytes =
          device_.target.shared_bytes - ir::shared_layout(kernel).static_bytes;
      held->can_overlap = ir::contains(kernel.body, ir::Op::await_previous);
      held->native = runtime::cache::compile_and_report(device_, kernel);
      holdings_.add(handle, held);
    });
  }

  void create_stream(Reader& request) {
    const Handle handle = holdings_.read_new(request);
    const int priority = request.number<int>();
    request.end();
    reply([&](Writer&) {
      if (streams_.size() >= kMostStreams)
        fail<DeviceError>("worker: a client may have at most {} streams; drop some", kMostStreams);
      const auto stream = std::make_shared<HeldStream>(handle, driver_, device_.pinned, priority);
      holdings_.add(handle, stream);
      streams_.push_back(stream.get());
    });
  }

  void instantiate(Reader& request) {
    const std::size_t request_bytes = request.remaining();
    const Handle handle = holdings_.read_new(request);
    const auto graph = std::make_shared<HeldGraph>();
    for (std::size_t left = request.length("a count of commands"); left > 0; --left)
      graph->commands.push_back(read_command(request, holdings_, &graph->uses));
    request.end();
    reply([&](Writer&) {
      charge_code(graph->charge, request_bytes);
      if (!graph->commands.empty()) graph->native = driver_.instantiate(graph->commands);
      holdings_.add(handle, graph);
    });
  }

  void queue(bool replies, const std::function<void()>& work) {
    if (replies) return reply([&](Writer&) { work(); });
    post(work);
  }

  void submit(Reader& request, bool replies) {
    HeldStream& stream = read_busy_stream(request);
    const runtime::Command command = read_command(request, holdings_);
    request.end();
    queue(replies, [&] { driver_.submit(*stream.native, command); });
  }

  void replay(Reader& request, bool replies) {
    HeldStream& stream = read_busy_stream(request);
    const auto& graph = holdings_.read<HeldGraph>(request);
    request.end();
    queue(replies, [&] {
      if (graph.native) return driver_.replay(*stream.native, *graph.native);
      for (const runtime::Command& command : graph.commands)
        driver_.submit(*stream.native, command);
    });
  }

  void write(Reader& request) {
    HeldStream& stream = holdings_.read<HeldStream>(request);
    const runtime::Range range = read_range(request, holdings_, kLargestTransfer);
    const std::string_view bytes = request.text();
    request.end();
    HEDDLE_REQUIRE(std::ssize(bytes) == range.bytes, "a write has {} bytes for a range of {}",
                   bytes.size(), range.bytes);
    const auto stages = [](const HeldStream* other) { return other->staging.holds_memory(); };
    if (!stages(&stream) && std::ranges::count_if(streams_, stages) >= kMostStagingStreams) {
      finish_all();
      for (HeldStream* other : streams_) other->staging.release();
    }
    stream.busy = true;
    post([&] { stream.staging.write(*stream.native, range, bytes.data()); });
  }

  /// It does not wait, or the device would idle until the work after it had been queued.
  void read(Reader& request) {
    HeldStream& stream = holdings_.read<HeldStream>(request);
    const runtime::Range range = read_range(request, holdings_, kLargestTransfer);
    request.end();
    const auto is_reading = [](const HeldStream* one) { return !one->reads.empty(); };
    while (read_bytes_ >= kMostReadBytes) {
      answer_read(is_reading(&stream) ? stream : **std::ranges::find_if(streams_, is_reading),
                  /*waits=*/true);
    }
    const std::int64_t cost = round_up(std::max<std::int64_t>(range.bytes, 1), kReadUnit);
    HeldRead& read = stream.reads.emplace_back();
    read.charge.emplace(read_bytes_, cost);
    read.bytes = static_cast<std::size_t>(range.bytes);
    stream.busy = true;
    post([&] {
      read.memory = device_.pinned.take(cost);
      driver_.read(*stream.native, host_address(*read.memory), range);
      read.arrived = driver_.record(*stream.native);
    });
  }

  void synchronize(Reader& request) {
    auto& stream = holdings_.read<HeldStream>(request);
    request.end();
    reply([&](Writer&) { finish(stream); });
  }

  void record(Reader& request) {
    auto& stream = holdings_.read<HeldStream>(request);
    const Handle handle = holdings_.read_new(request);
    request.end();
    // Events that the client has released are still here until they are done.
    if (stream.unreached.size() >= kMostUnreachedEvents) finish(stream);
    const auto event = std::make_shared<HeldEvent>();
    event->stream = stream.handle;
    post([&] { event->native = driver_.record(*stream.native); });
    holdings_.add(handle, event);
    stream.unreached.emplace_back(handle, event);
  }

  void wait(Reader& request) {
    HeldStream& stream = read_busy_stream(request);
    const auto& event = holdings_.read<HeldEvent>(request).native;
    request.end();
    if (event) post([&] { driver_.wait(*stream.native, *event); });
  }

  void await_event(Reader& request) {
    const auto& event = holdings_.read<HeldEvent>(request);
    request.end();
    reply([&](Writer&) { await(event); });
  }

  void seconds_between(Reader& request) {
    const auto& start = holdings_.read<HeldEvent>(request);
    const auto& end = holdings_.read<HeldEvent>(request);
    request.end();
    reply([&](Writer& answer) {
      if (!start.native || !end.native) fail<DeviceError>("worker: an event was never recorded");
      await(start);
      await(end);
      answer(std::bit_cast<std::uint64_t>(driver_.seconds_between(*start.native, *end.native)));
    });
  }

  void forget(Reader& request) {
    const runtime::Range range = read_range(request, holdings_, kLargestAllocation);
    request.end();
    post([&] { driver_.forget(range); });
  }

  void release(Reader& request) {
    const auto handle = request.number<Handle>();
    request.end();
    const Holdings::Object object = holdings_.remove(handle);
    if (const auto* stream = std::get_if<std::shared_ptr<HeldStream>>(&object)) {
      finish(**stream);
      report_events();
      std::erase(streams_, stream->get());
    } else if (!std::holds_alternative<std::shared_ptr<HeldEvent>>(object)) {
      finish_all();  // The client's word that no work uses it is not taken.
    }
  }

  Channel& channel_;
  runtime::DeviceState& device_;
  runtime::Driver& driver_;
  const std::int64_t most_memory_bytes_;
  std::atomic<std::int64_t>& memory_bytes_;
  std::atomic<std::int64_t> code_bytes_ = 0;
  std::atomic<std::int64_t> read_bytes_ = 0;
  Holdings holdings_;
  std::vector<HeldStream*> streams_;
};

}  // namespace

std::string serve(Channel& channel, const SessionOptions& options,
                  std::atomic<std::int64_t>& memory_bytes) {
  try {
    Session(channel, options, memory_bytes).run();
  } catch (const std::exception& error) {
    refuse(channel, error.what());
  }
  return *channel.closed();
}

void refuse(Channel& channel, const std::string& reason) {
  channel.send(Writer()(Answer::refusal, reason).bytes());
  channel.close(reason);
}

}  // namespace heddle::drivers::remote
