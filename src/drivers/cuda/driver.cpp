#include "drivers/cuda/driver.h"

#include "base/fail.h"
#include "codegen/cuda.h"
#include "drivers/cuda/compiler.h"
#include "drivers/cuda/graph.h"
#include "drivers/cuda/kernel.h"
#include "drivers/cuda/memory.h"

namespace heddle::drivers {
namespace cuda {
namespace {

using runtime::Command;
using runtime::DriverEvent;
using runtime::DriverGraph;
using runtime::DriverStream;
using runtime::Range;

struct CudaStream : DriverStream {
  /// CUDA takes the nearest priority that the device has.
  CudaStream(ContextHandle context, int priority) : owned(context) {
    check(api().create_stream(owned.out(), kNonBlockingStream, priority), "create a stream");
    handle = owned.get();
  }
  CudaStream(ContextHandle context, StreamHandle foreign) : owned(context), handle(foreign) {}
  void* native_handle() const override { return handle; }

  Owned<StreamHandle, &Api::destroy_stream> owned;
  StreamHandle handle = nullptr;
};

struct CudaEvent : DriverEvent {
  explicit CudaEvent(ContextHandle context) : handle(context) {}
  OwnedEvent handle;
};

StreamHandle handle(DriverStream& stream) { return static_cast<CudaStream&>(stream).handle; }
EventHandle handle(DriverEvent& event) { return static_cast<CudaEvent&>(event).handle.get(); }

/// Another framework's graph would keep neither the memory nor the kernels of Heddle's work.
StreamHandle for_work(DriverStream& stream) {
  const auto& own = static_cast<CudaStream&>(stream);
  if (own.owned.get() != nullptr) return own.handle;
  int status = kNotCapturing;
  check(api().capture_status(own.handle, &status), "use an adopted stream");
  HEDDLE_REQUIRE(status == kNotCapturing,
                 "cuda: another framework is capturing this adopted stream; do Heddle's work "
                 "before or after that");
  return own.handle;
}

void enqueue(StreamHandle stream, const Command& command) {
  if (const auto* launch = std::get_if<runtime::Launch>(&command)) {
    static_cast<const LoadedKernel*>(launch->kernel)->launch(stream, *launch);
  } else if (const auto* copy = std::get_if<runtime::Copy>(&command)) {
    check(api().copy_on_device(address_of(copy->destination), address_of(copy->source),
                               copy->source.bytes, stream),
          "copy on the device");
  } else {
    const Range& range = std::get<runtime::Zero>(command).destination;
    check(api().fill(address_of(range), 0, range.bytes, stream), "fill memory");
  }
}

int find_device(int ordinal) {
  int device = 0;
  check(api().get_device(&device, ordinal), "find the device");
  return device;
}

Target target_of(int device) {
  const auto attribute = [&](int which) {
    int value = 0;
    check(api().device_attribute(&value, which, device), "query the device");
    return value;
  };
  return codegen::cuda_target(attribute(kCapabilityMajor), attribute(kCapabilityMinor),
                              attribute(kProcessorCount), attribute(kMostSharedBytes),
                              attribute(kL2Bytes));
}

class CudaDriver : public runtime::Driver {
 public:
  explicit CudaDriver(int ordinal)
      : ordinal_(ordinal),
        device_(find_device(ordinal)),
        compiler_(target_of(device_), api().version) {
    check(api().retain_context(&context_, device_), "open the device");
  }

  const Target& target() const override { return compiler_.target(); }

  std::string description() const override {
    std::array<char, 256> name{};
    std::size_t bytes = 0;
    check(api().device_name(name.data(), name.size() - 1, device_), "query the device");
    check(api().device_bytes(&bytes, device_), "query the device");
    // Tuning decisions are filed under this text, so a new driver or compiler must change it.
    return fmt::format("{} ({}, {} multiprocessors, {:.0f} GiB, driver {}.{}, {})", name.data(),
                       target().architecture, target().processors,
                       static_cast<double>(bytes) / (1 << 30), api().version / 1000,
                       api().version % 1000 / 10, compiler_.name());
  }

  MemoryInfo memory_info() const override {
    const ScopedContext scope(context_);
    std::size_t free = 0;
    std::size_t total = 0;
    check(api().memory_info(&free, &total), "query the device's memory");
    return {static_cast<std::int64_t>(total), static_cast<std::int64_t>(free)};
  }

  bool stages_transfers() const override { return true; }

  std::unique_ptr<runtime::DriverMemory> allocate_pinned(std::int64_t bytes) override {
    const ScopedContext scope(context_);
    auto memory = std::make_unique<PinnedMemory>(context_);
    void* start = nullptr;
    const Result result = api().allocate_pinned(&start, bytes, 0);
    if (result == kOutOfMemory) return nullptr;
    check(result, "pin host memory");
    *memory->owned.out() = start;
    return memory;
  }

  std::unique_ptr<runtime::DriverMemory> allocate(std::int64_t bytes) override {
    const ScopedContext scope(context_);
    auto memory = std::make_unique<Memory>(context_);
    const Result result = api().allocate(&memory->start, bytes);
    if (result == kOutOfMemory) return nullptr;
    check(result, "allocate memory");
    *memory->owned.out() = memory->start;
    return memory;
  }

  std::unique_ptr<runtime::DriverMemory> adopt(void* address, std::int64_t bytes) override {
    const ScopedContext scope(context_);
    auto memory = std::make_unique<Memory>(context_);
    memory->start = reinterpret_cast<Address>(address);
    for (const Address end : {memory->start, memory->start + bytes - 1}) {
      int ordinal = -1;
      const Result result = api().pointer_attribute(&ordinal, kPointerOrdinal, end);
      HEDDLE_REQUIRE(result == kSuccess && ordinal == ordinal_,
                     "adopt: the {} bytes at {} are not memory of cuda:{}; upload a copy", bytes,
                     fmt::ptr(address), ordinal_);
    }
    return memory;
  }

  std::unique_ptr<runtime::DriverKernel> compile(const ir::Kernel& kernel,
                                                 runtime::KernelCache& cache) override {
    const std::string image = compiler_.compile(kernel, cache);
    const ScopedContext scope(context_);
    return std::make_unique<LoadedKernel>(context_, kernel, image, target());
  }

  std::unique_ptr<DriverStream> create_stream(int priority) override {
    const ScopedContext scope(context_);
    return std::make_unique<CudaStream>(context_, priority);
  }

  std::unique_ptr<DriverStream> adopt_stream(void* native_handle) override {
    // CU_STREAM_PER_THREAD names another stream on each thread.
    constexpr std::uintptr_t kPerThreadStream = 2;
    HEDDLE_REQUIRE(reinterpret_cast<std::uintptr_t>(native_handle) != kPerThreadStream,
                   "adopt_stream: the per-thread stream is not one stream; adopt a created one");
    const ScopedContext scope(context_);
    const auto foreign = static_cast<StreamHandle>(native_handle);
    ContextHandle context = nullptr;
    check(api().stream_context(foreign, &context), "adopt a stream");
    HEDDLE_REQUIRE(context == context_,
                   "adopt_stream: {} is not a stream of the primary context of cuda:{}",
                   fmt::ptr(native_handle), ordinal_);
    return std::make_unique<CudaStream>(context_, foreign);
  }

  void with_native_context(const std::function<void()>& work) override {
    const ScopedContext scope(context_);
    work();
  }

  void submit(DriverStream& stream, const Command& command) override {
    const ScopedContext scope(context_);
    enqueue(for_work(stream), command);
  }

  void write(DriverStream& stream, Range destination, const void* source) override {
    const ScopedContext scope(context_);
    check(
        api().copy_to_device(address_of(destination), source, destination.bytes, for_work(stream)),
        "copy to the device");
  }

  void read(DriverStream& stream, void* destination, Range source) override {
    const ScopedContext scope(context_);
    check(api().copy_to_host(destination, address_of(source), source.bytes, for_work(stream)),
          "copy to the host");
  }

  bool copy_from_peer(DriverStream& stream, Range destination, Driver& peer,
                      Range source) override {
    const auto* other = dynamic_cast<const CudaDriver*>(&peer);
    if (other == nullptr) return false;
    const ScopedContext scope(context_);
    check(api().copy_from_peer(address_of(destination), context_, address_of(source),
                               other->context_, source.bytes, handle(stream)),
          "copy from another device");
    return true;
  }

  void synchronize(DriverStream& stream) override {
    const ScopedContext scope(context_);
    check(api().synchronize_stream(handle(stream)), "finish queued work");
  }

  std::unique_ptr<DriverEvent> record(DriverStream& stream) override {
    const ScopedContext scope(context_);
    auto event = std::make_unique<CudaEvent>(context_);
    check(api().create_event(event->handle.out(), kTimedEvent), "create an event");
    check(api().record_event(event->handle.get(), handle(stream)), "record an event");
    return event;
  }

  void wait(DriverStream& stream, DriverEvent& event) override {
    const ScopedContext scope(context_);
    check(api().wait_for_event(handle(stream), handle(event), 0), "wait for an event");
  }

  bool done(DriverEvent& event) override {
    const ScopedContext scope(context_);
    const Result result = api().query_event(handle(event));
    if (result == kNotReady) return false;
    check(result, "finish queued work");
    return true;
  }

  void synchronize(DriverEvent& event) override {
    const ScopedContext scope(context_);
    check(api().synchronize_event(handle(event)), "finish queued work");
  }

  double seconds_between(DriverEvent& start, DriverEvent& end) override {
    const ScopedContext scope(context_);
    float milliseconds = 0;
    check(api().elapsed_milliseconds(&milliseconds, handle(start), handle(end)), "time events");
    return milliseconds / 1e3;
  }

  std::unique_ptr<DriverGraph> instantiate(std::span<const Command> commands) override {
    const ScopedContext scope(context_);
    return std::make_unique<NativeGraph>(context_, commands);
  }

  void replay(DriverStream& stream, DriverGraph& graph) override {
    const ScopedContext scope(context_);
    static_cast<NativeGraph&>(graph).launch(for_work(stream));
  }

 private:
  int ordinal_;
  int device_;
  Compiler compiler_;
  ContextHandle context_ = nullptr;  // The primary context, kept until the process ends.
};

int count_devices() {
  int count = 0;
  check(api().device_count(&count), "count devices");
  return count;
}

std::unique_ptr<runtime::Driver> open(int ordinal) { return std::make_unique<CudaDriver>(ordinal); }

}  // namespace
}  // namespace cuda

runtime::Backend cuda_backend() { return {"cuda", cuda::count_devices, cuda::open}; }

}  // namespace heddle::drivers
