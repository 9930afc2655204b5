// What each launcher tells its processes.
#include <heddle/dist/rendezvous.h>

#include <limits>

#include "base/fail.h"
#include "base/hash.h"
#include "base/settings.h"

namespace heddle::dist {
namespace {

/// The names of a launcher's variables.
struct Launcher {
  /// They are this launcher's only if it is set.
  const char* mark;
  const char* rank;
  const char* world_size;
  const char* local_rank;
  const char* local_size;
  std::array<const char*, 2> job_id;
};

// The innermost first: torchrun may be started by the others, and mpirun through srun.
constexpr std::array<Launcher, 4> kLaunchers{{
    {"RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", {"TORCHELASTIC_RUN_ID"}},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE"}},
    {"MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", {}},
    // A batch script has SLURM_PROCID too, but is no step.
    {"SLURM_STEP_NUM_TASKS",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_LOCALID",
     nullptr,
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
}};

// Ports are chosen from this many, below those that Linux gives to outgoing connections.
constexpr int kPortRange = 10000;

std::optional<int> number_in(const char* variable) {
  if (variable == nullptr || !setting(variable)) return std::nullopt;
  return integer_setting(variable, 0, 0, std::numeric_limits<int>::max());
}

int required_number(const Launcher& launcher, const char* variable) {
  HEDDLE_REQUIRE(setting(variable),
                 "rendezvous: {} is set, but {} is not; set both, or neither to run alone",
                 launcher.mark, variable);
  return *number_in(variable);
}

/// The first of a list in Slurm's form, such as "rack[1-2]-node[07-09,12],other".
std::string first_host(std::string_view list) {
  std::string host;
  for (std::size_t i = 0; i < list.size() && list[i] != ','; ++i) {
    if (list[i] != '[') {
      host += list[i];
      continue;
    }
    const std::size_t end = list.find(']', i);
    HEDDLE_REQUIRE(end != list.npos, "SLURM_STEP_NODELIST is {:?}, which lacks a ]", list);
    host += list.substr(i + 1, list.find_first_of(",-]", i) - i - 1);
    i = end;
  }
  return host;
}

std::string address_for(const Launcher& launcher, int world_size) {
  const bool is_slurm = &launcher == &kLaunchers.back();
  const bool is_one_machine = is_slurm ? number_in("SLURM_STEP_NUM_NODES") == 1
                                       : number_in(launcher.local_size) == world_size;
  if (is_one_machine || world_size == 1) return "127.0.0.1";
  if (const auto address = setting("MASTER_ADDR")) return *address;
  const std::optional<std::string> nodes = setting("SLURM_STEP_NODELIST");
  HEDDLE_REQUIRE(is_slurm && nodes,
                 "rendezvous: set MASTER_ADDR to the address of rank 0's machine");
  return first_host(*nodes);
}

int port_for(const std::string& job_id) {
  constexpr int kLastPort = 65535;
  if (const int own = integer_setting("HEDDLE_DIST_PORT", 0, 1, kLastPort); own != 0) return own;
  const int master = integer_setting("MASTER_PORT", 0, 1, kLastPort);
  if (master == 0) {
    if (job_id.empty()) return Rendezvous().port;
    return kPortRange + std::stoi(content_hash(job_id).substr(0, 7), nullptr, 16) % kPortRange;
  }
  if (!setting("TORCHELASTIC_RUN_ID")) return master;
  // torchrun's own store has that port. Jobs on neighbouring ports must not meet on this one.
  return (master / kPortRange == 1 ? 2 : 1) * kPortRange + master % kPortRange;
}

}  // namespace

std::optional<Rendezvous> Rendezvous::from_environment() {
  for (const Launcher& launcher : kLaunchers) {
    if (!setting(launcher.mark)) continue;
    // An interactive shell is no rank, though it was started as one.
    if (&launcher == &kLaunchers.back() && setting("SLURM_PTY_PORT")) break;
    Rendezvous found{.rank = required_number(launcher, launcher.rank),
                     .world_size = required_number(launcher, launcher.world_size),
                     .local_rank = number_in(launcher.local_rank)};
    for (const char* variable : launcher.job_id) {
      const auto part = variable != nullptr ? setting(variable) : std::nullopt;
      if (part) found.job_id += (found.job_id.empty() ? "" : ".") + *part;
    }
    found.job_id = setting("HEDDLE_DIST_JOB_ID").value_or(found.job_id);
    found.address = address_for(launcher, found.world_size);
    found.port = port_for(found.job_id);
    return found;
  }
  return std::nullopt;
}

}  // namespace heddle::dist
