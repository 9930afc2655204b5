#include "drivers/hip/driver.h"

#include <mutex>
#include <shared_mutex>

#include "base/fail.h"
#include "codegen/hip.h"
#include "drivers/hip/compiler.h"
#include "drivers/hip/graph.h"
#include "drivers/hip/kernel.h"
#include "drivers/hip/memory.h"
#include "runtime/kernel_cache.h"

namespace heddle::drivers {
namespace hip {
namespace {

using namespace runtime;

constexpr const char* kHipDialect = "HIP C++17";

/// What a stream shares with its events. ROCm follows an event's pointer to its stream unchecked.
struct Lane {
  explicit Lane(int device) : owned(device) {}

  Owned<StreamHandle, &Api::destroy_stream> owned;  // Empty for an adopted one.
  std::shared_mutex mutex;
  bool closed = false;  // Its work has ended, and the owner of an adopted one may destroy it.
};

struct HipStream : DriverStream {
  explicit HipStream(int device) : lane(std::make_shared<Lane>(device)) {}
  ~HipStream() override {
    const std::lock_guard lock(lane->mutex);
    lane->closed = true;
  }
  void* native_handle() const override { return handle; }

  const std::shared_ptr<Lane> lane;
  StreamHandle handle = nullptr;
};

struct HipEvent : DriverEvent {
  HipEvent(int device, std::shared_ptr<Lane> lane) : lane(std::move(lane)), owned(device) {}

  const std::shared_ptr<Lane> lane;
  Owned<EventHandle, &Api::destroy_event> owned;
};

StreamHandle handle(DriverStream& stream) { return static_cast<HipStream&>(stream).handle; }
EventHandle handle(DriverEvent& event) { return static_cast<HipEvent&>(event).owned.handle; }

/// An event whose stream has closed is done, and HIP is not asked.
template <class Ask>
void unless_closed(DriverEvent& event, Ask ask) {
  Lane& lane = *static_cast<HipEvent&>(event).lane;
  const std::shared_lock lock(lane.mutex);
  if (!lane.closed) ask();
}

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
  std::unique_ptr<DriverMemory> adopt(void* address, std::int64_t bytes) override {
    for (const std::int64_t offset : {std::int64_t{0}, bytes - 1}) {
      PointerAttributes found{};
      HEDDLE_REQUIRE(
          settle(api().pointer_attributes(&found, static_cast<char*>(address) + offset)) ==
                  kSuccess &&
              found.type == kDeviceMemory && found.is_managed == 0 && found.device == ordinal_,
          "adopt: the {} bytes at {} are not memory of hip:{}; upload a copy", bytes,
          fmt::ptr(address), ordinal_);
    }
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
    stream->lane->owned.handle = stream->handle;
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
      static_cast<const LoadedKernel*>(launch->kernel)->launch(for_work(stream), *launch);
    } else if (const auto* copy = std::get_if<Copy>(&command)) {
      transfer(stream, address_of(copy->destination), address_of(copy->source), copy->source.bytes,
               kOnDevice);
    } else if (const Range& range = std::get<Zero>(command).destination; range.bytes > 0) {
      call("fill memory", api().fill, address_of(range), 0, range.bytes, for_work(stream));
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
           address_of(source), other->ordinal_, source.bytes, for_work(stream));
    }
    return other != nullptr;
  }

  void synchronize(DriverStream& stream) override {
    call("finish queued work", api().synchronize_stream, handle(stream));
  }

  std::unique_ptr<DriverEvent> record(DriverStream& stream) override {
    auto event = std::make_unique<HipEvent>(ordinal_, static_cast<HipStream&>(stream).lane);
    call("create an event", api().create_event, &event->owned.handle);
    call("record an event", api().record_event, handle(*event), handle(stream));
    return event;
  }

  void wait(DriverStream& stream, DriverEvent& event) override {
    unless_closed(event, [&] {
      call("wait for an event", api().wait_for_event, handle(stream), handle(event), 0);
    });
  }

  bool done(DriverEvent& event) override {
    const ScopedDevice scope(ordinal_);
    Result result = kSuccess;
    unless_closed(event, [&] { result = api().query_event(handle(event)); });
    if (result != kNotReady) check(result, "finish queued work");
    return result == kSuccess;
  }

  void synchronize(DriverEvent& event) override {
    unless_closed(event,
                  [&] { call("finish queued work", api().synchronize_event, handle(event)); });
  }

  double seconds_between(DriverEvent& start, DriverEvent& end) override {
    float milliseconds = 0;
    call("time events", api().elapsed_milliseconds, &milliseconds, handle(start), handle(end));
    return milliseconds / 1e3;
  }

  std::unique_ptr<DriverGraph> instantiate(std::span<const Command> commands) override {
    if (commands.empty()) return nullptr;
    const ScopedDevice scope(ordinal_);
    return std::make_unique<NativeGraph>(ordinal_, commands);
  }

  void replay(DriverStream& stream, DriverGraph& graph) override {
    const ScopedDevice scope(ordinal_);
    static_cast<NativeGraph&>(graph).launch(for_work(stream));
  }

 private:
  /// Calls HIP with this device current, and throws if that fails.
  template <class... Parameters>
  void call(const char* action, Result (*function)(Parameters...),
            std::type_identity_t<Parameters>... arguments) const {
    const ScopedDevice scope(ordinal_);
    check(function(arguments...), action);
  }

  /// Another framework's graph would keep neither the memory nor the kernels of Heddle's work.
  StreamHandle for_work(DriverStream& stream) const {
    int status = kNotCapturing;
    if (static_cast<HipStream&>(stream).lane->owned.handle == nullptr)
      call("use an adopted stream", api().capture_status, handle(stream), &status);
    HEDDLE_REQUIRE(status == kNotCapturing,
                   "hip: another framework is capturing this adopted stream; do Heddle's work "
                   "before or after that");
    return handle(stream);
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
    if (bytes > 0) call("copy memory", api().copy, to, from, bytes, direction, for_work(stream));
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
