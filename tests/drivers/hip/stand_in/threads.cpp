#include "drivers/hip/stand_in/threads.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <cstring>

#include "drivers/hip/stand_in/support.h"

namespace stand_in {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kMostLanes = 64;
constexpr std::size_t kStackBytes = 256 << 10;
constexpr unsigned char kUnwritten = 0xff;  // NaNs.

enum class Status : std::uint8_t { ready, in_exchange, at_barrier, ended };

/// A jump costs no system call, unlike `swapcontext`, which only starts each fibre.
struct Fibre {
  std::jmp_buf place;
  bool started = false;
  Status status = Status::ended;
};

struct Wave {
  std::array<Offer, kMostLanes> offered;
  std::array<Offer, kMostLanes> gathered;  // Lanes read these while others offer their next.
  const char* instruction = nullptr;
};

struct Block {
  const Dispatch* dispatch = nullptr;
  Machine machine{};
  int current = 0;
  std::jmp_buf scheduler;
  std::array<Fibre, kMostThreads> fibres;
  std::array<Wave, kMostThreads / 32> waves;
} block;

void pause_as(Status status) {
  block.fibres[block.current].status = status;
  if (_setjmp(block.fibres[block.current].place) == 0) _longjmp(block.scheduler, 1);
}

void serve() {
  for (;;) {
    block.dispatch->kernel->run(block.dispatch->arguments.data());
    pause_as(Status::ended);
  }
}

void resume(int thread) {
  const auto& size = block.dispatch->block;
  block.current = thread;
  block.machine.lane = thread % block.machine.wave_size;
  block.machine.thread[0] = thread % size[0];
  block.machine.thread[1] = thread / size[0] % size[1];
  block.machine.thread[2] = thread / size[0] / size[1];
  if (_setjmp(block.scheduler) != 0) return;
  Fibre& fibre = block.fibres[thread];
  if (fibre.started) _longjmp(fibre.place, 1);
  fibre.started = true;
  ucontext_t start{};
  getcontext(&start);
  start.uc_stack = {.ss_sp = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
                    .ss_size = kStackBytes};
  require(start.uc_stack.ss_sp != MAP_FAILED, "cannot map a stack");
  makecontext(&start, serve, 0);
  setcontext(&start);
}

const Offer* offer(const char* instruction, const void* bytes, int size) {
  Wave& wave = block.waves[block.current / block.machine.wave_size];
  require(wave.instruction == nullptr || wave.instruction == instruction,
          "the lanes of a wave are at different instructions");
  wave.instruction = instruction;
  std::memcpy(wave.offered[block.machine.lane].bytes, bytes, size);
  pause_as(Status::in_exchange);
  return wave.gathered.data();
}

int count(int first, int end, Status status) {
  int found = 0;
  for (int thread = first; thread < end; ++thread)
    found += block.fibres[thread].status == status ? 1 : 0;
  return found;
}

void release(int first, int end) {
  for (int thread = first; thread < end; ++thread) block.fibres[thread].status = Status::ready;
}

void run_wave(int first, int end) {
  Wave& wave = block.waves[first / block.machine.wave_size];
  for (;;) {
    for (int thread = first; thread < end; ++thread) {
      if (block.fibres[thread].status == Status::ready) resume(thread);
    }
    if (count(first, end, Status::in_exchange) < end - first) return;
    wave.gathered = wave.offered;
    for (int lane = 0; lane < kMostLanes; ++lane) wave.gathered[lane].present = first + lane < end;
    wave.instruction = nullptr;
    release(first, end);
  }
}

void run_block(int threads) {
  release(0, threads);
  while (count(0, threads, Status::ended) < threads) {
    if (count(0, threads, Status::at_barrier) == threads) release(0, threads);
    require(count(0, threads, Status::ready) > 0, "some threads wait for others that never come");
    for (int first = 0; first < threads; first += block.machine.wave_size)
      run_wave(first, std::min(threads, first + block.machine.wave_size));
  }
}

}  // namespace

void run(const Dispatch& dispatch) {
  block.dispatch = &dispatch;
  block.machine = {.wave_size = dispatch.wave_size,
                   .exchange = offer,
                   .barrier = [] { pause_as(Status::at_barrier); },
                   .yield = [] { pause_as(Status::ready); },
                   .fail = [](const char* problem) { require(false, problem); }};
  *dispatch.kernel->machine = &block.machine;
  unsigned char* shared = dispatch.kernel->shared;
  std::memset(shared, kUnwritten, kSharedBytes);
  auto& [x, y, z] = block.machine.block;
  for (z = 0; z < dispatch.grid[2]; ++z) {
    for (y = 0; y < dispatch.grid[1]; ++y) {
      for (x = 0; x < dispatch.grid[0]; ++x) {
        run_block(static_cast<int>(dispatch.block[0] * dispatch.block[1] * dispatch.block[2]));
        std::memset(shared, kUnwritten, dispatch.shared_bytes);
      }
    }
  }
  require(std::memcmp(shared, shared + 1, kSharedBytes - 1) == 0 && shared[0] == kUnwritten,
          "a kernel wrote past the shared memory that its launch asked for");
}

}  // namespace stand_in
