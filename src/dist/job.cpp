#include "dist/job.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "base/settings.h"
#include "dist/agreement.h"
#include "dist/control/assembly.h"
#include "runtime/no_capture.h"

namespace heddle::dist {
namespace {

constexpr int kMostRanks = 1024;
constexpr int kLongestTimeout = 365 * 24 * 3600;
constexpr std::size_t kLongestJobId = 1024;

void require_valid(const Rendezvous& job) {
  HEDDLE_REQUIRE(job.world_size >= 1 && job.world_size <= kMostRanks,
                 "rendezvous: the world size is {}, and must be from 1 to {}", job.world_size,
                 kMostRanks);
  HEDDLE_REQUIRE(job.rank >= 0 && job.rank < job.world_size,
                 "rendezvous: there is no rank {} in a world of {}", job.rank, job.world_size);
  HEDDLE_REQUIRE(job.local_rank.value_or(0) >= 0, "rendezvous: the local rank is {}",
                 *job.local_rank);
  HEDDLE_REQUIRE(job.port >= 1 && job.port <= 65535,
                 "rendezvous: the port is {}, and must be from 1 to 65535", job.port);
  HEDDLE_REQUIRE(!job.address.empty(), "rendezvous: the address is empty");
  HEDDLE_REQUIRE(job.job_id.size() <= kLongestJobId,
                 "rendezvous: the job id has {} bytes, and may have {}", job.job_id.size(),
                 kLongestJobId);
}

Seconds timeout_of(const GroupOptions& options) {
  const double seconds = options.timeout
                             ? *options.timeout
                             : integer_setting("HEDDLE_DIST_TIMEOUT", 600, 1, kLongestTimeout);
  HEDDLE_REQUIRE(seconds > 0 && seconds <= kLongestTimeout,
                 "rendezvous: the time-out is {} s, and must be above 0 and at most a year",
                 seconds);
  return Seconds(seconds);
}

std::optional<Backend> chosen_backend(const GroupOptions& options) {
  const std::optional<std::string> name = setting("HEDDLE_DIST_BACKEND");
  if (options.backend || !name) return options.backend;
  HEDDLE_REQUIRE(name == "gloo" || name == "nccl",
                 "HEDDLE_DIST_BACKEND is {:?}, and must be gloo or nccl", *name);
  return name == "gloo" ? Backend::gloo : Backend::nccl;
}

/// It opens no other device, as each would hold memory on a GPU that is another rank's.
Device device_for(std::optional<std::string> name, int local_rank) {
  if (!name) name = setting("HEDDLE_DEVICE");
  if (name && (name == "cpu" || name->find(':') != std::string::npos)) return Device(*name);
  try {
    return Device(fmt::format("{}:{}", name.value_or("cuda"), local_rank));
  } catch (const DeviceError& error) {
    if (!name && Device::best().name() == "cpu") return Device::best();
    if (local_rank == 0) throw;
    fail<DeviceError>("{}; it is for local rank {}, so start fewer ranks here, or name a device",
                      error.what(), local_rank);
  }
}

}  // namespace

Job::Job(const Rendezvous& rendezvous, const GroupOptions& options) : process_(getpid()) {
  runtime::require_no_capture("rendezvous", "join before it");
  require_valid(rendezvous);
  std::vector<int> ranks(rendezvous.world_size);
  std::iota(ranks.begin(), ranks.end(), 0);
  const auto mesh =
      std::make_shared<Mesh>(rendezvous.rank, rendezvous.world_size, timeout_of(options));
  world_ =
      teams_.emplace_back(std::make_shared<Team>(Membership{mesh, "", ranks, rendezvous.rank}));
  try {
    join(rendezvous, options);
  } catch (const std::exception&) {
    unattended([&] { close(); });
    throw;
  }
}

void Job::join(const Rendezvous& rendezvous, const GroupOptions& options) {
  const std::optional<Backend> chosen = chosen_backend(options);
  const bool checks = options.check ? *options.check : flag_setting("HEDDLE_DIST_CHECK", false);
  Seating seating;
  if (rendezvous.world_size > 1) {
    network_ = std::make_unique<Network>();
    seating = assemble(*network_, world_->membership().mesh, rendezvous);
  }
  const int local_rank = rendezvous.local_rank.value_or(seating.local_rank);
  std::optional<Device> device;
  const auto kinds = together(*world_, "rendezvous", "the choice of devices", [&] {
    device = device_for(options.device, local_rank);
    const bool is_cuda = device->name().starts_with("cuda:");
    HEDDLE_REQUIRE(is_cuda || chosen != Backend::nccl,
                   "rendezvous: NCCL needs a cuda device, and this rank has {}", device->name());
    return chosen == Backend::nccl ? "nccl" : is_cuda && !chosen ? "either" : "gloo";
  });
  for (const std::string& kind : kinds) can_use_nccl_.push_back(kind != "gloo");
  const auto place_of = [&](const char* kind) {
    return std::ranges::find(kinds, kind) - kinds.begin();
  };
  if (std::max(place_of("nccl"), place_of("gloo")) < std::ssize(kinds)) {
    fail<DistError>("rendezvous: rank {} asks for NCCL, but rank {} uses Gloo", place_of("nccl"),
                    place_of("gloo"));
  }
  world_->connect({seating.host, local_rank, *device, checks},
                  backend_of(world_->membership().world_ranks));
}

Backend Job::backend_of(const std::vector<int>& world_ranks) const {
  return std::ranges::all_of(world_ranks, [&](int rank) -> bool { return can_use_nccl_[rank]; })
             ? Backend::nccl
             : Backend::gloo;
}

// Ending them would wait for threads that only the parent has.
void Job::leave_to_parent() {
  static auto& kept = *new std::vector<std::shared_ptr<void>>;
  kept.emplace_back(std::move(network_));
  kept.insert(kept.end(), teams_.begin(), teams_.end());
}

Job::~Job() {
  if (getpid() != process_) {
    unattended([&] { leave_to_parent(); });
    return;
  }
  unattended([&] {
    if (std::uncaught_exceptions() > 0) abandon();
    close();
  });
}

std::shared_ptr<Team> Job::divide(Team& parent, const std::vector<int>& ranks) {
  const Membership& whole = parent.membership();
  const std::set<int> distinct(ranks.begin(), ranks.end());
  HEDDLE_REQUIRE(!ranks.empty() && distinct.size() == ranks.size() && *distinct.begin() >= 0 &&
                     *distinct.rbegin() < whole.size(),
                 "subgroup: [{}] are not one or more different ranks of a group of {}",
                 fmt::join(ranks, ", "), whole.size());
  parent.exchange("subgroup", fmt::format("subgroup [{}]", fmt::join(ranks, ", ")), "");
  Membership part{whole.mesh,
                  parent.name_subgroup(),
                  {},
                  static_cast<int>(std::ranges::find(ranks, whole.rank) - ranks.begin())};
  if (!distinct.contains(whole.rank)) return nullptr;
  for (const int rank : ranks) part.world_ranks.push_back(whole.world_ranks[rank]);
  auto team = std::make_shared<Team>(part);
  team->connect(parent.placement(), backend_of(part.world_ranks));
  const std::scoped_lock lock(mutex_);
  return teams_.emplace_back(team);
}

void Job::require_own_process(const char* operation) const {
  HEDDLE_REQUIRE(getpid() == process_, "{}: the group is that of the process that forked this one",
                 operation);
}

void Job::abandon() {
  if (getpid() != process_) return;
  const std::scoped_lock lock(mutex_);
  for (const auto& team : teams_) team->abandon();
}

void Job::close() {
  if (getpid() != process_) return;
  const std::scoped_lock lock(mutex_);
  if (teams_.empty()) return;
  Mesh& mesh = *world_->membership().mesh;
  std::exception_ptr failure;
  for (const auto& team : teams_) {
    try {
      team->drain();
    } catch (const std::exception&) {
      if (!failure) failure = std::current_exception();
    }
  }
  try {
    if (!failure && mesh.has_unheard_loss()) mesh.require_sound("close");
  } catch (const DistError&) {
    failure = std::current_exception();
  }
  mesh.leave();
  network_.reset();
  for (const auto& team : std::exchange(teams_, {})) team->disconnect();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace heddle::dist
