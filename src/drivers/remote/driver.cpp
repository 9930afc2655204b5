// The client's driver. It mirrors the worker's driver, so the client's runtime alone pools memory,
// reads logs, allows dependent launches and names the kernel at fault.
#include "drivers/remote/driver.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <map>

#include "base/fail.h"
#include "base/settings.h"
#include "drivers/remote/address.h"
#include "drivers/remote/proxies.h"
#include "drivers/remote/token.h"
#include "ir/encoding.h"
#include "runtime/device_state.h"
#include "runtime/kernel_cache.h"
#include "runtime/program.h"

namespace heddle::drivers {
namespace remote {
namespace {

using runtime::DriverEvent;
using runtime::DriverMemory;
using runtime::DriverStream;
using runtime::Range;

/// Calls `visit(offset, piece)` for each piece of a transfer.
template <class Visit>
void for_each_piece(const Range& range, Visit visit) {
  for (std::int64_t done = 0; done < range.bytes; done += kLargestTransfer) {
    visit(done,
          Range{range.memory, range.offset + done, std::min(range.bytes - done, kLargestTransfer)});
  }
}

class RemoteDriver : public runtime::Driver {
 public:
  RemoteDriver(const std::string& name, std::shared_ptr<Channel> channel, const Greeting& greeting)
      : name_(name), connection_(name, channel) {
    ask(greeting.encode(), [&](Reader& welcome) {
      target_ = ir::read_target(welcome);
      description_ = fmt::format("{}, through a worker", welcome.text());
      finds_bad_accesses_ = welcome.number<bool>();
      allows_suballocation_ = welcome.number<bool>();
      channel->keep_alive(static_cast<int>(welcome.number("the time-out", 1, kLongestTimeout)));
    });
    // What goes by the back end's name, such as using a cpu's memory in place, is not true here.
    target_.backend = "remote";
  }

  bool is_lost() const { return connection_.is_lost(); }

  const Target& target() const override { return target_; }
  std::string description() const override { return description_; }
  bool finds_bad_accesses() const override { return finds_bad_accesses_; }
  bool allows_suballocation() const override { return allows_suballocation_; }

  MemoryInfo memory_info() const override {
    MemoryInfo info;
    ask(Writer()(Request::memory_info).bytes(), [&](Reader& reply) {
      info.total_bytes = reply.number("the memory", 0, std::numeric_limits<std::int64_t>::max());
      info.free_bytes = reply.number("the free memory", 0, info.total_bytes);
    });
    return info;
  }

  std::unique_ptr<DriverMemory> allocate(std::int64_t bytes) override {
    const Handle handle = connection_.new_handle();
    std::shared_ptr<AllocationProxy> allocation;
    ask(Writer()(Request::allocate, handle, bytes).bytes(), [&](Reader& reply) {
      if (!reply.number<bool>()) return;
      allocation = std::make_shared<AllocationProxy>(connection_, handle);
      allocation->address = reply.number<std::uint64_t>();
      allocation->bytes = bytes;
    });
    if (!allocation) return nullptr;
    const std::lock_guard lock(mutex_);
    std::erase_if(allocations_, [](const auto& entry) { return entry.second.expired(); });
    if (allocation->address != 0) allocations_[allocation->address] = allocation;
    return std::make_unique<MemoryProxy>(allocation, 0);
  }

  std::unique_ptr<DriverMemory> adopt(void* address, std::int64_t bytes) override {
    const auto wanted = reinterpret_cast<std::uintptr_t>(address);
    const std::lock_guard lock(mutex_);
    if (allocations_.empty()) return Driver::adopt(address, bytes);  // Nothing has an address.
    const auto below = allocations_.lower_bound(wanted);
    const auto allocation = below != allocations_.end() ? below->second.lock() : nullptr;
    HEDDLE_REQUIRE(allocation && bytes <= allocation->bytes &&
                       std::cmp_less_equal(wanted - below->first, allocation->bytes - bytes),
                   "adopt: {} bytes at {} are not memory of {}; upload a copy", bytes, address,
                   name_);
    return std::make_unique<MemoryProxy>(allocation, wanted - below->first);
  }

  void forget(Range range) override {
    if (!finds_bad_accesses_) return;  // Only a device that checks has a use for it.
    Writer out;
    write_range(out(Request::forget), range);
    connection_.post(out.bytes());
  }

  std::unique_ptr<runtime::DriverKernel> compile(const ir::Kernel& kernel,
                                                 runtime::KernelCache& cache) override {
    const Handle handle = connection_.new_handle();
    Writer out;
    out(Request::compile, handle, ir::encode(kernel));
    if (out.bytes().size() > kLargestFrame) {
      fail<UnsupportedError>("kernel {}: its IR takes {} bytes, past the limit of {} on {}",
                             kernel.name, out.bytes().size(), kLargestFrame, name_);
    }
    connection_.call(out.bytes());
    cache.count_compilation();
    return std::make_unique<KernelProxy>(connection_, handle);
  }

  std::unique_ptr<DriverStream> create_stream(int priority) override {
    const Handle handle = connection_.new_handle();
    connection_.call(Writer()(Request::create_stream, handle, priority).bytes());
    return std::make_unique<OrderedProxy<DriverStream>>(connection_, handle,
                                                        connection_.errors_of(handle));
  }

  void submit(DriverStream& stream, const runtime::Command& command) override {
    errors_of(stream).note_user();
    const auto* launch = std::get_if<runtime::Launch>(&command);
    const auto* kernel = launch ? static_cast<const KernelProxy*>(launch->kernel) : nullptr;
    // A driver that checks bounds must report a kernel's fault at its launch.
    const bool waits =
        kernel != nullptr && (finds_bad_accesses_ || kernel->may_be_refused(*launch));
    Writer out;
    write_command(out(waits ? Request::run : Request::submit, handle_of(stream)), command);
    if (!waits) return connection_.post(out.bytes());
    connection_.call(out.bytes());
    kernel->note_taken(*launch);
  }

  void write(DriverStream& stream, Range destination, const void* source) override {
    for_each_piece(destination, [&](std::int64_t offset, const Range& piece) {
      Writer out;
      write_range(out(Request::write, handle_of(stream)), piece);
      out(std::string_view(static_cast<const char*>(source) + offset, piece.bytes));
      connection_.post(out.bytes());
    });
  }

  void read(DriverStream& stream, void* destination, Range source) override {
    for_each_piece(source, [&](std::int64_t offset, const Range& piece) {
      Writer out;
      write_range(out(Request::read, handle_of(stream)), piece);
      connection_.fetch(
          out.bytes(), handle_of(stream),
          {static_cast<std::byte*>(destination) + offset, static_cast<std::size_t>(piece.bytes)});
    });
  }

  void synchronize(DriverStream& stream) override {
    connection_.call(Writer()(Request::synchronize, handle_of(stream)).bytes());
    connection_.require_health();
    errors_of(stream).throw_if_any(errors_of(stream).moment());
  }

  std::unique_ptr<DriverEvent> record(DriverStream& stream) override {
    const Handle handle = connection_.new_handle();
    connection_.expect(handle);
    connection_.post(Writer()(Request::record, handle_of(stream), handle).bytes());
    return std::make_unique<OrderedProxy<DriverEvent>>(
        connection_, handle, static_cast<OrderedProxy<DriverStream>&>(stream).errors);
  }

  void wait(DriverStream& stream, DriverEvent& event) override {
    errors_of(stream).follow(errors_of(event));
    connection_.post(Writer()(Request::wait, handle_of(stream), handle_of(event)).bytes());
  }

  bool done(DriverEvent& event) override { return connection_.is_reached(handle_of(event)); }

  void synchronize(DriverEvent& event) override {
    if (!done(event)) connection_.call(Writer()(Request::await_event, handle_of(event)).bytes());
    connection_.require_health();
    errors_of(event).throw_if_any(static_cast<OrderedProxy<DriverEvent>&>(event).moment);
  }

  double seconds_between(DriverEvent& start, DriverEvent& end) override {
    double seconds = 0;
    ask(Writer()(Request::seconds_between, handle_of(start), handle_of(end)).bytes(),
        [&](Reader& reply) { seconds = std::bit_cast<double>(reply.number<std::uint64_t>()); });
    return seconds;
  }

  std::unique_ptr<runtime::DriverGraph> instantiate(
      std::span<const runtime::Command> commands) override {
    if (finds_bad_accesses_) return nullptr;
    const Handle handle = connection_.new_handle();
    Writer out;
    out(Request::instantiate, handle, commands.size());
    for (const runtime::Command& command : commands) write_command(out, command);
    if (out.bytes().size() > kLargestFrame) return nullptr;
    connection_.call(out.bytes());
    return std::make_unique<GraphProxy>(connection_, handle);
  }

  void replay(DriverStream& stream, runtime::DriverGraph& graph) override {
    errors_of(stream).note_user();
    auto& proxy = static_cast<GraphProxy&>(graph);
    if (proxy.taken)
      return connection_.post(Writer()(Request::replay, handle_of(stream), proxy.handle).bytes());
    connection_.call(Writer()(Request::run_graph, handle_of(stream), proxy.handle).bytes());
    proxy.taken = true;
  }

 private:
  void ask(std::string_view request, const std::function<void(Reader&)>& take_reply) const {
    const std::string fields = connection_.call(request);
    Reader reply("the worker's reply", fields);
    try {
      take_reply(reply);
      reply.end();
    } catch (const ValueError& error) {
      fail<DeviceError>("{}: {}", name_, error.what());
    }
  }

  const std::string name_;
  mutable Connection connection_;
  Target target_;
  std::string description_;
  bool finds_bad_accesses_ = false;
  bool allows_suballocation_ = true;
  std::mutex mutex_;
  std::map<std::uint64_t, std::weak_ptr<AllocationProxy>, std::greater<>> allocations_;
};

std::unique_ptr<RemoteDriver> open_driver(const Address& address) {
  constexpr int kUsualTimeout = 30;
  Greeting greeting{.device = address.device};
  std::shared_ptr<Channel> channel;
  try {
    greeting.token = find_token();
    greeting.timeout_seconds =
        integer_setting("HEDDLE_REMOTE_TIMEOUT", kUsualTimeout, 1, kLongestTimeout);
    DialOptions options{.host = address.host,
                        .port = address.port,
                        .ca_file = setting("HEDDLE_REMOTE_CA_FILE").value_or(""),
                        .timeout_seconds = greeting.timeout_seconds};
    if (setting("HEDDLE_REMOTE_TLS") || !options.ca_file.empty())
      options.tls = flag_setting("HEDDLE_REMOTE_TLS", true);
    channel = dial(options);
  } catch (const Error& error) {
    fail<DeviceError>("{}: {}", address.name(), error.what());
  }
  return std::make_unique<RemoteDriver>(address.name(), channel, greeting);
}

/// Gives the open device of that name, or a new one where that has lost its worker.
Device open_by_address(std::string_view name) {
  struct Known {
    std::mutex mutex;  // Held while connecting, so only callers of the same name wait.
    std::optional<Device> device;
    const RemoteDriver* driver = nullptr;
    pid_t process = 0;  // That opened it.
  };
  struct Table {
    std::mutex mutex;
    std::map<std::string, Known> by_name;
  };
  static auto* const table = new Table;  // Never destroyed, as devices are not.

  const Address address = Address::parse(name);
  std::unique_lock table_lock(table->mutex);
  Known& known = table->by_name[address.name()];
  table_lock.unlock();

  const std::lock_guard lock(known.mutex);
  if (!known.device || known.driver->is_lost()) {
    std::unique_ptr<RemoteDriver> driver = open_driver(address);
    const RemoteDriver* opened = driver.get();
    if (known.device && known.process == getpid())
      runtime::Access::state(*known.device).pinned.trim();
    known.process = getpid();
    known.device = runtime::open_device(address.name(), std::move(driver));
    known.driver = opened;
  }
  return *known.device;
}

[[noreturn]] void ask_for_an_address() {
  fail<DeviceError>(
      "remote: start `heddle worker`, and name a device as remote://HOST:PORT/DEVICE");
}

}  // namespace
}  // namespace remote

runtime::Backend remote_backend() {
  return {"remote", []() -> int { remote::ask_for_an_address(); },
          [](int) -> std::unique_ptr<runtime::Driver> { remote::ask_for_an_address(); },
          remote::open_by_address};
}

}  // namespace heddle::drivers
