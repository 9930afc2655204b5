#include "drivers/webgpu/driver.h"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <thread>
#include <utility>

#include "base/host_memory.h"
#include "base/math.h"
#include "drivers/webgpu/transfers.h"

namespace heddle::drivers {
namespace webgpu {
namespace {

using namespace runtime;

constexpr WGPUBufferUsage kBufferUsage =
    WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst;

/// All streams share the device's one queue, so each is in order with every other.
struct Stream : DriverStream {
  Complaint complaint = std::make_shared<StreamErrors>();
};

struct Event : DriverEvent {
  std::shared_ptr<const Stamp> stamp;
  Complaint complaint;
  std::int64_t moment = 0;
};

codegen::WgslTraits probe_traits(const Adapter& adapter, Queue& queue) {
  const codegen::WgslProbe probe(adapter.claimed);
  std::vector<std::uint32_t> words = probe.input();
  const OwnedBuffer buffer = adapter.create_buffer(4 * std::ssize(words), kBufferUsage);
  const Slice all{buffer.get(), 0, 4 * std::ssize(words)};
  const std::array<std::uint32_t, 4> zeros{};
  queue.write(all, words.data());
  queue.dispatch(
      {"probe", adapter.compile("probe", probe.program()), zeros, {&all, 1}, {1, 1, 1}, nullptr});
  queue.read(words.data(), all);
  queue.wait_for_all();
  return probe.traits(words);
}

Target describe_target(const Adapter& adapter, const codegen::WgslTraits& traits) {
  const WGPULimits& limits = adapter.limits;
  Target target = codegen::wgsl_target(traits);
  // WebGPU does not tell. These suit the large ones of each kind, as too many blocks cost little.
  target.processors = adapter.type == WGPUAdapterType_DiscreteGPU ? 128 : 16;
  if (adapter.type == WGPUAdapterType_CPU)
    target.processors = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  target.max_block_threads = static_cast<int>(
      std::min({limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX, 1024U}));
  target.shared_bytes = static_cast<int>(limits.maxComputeWorkgroupStorageSize);
  target.max_buffers = static_cast<int>(std::min(limits.maxStorageBuffersPerShaderStage, 512U)) - 2;
  target.max_buffer_bytes = adapter.most_binding_bytes();
  return target;
}

class WebGpuDriver : public Driver {
 public:
  explicit WebGpuDriver(int ordinal) : adapter_(ordinal) {
    // Exit handlers run latest first, so this one runs before those of the adapter's compiler,
    // which the probe has started by now and which queued work may still need.
    [[maybe_unused]] static const int registered = [] {
      keep_children_from_exit_handlers();
      return std::atexit(finish_all);
    }();
    const std::lock_guard lock(open_drivers().mutex);
    open_drivers().all.insert(this);
  }
  WebGpuDriver(const WebGpuDriver&) = delete;
  WebGpuDriver& operator=(const WebGpuDriver&) = delete;
  ~WebGpuDriver() override {
    const std::lock_guard lock(open_drivers().mutex);
    open_drivers().all.erase(this);
  }

  const Target& target() const override { return target_; }
  std::string description() const override { return adapter_.description; }

  MemoryInfo memory_info() const override {
    if (adapter_.type != WGPUAdapterType_CPU) return Driver::memory_info();
    const HostMemory memory = host_memory();
    return {memory.total_bytes, memory.free_bytes};
  }

  std::unique_ptr<DriverMemory> allocate(std::int64_t bytes) override {
    bytes = round_up(bytes, 256);
    if (std::cmp_greater(bytes, adapter_.limits.maxBufferSize)) return nullptr;
    try {
      return std::make_unique<Memory>(adapter_.create_buffer(bytes, kBufferUsage));
    } catch (const OutOfMemoryError&) {
      return nullptr;
    }
  }
  bool allows_suballocation() const override { return false; }

  std::unique_ptr<DriverKernel> compile(const ir::Kernel& kernel, KernelCache& cache) override {
    return std::make_unique<CompiledKernel>(adapter_, target_, kernel, &cache);
  }

  std::unique_ptr<DriverStream> create_stream(int) override { return std::make_unique<Stream>(); }

  void submit(DriverStream& stream, const Command& command) override {
    if (const auto* launch = std::get_if<Launch>(&command)) {
      const auto& kernel = static_cast<const CompiledKernel&>(*launch->kernel);
      CompiledKernel::Bound bound = kernel.bind(*launch);
      const Complaint& complaint = static_cast<Stream&>(stream).complaint;
      complaint->note_user();
      const std::lock_guard lock(mutex_);
      return kernel.run(std::move(bound), queue_, complaint);
    }
    const std::lock_guard lock(mutex_);
    if (const auto* copy = std::get_if<Copy>(&command))
      return transfers_.copy(copy->destination, copy->source);
    transfers_.write(std::get<Zero>(command).destination, nullptr);
  }

  void write(DriverStream&, Range destination, const void* source) override {
    const std::lock_guard lock(mutex_);
    transfers_.write(destination, static_cast<const std::byte*>(source));
  }
  void read(DriverStream&, void* destination, Range source) override {
    const std::lock_guard lock(mutex_);
    queue_.read(destination, slice_of(source));
  }
  void synchronize(DriverStream& stream) override {
    const std::lock_guard lock(mutex_);
    queue_.wait_for_all();
    StreamErrors& errors = *static_cast<Stream&>(stream).complaint;
    errors.throw_if_any(errors.moment());
  }

  std::unique_ptr<DriverEvent> record(DriverStream& stream) override {
    auto event = std::make_unique<Event>();
    event->complaint = static_cast<Stream&>(stream).complaint;
    event->moment = event->complaint->moment();
    const std::lock_guard lock(mutex_);
    event->stamp = queue_.stamp();
    return event;
  }
  void wait(DriverStream& stream, DriverEvent& event) override {
    static_cast<Stream&>(stream).complaint->follow(*static_cast<Event&>(event).complaint);
  }
  bool done(DriverEvent& event) override {
    const std::lock_guard lock(mutex_);
    return queue_.is_complete(static_cast<Event&>(event).stamp->batch);
  }
  void synchronize(DriverEvent& event) override {
    const std::lock_guard lock(mutex_);
    queue_.wait(static_cast<Event&>(event).stamp->batch);
    static_cast<Event&>(event).complaint->throw_if_any(static_cast<Event&>(event).moment);
  }
  double seconds_between(DriverEvent& start, DriverEvent& end) override {
    const std::int64_t ticks =
        static_cast<Event&>(end).stamp->ticks - static_cast<Event&>(start).stamp->ticks;
    return static_cast<double>(ticks) * queue_.seconds_per_tick();
  }

 private:
  struct OpenDrivers {
    std::mutex mutex;
    std::set<WebGpuDriver*> all;
  };
  static OpenDrivers& open_drivers() {
    static auto* const drivers = new OpenDrivers;
    return *drivers;
  }

  static void finish_all() {
    if (api_unless_closed() == nullptr) return;
    const std::lock_guard lock(open_drivers().mutex);
    for (WebGpuDriver* driver : open_drivers().all) {
      const std::lock_guard own(driver->mutex_);
      try {
        driver->queue_.wait_for_all();
      } catch (const DeviceError&) {
        continue;  // A device that has failed runs nothing more.
      }
    }
    close_api();
  }

  const Adapter adapter_;
  std::mutex mutex_;  // For the queue.
  Queue queue_{adapter_};
  const Target target_ = describe_target(adapter_, probe_traits(adapter_, queue_));
  Transfers transfers_{adapter_, target_, queue_};
};

}  // namespace
}  // namespace webgpu

runtime::Backend webgpu_backend() {
  return {"webgpu", webgpu::count_adapters, [](int ordinal) -> std::unique_ptr<runtime::Driver> {
            return std::make_unique<webgpu::WebGpuDriver>(ordinal);
          }};
}

}  // namespace heddle::drivers
