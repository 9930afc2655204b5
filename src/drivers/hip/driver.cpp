#include "drivers/hip/driver.h"

#include "base/fail.h"
#include "codegen/hip.h"
#include "drivers/hip/compiler.h"
#include "drivers/hip/kernel.h"
#include "drivers/hip/memory.h"
#include "runtime/kernel_cache.h"

namespace heddle::drivers {
namespace hip {
namespace {

using namespace runtime;

constexpr const char* kHipDialect = "HIP C++17";

struct HipStream : DriverStream {
  explicit HipStream(int device) : owned(device) {}
  void* native_handle() const override { return handle; }

  Owned<StreamHandle, &Api::destroy_stream> owned;  // Empty for an adopted one.
  StreamHandle handle = nullptr;
};

struct HipEvent : DriverEvent, Owned<EventHandle, &Api::destroy_event> {
  using Owned::Owned;
};

struct HipGraph : DriverGraph {
  explicit HipGraph(int device) : captured(device), executable(device) {}

  Owned<GraphHandle, &Api::destroy_graph> captured;
  Owned<GraphExecHandle, &Api::destroy_graph_exec> executable;
};

StreamHandle handle(DriverStream& stream) { return static_cast<HipStream&>(stream).handle; }
EventHandle handle(DriverEvent& event) { return static_cast<HipEvent&>(event).handle; }

DeviceProperties properties_of(int ordinal) {
  DeviceProperties device{};
  check(api().device_properties(&device, ordinal), "query the device");
  return device;
}

Target target_of(const DeviceProperties& device) {
  const std::string_view id = device.target_id.data();
  Target target = codegen::hip_target(id.substr(0, id.find(':')), device.processors,
                                      static_cast<int>(device.shared_bytes), device.l2_bytes);
  if (target.subgroup_size != device.wave_size) {
    fail<DeviceError>("hip: {} has waves of {} threads, where Heddle expects {}; use cpu or webgpu",
                      id, device.wave_size, target.subgroup_size);
  }
  return target;
}

class HipDriver : public Driver {
 public:
  explicit HipDriver(int ordinal)
      : ordinal_(ordinal),
        device_(properties_of(ordinal)),
        target_(target_of(device_)),
        compiler_(api().hiprtc, target_.architecture),
        needs_(fmt::format("hip {} rocm-{}", target_.architecture, api().major)) {}

  const Target& target() const override { return target_; }

  std::string description() const override {
    return fmt::format("{} ({}, {} processors, {:.0f} GiB, ROCm {}.{}); {}", device_.name.data(),
                       target_.architecture, target_.processors,
                       static_cast<double>(device_.memory_bytes) / (1 << 30), api().major,
                       api().minor, kUntried);
  }

  MemoryInfo memory_info() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    call("query the device's memory", api().memory_info, &free, &total);
    return {static_cast<std::int64_t>(total), static_cast<std::int64_t>(free)};
  }

  std::unique_ptr<DriverMemory> allocate(std::int64_t bytes) override {
    return try_allocate<&Api::deallocate>("allocate memory", api().allocate, bytes);
  }

  bool stages_transfers() const override { return true; }

  std::unique_ptr<DriverMemory> allocate_pinned(std::int64_t bytes) override {
    return try_allocate<&Api::deallocate_pinned>("pin host memory", api().allocate_pinned, bytes,
                                                 kPlainPinned);
  }

  /// Most atomics silently fail on memory that is reached over PCIe, so it must be the GPU's own.
  std::unique_ptr<DriverMemory> adopt(void* address, std::int64_t /*bytes*/) override {
    PointerAttributes found{};
    HEDDLE_REQUIRE(settle(api().pointer_attributes(&found, address)) == kSuccess &&
                       found.type == kDeviceMemory && found.is_managed == 0 &&
                       found.device == ordinal_,
                   "adopt: {} is not memory of hip:{}; upload a copy", fmt::ptr(address), ordinal_);
    return std::make_unique<AdoptedMemory>(address);
  }

  std::unique_ptr<DriverKernel> compile(const ir::Kernel& kernel, KernelCache& cache) override {
    const std::string source = codegen::hip_source(kernel, target_);
    std::optional<std::string> image = cache.find_bundled(kHipDialect, source, needs_).binary;
    if (!image) {
      image = cache.get(compiler_.toolchain(), source, [&] { return compiler_.compile(source); },
                        {.dialect = kHipDialect, .needs = needs_});
    }
    const ScopedDevice scope(ordinal_);
    return std::make_unique<LoadedKernel>(ordinal_, device_, kernel, *std::move(image));
  }

  /// HIP takes the nearest priority that the device has.
  std::unique_ptr<DriverStream> create_stream(int priority) override {
    auto stream = std::make_unique<HipStream>(ordinal_);
    call("create a stream", api().create_stream, &stream->handle, kNonBlockingStream, priority);
    stream->owned.handle = stream->handle;
    return stream;
  }

  std::unique_ptr<DriverStream> adopt_stream(void* native_handle) override {
    HEDDLE_REQUIRE(reinterpret_cast<std::uintptr_t>(native_handle) != kPerThreadStream,
                   "adopt_stream: the per-thread stream is not one stream; adopt a created one");
    auto stream = std::make_unique<HipStream>(ordinal_);
    stream->handle = static_cast<StreamHandle>(native_handle);
    int owner = -1;
    call("adopt a stream", api().stream_device, stream->handle, &owner);
    HEDDLE_REQUIRE(owner == ordinal_, "adopt_stream: {} is a stream of hip:{}, not of hip:{}",
                   fmt::ptr(native_handle), owner, ordinal_);
    return stream;
  }

  void submit(DriverStream& stream, const Command& command) override {
    if (const auto* launch = std::get_if<Launch>(&command)) {
      const ScopedDevice scope(ordinal_);
      static_cast<const LoadedKernel*>(launch->kernel)->launch(handle(stream), *launch);
    } else if (const auto* copy = std::get_if<Copy>(&command)) {
      transfer(stream, address_of(copy->destination), address_of(copy->source), copy->source.bytes,
               kOnDevice);
    } else if (const Range& range = std::get<Zero>(command).destination; range.bytes > 0) {
      call("fill memory", api().fill, address_of(range), 0, range.bytes, handle(stream));
    }
  }

  void write(DriverStream& stream, Range destination, const void* source) override {
    transfer(stream, address_of(destination), source, destination.bytes, kToDevice);
  }

  void read(DriverStream& stream, void* destination, Range source) override {
    transfer(stream, destination, address_of(source), source.bytes, kToHost);
  }

  bool copy_from_peer(DriverStream& stream, Range destination, Driver& peer,
                      Range source) override {
    const auto* other = dynamic_cast<const HipDriver*>(&peer);
    if (other != nullptr && source.bytes > 0) {
      call("copy from another device", api().copy_from_peer, address_of(destination), ordinal_,
           address_of(source), other->ordinal_, source.bytes, handle(stream));
    }
    return other != nullptr;
  }

  void synchronize(DriverStream& stream) override {
    call("finish queued work", api().synchronize_stream, handle(stream));
  }

  std::unique_ptr<DriverEvent> record(DriverStream& stream) override {
    auto event = std::make_unique<HipEvent>(ordinal_);
    call("create an event", api().create_event, &event->handle);
    call("record an event", api().record_event, event->handle, handle(stream));
    return event;
  }

  void wait(DriverStream& stream, DriverEvent& event) override {
    call("wait for an event", api().wait_for_event, handle(stream), handle(event), 0);
  }

  bool done(DriverEvent& event) override {
    const ScopedDevice scope(ordinal_);
    const Result result = api().query_event(handle(event));
    if (result != kNotReady) check(result, "finish queued work");
    return result == kSuccess;
  }

  void synchronize(DriverEvent& event) override {
    call("finish queued work", api().synchronize_event, handle(event));
  }

  double seconds_between(DriverEvent& start, DriverEvent& end) override {
    float milliseconds = 0;
    call("time events", api().elapsed_milliseconds, &milliseconds, handle(start), handle(end));
    return milliseconds / 1e3;
  }

  std::unique_ptr<DriverGraph> instantiate(std::span<const Command> commands) override {
    if (commands.empty()) return nullptr;
    // A stream of its own and the relaxed mode leave every other thread free to do anything.
    const std::unique_ptr<DriverStream> stream = create_stream(0);
    auto graph = std::make_unique<HipGraph>(ordinal_);
    const ScopedDevice scope(ordinal_);
    check(api().begin_capture(handle(*stream), kRelaxedCapture), "capture a graph");
    try {
      for (const Command& command : commands) submit(*stream, command);
    } catch (...) {
      settle(api().end_capture(handle(*stream), &graph->captured.handle));
      throw;
    }
    check(api().end_capture(handle(*stream), &graph->captured.handle), "capture a graph");
    check(api().instantiate(&graph->executable.handle, graph->captured.handle, 0),
          "instantiate a graph");
    return graph;
  }

  void replay(DriverStream& stream, DriverGraph& graph) override {
    call("launch a graph", api().launch_graph, static_cast<HipGraph&>(graph).executable.handle,
         handle(stream));
  }

 private:
  /// Calls HIP with this device current, and throws if that fails.
  template <class... Parameters>
  void call(const char* action, Result (*function)(Parameters...),
            std::type_identity_t<Parameters>... arguments) const {
    const ScopedDevice scope(ordinal_);
    check(function(arguments...), action);
  }

  template <auto Free>
  std::unique_ptr<DriverMemory> try_allocate(const char* action, auto function,
                                             auto... arguments) const {
    auto memory = std::make_unique<Memory<Free>>(ordinal_);
    try {
      call(action, function, &memory->owned.handle, arguments...);
    } catch (const OutOfMemoryError&) {
      return nullptr;
    }
    return memory;
  }

  void transfer(DriverStream& stream, void* to, const void* from, std::int64_t bytes,
                int direction) const {
    if (bytes > 0) call("copy memory", api().copy, to, from, bytes, direction, handle(stream));
  }

  int ordinal_;
  DeviceProperties device_;
  Target target_;
  Compiler compiler_;
  std::string needs_;  // For bundles.
};

int count_gpus() {
  int count = 0;
  check(api().device_count(&count), "count devices");
  return count;
}

}  // namespace
}  // namespace hip

runtime::Backend hip_backend() {
  return {"hip", hip::count_gpus,
          [](int ordinal) { return std::make_unique<hip::HipDriver>(ordinal); }};
}

}  // namespace heddle::drivers
