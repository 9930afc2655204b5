// A back end outside Heddle, for an imagined accelerator with one core, 1 GiB of memory that the
// host cannot address, and a C compiler. The host's own core and compiler play those parts.
#include "toy.h"

#include <dlfcn.h>

#include <heddle/driver.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace {

using namespace heddle;
using namespace heddle::runtime;
using Clock = std::chrono::steady_clock;

constexpr std::int64_t kMemoryBytes = 1 << 30;
constexpr std::int64_t kPageBytes = 4096;
constexpr char kCompiler[] =
    "cc -O1 -w -shared -fPIC -fwrapv -fno-strict-aliasing -flax-vector-conversions";

using Pages = std::unique_ptr<std::byte, decltype(&std::free)>;

Pages take_pages(std::int64_t bytes) {
  void* start = std::aligned_alloc(kPageBytes, (bytes / kPageBytes + 1) * kPageBytes);
  return {static_cast<std::byte*>(start), std::free};
}

// The storage contract: whole allocations, which the runtime cuts into buffers and keeps for as
// long as queued work uses them. With no `address()`, users get no pointers.
struct Memory : DriverMemory {
  Memory(std::int64_t bytes, std::atomic<std::int64_t>& held) : bytes(bytes), held(held) {
    held += bytes;
  }
  ~Memory() override { held -= bytes; }

  std::int64_t bytes;
  std::atomic<std::int64_t>& held;
  Pages pages = take_pages(bytes);
};

std::byte* at(const Range& range) {
  return range.memory ? static_cast<Memory*>(range.memory)->pages.get() + range.offset : nullptr;
}

/// A file in a folder of its own, which goes with it.
struct ScratchFile {
  ScratchFile() {
    if (mkdtemp(folder.data()) == nullptr) throw DeviceError("toy: cannot make a folder in /tmp");
  }
  ~ScratchFile() {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }
  std::string path() const { return folder + "/kernel"; }

  std::string folder = "/tmp/toy-XXXXXX";
};

std::string run_compiler(const std::string& source) {
  const ScratchFile file;
  std::ofstream(file.path() + ".c") << source;
  const std::string command = kCompiler + (" " + file.path() + ".c -lm -o " + file.path());
  if (std::system(command.c_str()) != 0) throw DeviceError("toy: this failed: " + command);
  std::ostringstream binary;
  binary << std::ifstream(file.path(), std::ios::binary).rdbuf();
  return binary.str();
}

struct Loaded : DriverKernel {
  Loaded(const std::string& binary, const std::string& symbol, std::int64_t scratch_bytes)
      : scratch_bytes(scratch_bytes) {
    const ScratchFile file;
    std::ofstream(file.path(), std::ios::binary) << binary;
    library = dlopen(file.path().c_str(), RTLD_NOW);
    if (library == nullptr) throw DeviceError(std::string("toy: ") + dlerror());
    entry = reinterpret_cast<codegen::CEntry>(dlsym(library, symbol.c_str()));
  }
  ~Loaded() override { dlclose(library); }

  std::int64_t scratch_bytes;
  void* library;
  codegen::CEntry entry;
};

struct Moment : DriverEvent {
  Clock::time_point time = Clock::now();
};

void run(const Launch& launch) {
  std::vector<std::uint64_t> words;
  for (const Argument& argument : launch.arguments) {
    if (const auto* range = std::get_if<Range>(&argument)) {
      words.push_back(reinterpret_cast<std::uintptr_t>(at(*range)));
      words.push_back(range->bytes);
    } else {
      words.push_back(std::get<ScalarBits>(argument).bits);
    }
  }
  const auto& kernel = static_cast<const Loaded&>(*launch.kernel);
  const Pages scratch = take_pages(kernel.scratch_bytes + launch.dynamic_shared_bytes);
  if (!scratch) throw OutOfMemoryError("toy: there is no memory for a block's shared arrays");
  const auto& grid = launch.blocks;
  if (grid[0] * grid[1] > INT64_MAX / grid[2]) throw ValueError("toy: the grid is too large");
  kernel.entry(words.data(), grid.data(), 0, grid[0] * grid[1] * grid[2], scratch.get(),
               launch.dynamic_shared_bytes);
}

// It runs each command at once, so there is never anything to wait for. Pools, budgets, graphs,
// `print`, `assert_` and the profiler all come from the runtime.
class Toy : public Driver {
 public:
  const Target& target() const override { return target_; }
  std::string description() const override { return "an imagined accelerator"; }
  MemoryInfo memory_info() const override { return {kMemoryBytes, kMemoryBytes - held_}; }

  std::unique_ptr<DriverMemory> allocate(std::int64_t bytes) override {
    if (bytes > kMemoryBytes - held_) return nullptr;
    auto memory = std::make_unique<Memory>(bytes, held_);
    return memory->pages ? std::move(memory) : nullptr;
  }

  // The compiler contract: IR in, something launchable out. A device with no C compiler would walk
  // `kernel.body` and print its own language.
  std::unique_ptr<DriverKernel> compile(const ir::Kernel& kernel, KernelCache& cache) override {
    const codegen::CProgram program = codegen::c_program(kernel, target_);
    const std::string binary = cached_binary(cache, kCompiler, program.source,
                                             [&] { return run_compiler(program.source); });
    return std::make_unique<Loaded>(binary, ir::symbol_name(kernel), program.scratch_bytes);
  }

  std::unique_ptr<DriverStream> create_stream(int /*priority*/) override {
    return std::make_unique<DriverStream>();
  }
  void submit(DriverStream& /*stream*/, const Command& command) override {
    if (const auto* launch = std::get_if<Launch>(&command)) {
      run(*launch);
    } else if (const auto* copy = std::get_if<Copy>(&command)) {
      std::memcpy(at(copy->destination), at(copy->source), copy->source.bytes);
    } else {
      const Range& range = std::get<Zero>(command).destination;
      std::memset(at(range), 0, range.bytes);
    }
  }
  void write(DriverStream& /*stream*/, Range destination, const void* source) override {
    std::memcpy(at(destination), source, destination.bytes);
  }
  void read(DriverStream& /*stream*/, void* destination, Range source) override {
    std::memcpy(destination, at(source), source.bytes);
  }
  void synchronize(DriverStream& /*stream*/) override {}

  std::unique_ptr<DriverEvent> record(DriverStream& /*stream*/) override {
    return std::make_unique<Moment>();
  }
  void wait(DriverStream& /*stream*/, DriverEvent& /*event*/) override {}
  bool done(DriverEvent& /*event*/) override { return true; }
  void synchronize(DriverEvent& /*event*/) override {}
  double seconds_between(DriverEvent& start, DriverEvent& end) override {
    const auto time = static_cast<Moment&>(end).time - static_cast<Moment&>(start).time;
    return std::chrono::duration<double>(time).count();
  }

 private:
  const Target target_ = codegen::c_target("toy");
  std::atomic<std::int64_t> held_ = 0;
};

}  // namespace

void register_toy() {
  register_backend({"toy", [] { return 1; }, [](int) { return std::make_unique<Toy>(); }});
}
