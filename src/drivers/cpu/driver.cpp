#include "drivers/cpu/driver.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "base/fail.h"
#include "base/host_memory.h"
#include "base/math.h"
#include "codegen/cpu.h"
#include "drivers/cpu/compiler.h"
#include "drivers/cpu/host.h"
#include "drivers/cpu/memory.h"
#include "drivers/cpu/thread_pool.h"
#include "runtime/kernel_cache.h"

namespace heddle::drivers {
namespace cpu {
namespace {

using namespace runtime;

// A few microseconds of instructions: sharing out less costs more than it saves.
constexpr double kInlineCost = 10'000;
// What one thread copies or clears at a time.
constexpr std::int64_t kCopyBytes = 256 << 10;

struct OwnedMemory : DriverMemory {
  explicit OwnedMemory(std::int64_t bytes) : allocation(bytes) {}
  void* address() const override { return allocation.data(); }

  Allocation allocation;
};

struct ForeignMemory : DriverMemory {
  explicit ForeignMemory(void* start) : start(start) {}
  void* address() const override { return start; }

  void* start;
};

struct Event : DriverEvent {
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
};

struct Stream : DriverStream {
  std::vector<std::uint64_t> arguments;  ///< Kept, so that a launch allocates nothing.
};

struct CompiledKernel : DriverKernel {
  CompiledKernel(const ir::Kernel& kernel, const codegen::CpuProgram& program,
                 std::string_view binary)
      : name(kernel.name),
        library(binary),
        entry(reinterpret_cast<codegen::CEntry>(library.symbol(ir::symbol_name(kernel)))),
        block_cost(program.block_cost.value_or(kInlineCost)) {}

  std::string name;
  Library library;
  codegen::CEntry entry;
  double block_cost;
};

std::byte* address(const Range& range) {
  if (range.memory == nullptr) return nullptr;
  return static_cast<std::byte*>(range.memory->address()) + range.offset;
}

class CpuDriver : public Driver {
 public:
  const Target& target() const override { return host_.target; }

  std::string description() const override {
    const int threads = host_.target.processors;
    return fmt::format("{}, {} thread{}, {}", host_.model, threads, threads == 1 ? "" : "s",
                       host_.target.architecture);
  }

  MemoryInfo memory_info() const override {
    const HostMemory memory = host_memory();
    return {memory.total_bytes, memory.free_bytes};
  }

  bool uses_host_memory() const override { return true; }

  std::unique_ptr<DriverMemory> allocate(std::int64_t bytes) override {
    auto memory = std::make_unique<OwnedMemory>(bytes);
    return memory->address() != nullptr ? std::move(memory) : nullptr;
  }

  std::unique_ptr<DriverMemory> adopt(void* address, std::int64_t) override {
    return std::make_unique<ForeignMemory>(address);
  }

  std::unique_ptr<DriverKernel> compile(const ir::Kernel& kernel, KernelCache& cache) override {
    const codegen::CpuProgram program = codegen::cpu_program(kernel, host_.instruction_set);
    if (program.scratch_bytes + host_.target.shared_bytes > kScratchBytes) {
      fail<UnsupportedError>(
          "kernel '{}': a block keeps {} bytes across its barriers, more than the {} that cpu has; "
          "use a smaller block",
          kernel.name, program.scratch_bytes, kScratchBytes - host_.target.shared_bytes);
    }
    return std::make_unique<CompiledKernel>(kernel, program,
                                            library_for(kernel.name, program.source, cache));
  }

  std::unique_ptr<DriverStream> create_stream(int) override { return std::make_unique<Stream>(); }

  void submit(DriverStream& stream, const Command& command) override {
    if (const auto* launch = std::get_if<Launch>(&command)) {
      run(*launch, static_cast<Stream&>(stream).arguments);
    } else if (const auto* ranges = std::get_if<Copy>(&command)) {
      copy(address(ranges->destination), address(ranges->source), ranges->source.bytes);
    } else {
      const Range& range = std::get<Zero>(command).destination;
      for_pieces(range.bytes, [start = address(range)](std::int64_t offset, std::int64_t bytes) {
        std::memset(start + offset, 0, bytes);
      });
    }
  }

  void write(DriverStream&, Range destination, const void* source) override {
    copy(address(destination), static_cast<const std::byte*>(source), destination.bytes);
  }
  void read(DriverStream&, void* destination, Range source) override {
    copy(static_cast<std::byte*>(destination), address(source), source.bytes);
  }
  void synchronize(DriverStream&) override {}

  std::unique_ptr<DriverEvent> record(DriverStream&) override { return std::make_unique<Event>(); }
  void wait(DriverStream&, DriverEvent&) override {}
  bool done(DriverEvent&) override { return true; }
  void synchronize(DriverEvent&) override {}
  double seconds_between(DriverEvent& start, DriverEvent& end) override {
    const auto elapsed = static_cast<Event&>(end).time - static_cast<Event&>(start).time;
    return std::chrono::duration<double>(elapsed).count();
  }

 private:
  std::string library_for(const std::string& name, const std::string& source,
                          KernelCache& cache) const {
    KernelCache::Bundled bundled = cache.find_bundled(Compiler::dialect(), source, host_.offers);
    if (bundled.binary) return std::move(*bundled.binary);
    std::optional<Compiler> compiler;
    try {
      compiler.emplace(host_.options);
    } catch (const DeviceError& absent) {
      if (bundled.problem.empty()) throw;
      fail<DeviceError>("kernel '{}': {}; export one from a like run on a like machine. {}", name,
                        bundled.problem, absent.what());
    }
    return cache.get(compiler->identity() + host_.features, source,
                     [&] { return compiler->compile(source); },
                     {.dialect = Compiler::dialect(),
                      .needs = compiler->has_own_machine_options() ? host_.offers : host_.needs});
  }

  void run(const Launch& launch, std::vector<std::uint64_t>& words) {
    const auto& kernel = static_cast<const CompiledKernel&>(*launch.kernel);
    const std::array<std::int64_t, 3> grid = launch.blocks;
    std::int64_t blocks = 0;
    if (__builtin_mul_overflow(grid[0] * grid[1], grid[2], &blocks)) {
      fail("kernel '{}': a grid of {} x {} x {} has 2^63 blocks or more; launch fewer", kernel.name,
           grid[0], grid[1], grid[2]);
    }
    if (thread_scratch() == nullptr) {
      fail<OutOfMemoryError>("kernel '{}': the host has no memory for a block's shared arrays",
                             kernel.name);
    }
    words.clear();
    for (const Argument& argument : launch.arguments) {
      if (const auto* range = std::get_if<Range>(&argument)) {
        words.push_back(reinterpret_cast<std::uintptr_t>(address(*range)));
        words.push_back(range->bytes);
      } else {
        words.push_back(std::get<ScalarBits>(argument).bits);
      }
    }
    // By value, so that a worker finds all of it in one cache line.
    const auto body = [entry = kernel.entry, arguments = words.data(), grid,
                       dynamic = launch.dynamic_shared_bytes](std::int64_t first,
                                                              std::int64_t end) {
      entry(arguments, grid.data(), first, end, thread_scratch(), dynamic);
    };
    if (static_cast<double>(blocks) * kernel.block_cost < kInlineCost) return body(0, blocks);
    pool_.run(blocks, body);
  }

  template <class Body>
  void for_pieces(std::int64_t bytes, const Body& body) {
    if (bytes == 0) return;
    pool_.run(ceil_div(bytes, kCopyBytes), [&](std::int64_t first, std::int64_t end) {
      body(first * kCopyBytes, std::min(end * kCopyBytes, bytes) - first * kCopyBytes);
    });
  }

  void copy(std::byte* to, const std::byte* from, std::int64_t bytes) {
    if (std::less()(to, from + bytes) && std::less()(from, to + bytes)) {
      std::memmove(to, from, bytes);
      return;
    }
    for_pieces(bytes, [&](std::int64_t offset, std::int64_t count) {
      std::memcpy(to + offset, from + offset, count);
    });
  }

  const Host host_ = inspect_host();
  ThreadPool pool_{host_.target.processors};
};

}  // namespace
}  // namespace cpu

runtime::Backend cpu_backend() {
  return {
      "cpu", [] { return 1; },
      [](int) -> std::unique_ptr<runtime::Driver> { return std::make_unique<cpu::CpuDriver>(); }};
}

}  // namespace heddle::drivers
