// What a back end implements. The runtime above it validates arguments, keeps memory alive while
// work uses it, caches allocations and records graphs, so a driver does none of that.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <heddle/ir/kernel.h>
#include <heddle/runtime/device.h>

namespace heddle::runtime {

class KernelCache;

/// The binary for `source`, from the kernel cache or else from `compile`. `toolchain` holds all
/// else that the binary depends on: the compiler, its version, its options and the processor.
std::string cached_binary(KernelCache& cache, std::string_view toolchain, std::string_view source,
                          const std::function<std::string()>& compile);

/// What a driver throws once a running kernel has broken the device. The runtime adds which kernel.
class Fault : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// A driver's own object, freed with its handle. Each driver derives its kinds from these.
struct Resource {
  Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;
};
struct DriverMemory : Resource {
  /// Null where the device has no pointers.
  virtual void* address() const { return nullptr; }
};
struct DriverStream : Resource {
  virtual void* native_handle() const { return nullptr; }
};
/// It may be used after its stream, whose work has then ended, is destroyed.
struct DriverEvent : Resource {};
struct DriverKernel : Resource {};
struct DriverGraph : Resource {};

/// Bytes of one allocation, from any offset. `memory` is null only when `bytes` is zero.
struct Range {
  DriverMemory* memory = nullptr;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;

  friend bool operator==(const Range&, const Range&) = default;
};

/// A scalar's bytes, in the low end.
struct ScalarBits {
  std::uint64_t bits;
};

/// An array that tensor copies cut boxes from. Axes are innermost first, and the first has
/// stride 1.
struct TensorMap {
  static constexpr int kMaxRank = 5;

  Range range;
  DType dtype;
  int rank;
  std::array<std::int64_t, kMaxRank> sizes;
  std::array<std::int64_t, kMaxRank> strides;  ///< In elements.
  std::array<int, kMaxRank> box;
  int swizzle_bytes;            ///< 0, 32, 64 or 128.
  bool rounds_to_tf32 = false;  ///< For loads of f32.
};

using Argument = std::variant<ScalarBits, Range, TensorMap>;

struct Launch {
  const DriverKernel* kernel;
  std::array<std::int64_t, 3> blocks;  ///< Each from 1 to 2^31 - 1.
  std::int64_t dynamic_shared_bytes = 0;
  /// Whether it may start before the stream's previous kernel ends (see `await_previous`).
  bool overlap_previous = false;
  std::vector<Argument> arguments;  ///< One for each parameter.
  int label = 0;                    ///< For the runtime alone.
};
/// Its two ranges are of one size, and neither overlap nor are empty.
struct Copy {
  Range destination;
  Range source;
};
/// Its range is not empty.
struct Zero {
  Range destination;
};
/// Further kinds of command or argument will come only with a `Feature` that a driver claims.
using Command = std::variant<Launch, Copy, Zero>;

/// One device. Every function may be called from any thread, though for one stream at a time, and
/// reports a failure as `DeviceError`. Commands and kernels' IR last only for the call: copy what
/// is needed later.
class Driver : public Resource {
 public:
  virtual const Target& target() const = 0;
  virtual std::string description() const = 0;

  /// Unlimited by default.
  virtual MemoryInfo memory_info() const;
  /// Aligned to 256 bytes. Null when the device has too little.
  virtual std::unique_ptr<DriverMemory> allocate(std::int64_t bytes) = 0;
  /// Wraps foreign memory without owning it. Throws `UnsupportedError` by default.
  virtual std::unique_ptr<DriverMemory> adopt(void* address, std::int64_t bytes);
  /// Says that the bytes now belong to a new buffer, so that their content is undefined.
  virtual void forget(Range /*range*/) {}
  /// Whether the host can use `DriverMemory::address` once the work on it has ended.
  virtual bool uses_host_memory() const { return false; }
  /// Whether unrelated buffers may share one allocation.
  virtual bool allows_suballocation() const { return true; }

  /// Whether transfers pass through pinned memory. If so, `write` gets no other source, and may
  /// read it after returning.
  virtual bool stages_transfers() const { return false; }
  /// Host memory that transfers can use with no wait; by default the heap's. Aligned to 256 bytes,
  /// and null when the host has too little.
  virtual std::unique_ptr<DriverMemory> allocate_pinned(std::int64_t bytes);

  /// Whether it reports accesses out of bounds itself, so that the runtime need add no checks.
  virtual bool finds_bad_accesses() const { return false; }

  /// Takes an optimised kernel that `target()` supports. The compiler's output goes through
  /// `cache`.
  virtual std::unique_ptr<DriverKernel> compile(const ir::Kernel& kernel, KernelCache& cache) = 0;

  /// The lowest priority goes first, and 0 is the usual one.
  virtual std::unique_ptr<DriverStream> create_stream(int priority) = 0;
  /// Wraps a foreign stream without owning it. Throws `UnsupportedError` by default.
  virtual std::unique_ptr<DriverStream> adopt_stream(void* native_handle);
  /// Runs `work`, which calls another library, with this device as the thread's current one.
  virtual void with_native_context(const std::function<void()>& work) { work(); }
  /// Queues the command, or runs it at once.
  virtual void submit(DriverStream& stream, const Command& command) = 0;
  /// In stream order.
  virtual void write(DriverStream& stream, Range destination, const void* source) = 0;
  /// In stream order. It need not be complete until the stream or a later event is waited for.
  virtual void read(DriverStream& stream, void* destination, Range source) = 0;
  /// Queues a copy from another device, whose work on `source` has ended. False, as by default,
  /// where there is no direct way.
  virtual bool copy_from_peer(DriverStream& stream, Range destination, Driver& peer, Range source);
  virtual void synchronize(DriverStream& stream) = 0;

  virtual std::unique_ptr<DriverEvent> record(DriverStream& stream) = 0;
  virtual void wait(DriverStream& stream, DriverEvent& event) = 0;
  virtual bool done(DriverEvent& event) = 0;
  virtual void synchronize(DriverEvent& event) = 0;
  /// Both events are done.
  virtual double seconds_between(DriverEvent& start, DriverEvent& end) = 0;

  /// A native form of the commands, or null to have the runtime submit them one by one.
  virtual std::unique_ptr<DriverGraph> instantiate(std::span<const Command> commands);
  /// Called only with what `instantiate` gave.
  virtual void replay(DriverStream& stream, DriverGraph& graph);
};

/// A kind of device. Both functions throw `DeviceError` with the reason where it cannot be used.
struct Backend {
  std::string name;
  std::function<int()> count;
  std::function<std::unique_ptr<Driver>(int ordinal)> open;
  /// For devices that have addresses and not ordinals, which may then lack the two above.
  /// `Device(name)` passes it every name of this back end whole, with no lock held. It must give
  /// the same `Device` for a name for as long as that works.
  std::function<Device(std::string_view name)> connect = nullptr;
};

/// A new device on a driver, which `Device(name)` finds only through `Backend::connect`. Throws
/// `DeviceError` where its `Target` makes no sense.
Device open_device(std::string name, std::unique_ptr<Driver> driver);

/// Lets `Device("NAME:N")`, `HEDDLE_DEVICE` and `find_devices` find it, for the rest of the
/// process. `Device::best` never chooses it unasked. Throws `ValueError` unless the name is new,
/// starts with a letter, and has only lower-case letters, digits and underscores.
void register_backend(Backend backend);

}  // namespace heddle::runtime
