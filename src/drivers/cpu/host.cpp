#include "drivers/cpu/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/fail.h"
#include "base/math.h"
#include "base/settings.h"
#include "drivers/cpu/instructions.h"

namespace heddle::drivers::cpu {
namespace {

using codegen::InstructionSet;

constexpr int kMaxThreads = 1024;

/// The value of the first line of /proc/cpuinfo that starts with `key`; empty without one.
std::string cpu_information(std::string_view key) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with(key) && colon != std::string::npos) return line.substr(colon + 2);
  }
  return {};
}

/// How many processors' time the control group in `folder` allows.
std::int64_t quota(const std::filesystem::path& folder) {
  std::int64_t time = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> time >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> time;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? ceil_div(time, period) : kMaxThreads;
}

int usable_processors() {
  std::int64_t count = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
#endif
  // Each line is "id:controllers:path". A limit on any group above ours holds for ours too.
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::size_t slash = line.find(":/");
    if (slash == std::string::npos) continue;
    const bool unified = line.starts_with("0::");
    if (!unified && line.substr(0, slash).find("cpu") == std::string::npos) continue;
    std::filesystem::path folder = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    count = std::min(count, quota(folder));
    for (const auto& name : std::filesystem::path(line.substr(slash + 2))) {
      count = std::min(count, quota(folder /= name));
    }
  }
  return static_cast<int>(std::clamp<std::int64_t>(count, 1, kMaxThreads));
}

InstructionSet best_instruction_set() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    return InstructionSet::avx512;
  }
  // Every processor with these two converts f16 as well.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return InstructionSet::avx2;
#endif
  return InstructionSet::portable;
}

InstructionSet chosen_instruction_set(InstructionSet best) {
  const std::optional<std::string> name = setting("HEDDLE_CPU_ISA");
  if (!name) return best;
  const auto name_of = [](InstructionSet set) { return codegen::cpu_target(set).architecture; };
  const auto* const set = std::ranges::find(codegen::kInstructionSets, *name, name_of);
  HEDDLE_REQUIRE(set != codegen::kInstructionSets.end(),
                 "HEDDLE_CPU_ISA: '{}' is not one of portable, avx2 and avx512", *name);
  HEDDLE_REQUIRE(*set <= best, "HEDDLE_CPU_ISA: this processor lacks {}; the best it has is {}",
                 *name, name_of(best));
  return *set;
}

void find_cache_sizes(Target& target) {
#ifdef _SC_LEVEL1_DCACHE_SIZE
  if (const long bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) target.l1_bytes = bytes;
  if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2_bytes = bytes;
#endif
}

}  // namespace

Host inspect_host() {
  const InstructionSet best = best_instruction_set();
  const InstructionSet set = chosen_instruction_set(best);
  Host host{.instruction_set = set, .model = cpu_information("model name")};
  if (host.model.empty()) host.model = "host processor";

  Target& target = host.target;
  target = codegen::cpu_target(set);
  target.processors = integer_setting("HEDDLE_NUM_THREADS", usable_processors(), 1, kMaxThreads);
  // Schedules follow the caches' sizes, and a named set is to give the same code on every machine.
  const bool for_this_machine = !setting("HEDDLE_CPU_ISA");
  if (for_this_machine) find_cache_sizes(target);
  host.needs = standard_instructions(set);
  host.offers = machine_instructions();

#if defined(__x86_64__)
  if (for_this_machine) {
    host.options = {"-march=native"};
    host.features = host.model + ' ' + cpu_information("flags");
    host.needs = host.offers;
  } else {
    constexpr std::array kLevels{"-march=x86-64", "-march=x86-64-v3", "-march=x86-64-v4"};
    host.options = {kLevels.at(static_cast<int>(set))};
  }
  // Else clang cuts 64-byte vectors in two on most Intel processors.
  if (set == InstructionSet::avx512) host.options.emplace_back("-mprefer-vector-width=512");
#elif defined(__aarch64__)
  // NEON is part of every such processor, so the compiler's default serves.
  target.vector_registers = 32;
#endif
  return host;
}

}  // namespace heddle::drivers::cpu
