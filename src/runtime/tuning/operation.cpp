// The path of each call: from its signature to the candidate that runs.
#include <algorithm>
#include <set>

#include "base/fail.h"
#include "runtime/cache/compilation.h"
#include "runtime/callbacks.h"
#include "runtime/program.h"
#include "runtime/tuning/explore.h"
#include "runtime/tuning/key.h"
#include "runtime/tuning/store.h"

namespace heddle::autotune {
namespace {

// Bounds the memory of an operation whose shapes never repeat.
constexpr std::size_t kMostLookups = 4096;

void check_tuning_name(const std::string& name) {
  HEDDLE_REQUIRE(
      !name.empty() && std::ranges::all_of(name, [](char c) { return c >= ' ' && c <= '~'; }),
      "autotune: the name {:?} must be printable ASCII, and not empty", name);
}

/// Two explorations on one device would spoil each other's times. The second does not wait, as it
/// may be inside the first or hold a lock that the first needs: a later call will explore.
class ExploringTurn {
 public:
  explicit ExploringTurn(const Device& device) : device_(device) {
    const std::lock_guard lock(turns().mutex);
    granted_ = std::ranges::count(turns().devices, device) == 0;
    if (granted_) turns().devices.push_back(device);
  }
  ExploringTurn(const ExploringTurn&) = delete;
  ExploringTurn& operator=(const ExploringTurn&) = delete;
  ~ExploringTurn() {
    const std::lock_guard lock(turns().mutex);
    if (granted_) std::erase(turns().devices, device_);
  }

  bool granted() const { return granted_; }

 private:
  struct Turns {
    std::mutex mutex;
    std::vector<Device> devices;
  };
  static Turns& turns() {
    static Turns& all = *new Turns;
    return all;
  }

  Device device_;
  bool granted_;
};

/// The decided candidate with its workspace, unless this call cannot have them. It may differ in
/// size from the one that was explored, and memory may have run short since.
std::optional<Launch> prepare_winner(const Stream& stream, const Call& call, const Choice& choice) {
  if (choice.candidate == 0 || !choice.holds()) return std::nullopt;
  if (call.suits && !call.suits(choice.candidate)) return std::nullopt;
  const std::int64_t bytes = workspace_bytes(call, choice.candidate);
  if (bytes > choice.max_workspace_bytes) return std::nullopt;
  try {
    const runtime::NoPolicy no_policy;
    return Launch{choice.candidate, call.operands, allocate_workspace(stream, bytes)};
  } catch (const OutOfMemoryError&) {
    return std::nullopt;
  }
}

}  // namespace

struct Operation::State {
  Choice look_up(const Device& device, const Call& call) {
    std::vector<std::int64_t> signature = signature_of(device, call);
    const std::lock_guard lock(mutex);
    const std::uint64_t generation = store_generation;
    if (lookups_generation != generation || lookups.size() >= kMostLookups) lookups.clear();
    lookups_generation = generation;
    if (const auto found = lookups.find(signature); found != lookups.end()) return found->second;
    const Choice choice =
        Store::instance().choose(blank_report(name, candidates, device, call), call);
    return lookups.emplace(std::move(signature), choice).first->second;
  }

  void decide(const Stream& stream, const Call& call, const Launcher& launch) const {
    const ExploringTurn turn(stream.device());
    if (!turn.granted()) return;
    Store& store = Store::instance();
    Report report = blank_report(name, candidates, stream.device(), call);
    if (!store.should_explore(report, call)) return;
    explore(stream, call, launch, store.policy(), report);
    report.decided_at = static_cast<std::int64_t>(present_time());
    store.record(report);
  }

  /// A program that runs untuned may lack a compiler for the winner, and its user must learn why.
  void launch_winner(const Device& device, const Call& call, const Launcher& launch,
                     const Launch& winner) const {
    const std::int64_t failures = runtime::cache::failed_compilations();
    try {
      launch(winner);
    } catch (const OutOfMemoryError&) {
      throw;
    } catch (const DeviceError& error) {
      if (runtime::cache::failed_compilations() == failures) throw;
      fail<DeviceError>(
          "{}. A tuning decision runs {} for {} ({}); set HEDDLE_AUTOTUNE=off to run {} instead",
          error.what(), candidates[winner.candidate].name, name,
          blank_report(name, candidates, device, call).call, candidates.front().name);
    }
  }

  std::string name;
  std::vector<Candidate> candidates;
  /// Twice the store's generation when it was last asked, plus 1 if it concerned this operation.
  std::atomic<std::uint64_t> activity = 0;

  std::mutex mutex;
  std::map<std::vector<std::int64_t>, Choice> lookups;
  std::uint64_t lookups_generation = 0;
};

Operation::Operation(std::string name, std::vector<Candidate> candidates)
    : state_(std::make_shared<State>()) {
  check_tuning_name(name);
  HEDDLE_REQUIRE(!candidates.empty(), "autotune: {} has no candidates, and needs its reference",
                 name);
  std::set<std::string_view> names;
  for (const Candidate& candidate : candidates) {
    check_tuning_name(candidate.name);
    HEDDLE_REQUIRE(names.insert(candidate.name).second, "autotune: {} has two candidates named {}",
                   name, candidate.name);
  }
  state_->name = std::move(name);
  state_->candidates = std::move(candidates);
}

bool Operation::active() const {
  const std::uint64_t generation = store_generation;
  if (const std::uint64_t known = state_->activity; known / 2 == generation) return known % 2 == 1;
  const bool active = Store::instance().concerns(state_->name);
  state_->activity = 2 * generation + (active ? 1 : 0);
  return active;
}

void Operation::run(const Stream& stream, const Call& call, const Launcher& launch) const {
  HEDDLE_REQUIRE(launch, "autotune: {} was given no function to launch it", state_->name);
  HEDDLE_REQUIRE(
      std::ranges::any_of(call.operands,
                          [](const Operand& operand) { return operand.use != Use::read; }),
      "autotune: {} writes no operand; mark its outputs Use::write or Use::update", state_->name);
  if (active()) {
    Choice choice = state_->look_up(stream.device(), call);
    // A memory hook runs when memory is short, and should end soon.
    if (choice.may_explore && !choice.holds() && !runtime::is_capturing(stream) &&
        runtime::callback_depth() == 0) {
      state_->decide(stream, call, launch);
      choice = state_->look_up(stream.device(), call);
    }
    if (const auto winner = prepare_winner(stream, call, choice))
      return state_->launch_winner(stream.device(), call, launch, *winner);
  }
  launch({0, call.operands, allocate_workspace(stream, workspace_bytes(call, 0))});
}

}  // namespace heddle::autotune
