#include "runtime/tuning/explore.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "runtime/callbacks.h"
#include "runtime/device_state.h"
#include "runtime/tuning/scratch.h"

namespace heddle::autotune {
namespace {

// A shorter sample is mostly the cost of its events, so a quick run is repeated within it.
constexpr double kLeastSampleSeconds = 200e-6;
constexpr double kMostRepeats = 64;

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   place - static_cast<double>(below));
}

void judge(Trial& trial, Verdict verdict, std::string detail) {
  trial.verdict = verdict;
  trial.detail = std::move(detail);
}

/// The candidates to try. The trials of the rest say why they are not.
std::vector<std::size_t> choose_entrants(const Call& call, const Policy& policy,
                                         std::vector<Trial>& trials) {
  std::vector<std::size_t> entrants;
  for (std::size_t i = 1; i < trials.size(); ++i) {
    if (call.suits && !call.suits(i)) {
      judge(trials[i], Verdict::unsuited, "");
    } else if (const auto bytes = workspace_bytes(call, i); bytes > policy.max_workspace_bytes) {
      judge(trials[i], Verdict::no_memory,
            fmt::format("its workspace of {} bytes is over the cap of {}", bytes,
                        policy.max_workspace_bytes));
    } else if (std::ssize(entrants) == policy.max_candidates) {
      judge(trials[i], Verdict::not_tried, fmt::format("the policy allows {}", entrants.size()));
    } else {
      entrants.push_back(i);
    }
  }
  return entrants;
}

class Exploration {
 public:
  Exploration(const Stream& stream, const Call& call, const Launcher& launch, const Policy& policy)
      : stream_(stream), call_(call), launch_(launch), policy_(policy) {}

  /// Whether the reference's results can tell a right candidate from a wrong one.
  bool run_reference() {
    for (const std::byte fill : kFills) expected_.push_back(results(reference_, fill));
    if (!scratch_.shows_work(kFills.back(), expected_.back(), policy_)) return false;
    // A run in place starts from restored data, so that no counter or sum runs away.
    if (!scratch_.in_place()) {
      const double seconds = std::max(sample(reference_), kLeastSampleSeconds / kMostRepeats);
      repeats_ = static_cast<int>(std::ceil(kLeastSampleSeconds / seconds));
    }
    return true;
  }

  void try_all(const std::vector<std::size_t>& entrants, std::vector<Trial>& trials) {
    for (const std::size_t i : entrants) {
      Trial& trial = trials[i];
      try {
        try_one(i, trial);
        continue;
      } catch (const OutOfMemoryError& error) {
        judge(trial, Verdict::no_memory, error.what());
        ran_short_ = true;
      } catch (const KernelError& error) {
        judge(trial, Verdict::failed, error.what());
        // Another thread's kernel on this stream may have made the fault, which then must not
        // vanish.
        if (!faults_again(i))
          runtime::Access::state(stream_.device()).keep_fault(std::current_exception());
      } catch (const std::exception& error) {
        judge(trial, Verdict::failed, error.what());
      }
      drain();
    }
    if (reference_seconds_.empty()) return;
    trials.front().pairs = static_cast<int>(reference_seconds_.size());
    trials.front().seconds = quantile(reference_seconds_, 0.5);
  }

  /// Why a win of the reference would say more of this moment than of the candidates; else null.
  const char* hindrance(const std::vector<Trial>& trials) const {
    if (ran_short_) return "there was no room to try every candidate";
    const bool timed = std::any_of(trials.begin() + 1, trials.end(),
                                   [](const Trial& trial) { return trial.pairs > 0; });
    return ran_late_ && !timed ? "the time ran out before any candidate was timed" : nullptr;
  }

 private:
  bool faults_again(std::size_t index) const {
    drain();
    try {
      const Launch candidate{index, scratch_.operands(),
                             allocate_workspace(stream_, workspace_bytes(call_, index))};
      for (const std::byte fill : kFills) results(candidate, fill);
    } catch (const KernelError&) {
      return true;
    }
    return false;
  }

  void try_one(std::size_t index, Trial& trial) {
    if (out_of_time(trial)) return;
    const Launch candidate{index, scratch_.operands(),
                           allocate_workspace(stream_, workspace_bytes(call_, index))};
    for (std::size_t i = 0; i < kFills.size(); ++i) {
      const auto difference =
          scratch_.find_difference(results(candidate, kFills.at(i)), expected_[i], policy_);
      if (difference) return judge(trial, Verdict::wrong, *difference);
    }
    race(candidate, trial);
  }

  void race(const Launch& candidate, Trial& trial) {
    for (int i = 0; i < policy_.warm_ups; ++i) {
      sample(reference_);
      sample(candidate);
    }
    std::vector<double> own;
    std::vector<double> gains;
    for (int pair = 0; pair < policy_.pairs; ++pair) {
      if (out_of_time(trial)) return;
      // Each goes first in turn, so that neither a drifting clock nor a warm cache favours one.
      if (pair % 2 == 1) own.push_back(sample(candidate));
      const double reference = reference_seconds_.emplace_back(sample(reference_));
      if (pair % 2 == 0) own.push_back(sample(candidate));
      gains.push_back(reference > 0 ? 1 - own.back() / reference : 0);
    }
    trial.pairs = policy_.pairs;
    trial.seconds = quantile(own, 0.5);
    trial.gain = quantile(gains, 0.5);
    trial.spread = (quantile(gains, 0.75) - quantile(gains, 0.25)) / 2;
    if (trial.gain < policy_.min_gain) {
      trial.verdict = Verdict::small_gain;
    } else {
      trial.verdict = trial.spread > policy_.max_spread ? Verdict::unsteady : Verdict::beaten;
    }
  }

  Scratch::Images results(const Launch& which, std::byte fill) const {
    scratch_.prepare(fill);
    if (which.workspace.defined())
      stream_.write(which.workspace, Image(which.workspace.size(), fill).data());
    launch_(which);
    return scratch_.download();
  }

  /// The seconds of one run.
  double sample(const Launch& which) const {
    scratch_.restore();
    const Event start = stream_.record();
    for (int i = 0; i < repeats_; ++i) launch_(which);
    return stream_.record().seconds_since(start) / repeats_;
  }

  bool out_of_time(Trial& trial) {
    if (stream_.record().seconds_since(start_) < policy_.budget_seconds) return false;
    ran_late_ = true;
    judge(trial, Verdict::not_tried,
          fmt::format("the budget of {} s ran out", policy_.budget_seconds));
    return true;
  }

  /// Keeps a failed candidate's faults from the caller's next wait. A broken device still throws.
  void drain() const {
    try {
      stream_.synchronize();
    } catch (const KernelError&) {
      stream_.synchronize();
    }
  }

  const Stream& stream_;
  const Call& call_;
  const Launcher& launch_;
  const Policy& policy_;
  const Event start_ = stream_.record();
  const Scratch scratch_{stream_, call_};
  const Launch reference_{0, scratch_.operands(),
                          allocate_workspace(stream_, workspace_bytes(call_, 0))};
  std::vector<Scratch::Images> expected_;  // For each fill.
  std::vector<double> reference_seconds_;
  int repeats_ = 1;
  bool ran_short_ = false;
  bool ran_late_ = false;
};

/// Until now, every candidate that could win counts as beaten.
void name_winner(Report& report, const Policy& policy) {
  Trial* best = &report.trials.front();
  for (Trial& trial : report.trials) {
    if (trial.verdict != Verdict::beaten) continue;
    if (best->verdict == Verdict::reference || trial.gain > best->gain) best = &trial;
  }
  report.winner = best->candidate.name;
  if (report.trials.front().pairs == 0) {
    report.reason = "no other candidate was timed";
    return;
  }
  if (best->verdict == Verdict::reference) {
    report.reason =
        fmt::format("no other candidate gained {:.3g}% with a spread of at most {:.3g}%",
                    100 * policy.min_gain, 100 * policy.max_spread);
    return;
  }
  best->verdict = Verdict::won;
  report.reason =
      fmt::format("it gained {:.1f}% in the median of {} pairs, with a spread of {:.1f}%",
                  100 * best->gain, best->pairs, 100 * best->spread);
}

}  // namespace

std::int64_t workspace_bytes(const Call& call, std::size_t candidate) {
  const std::int64_t bytes = call.workspace_bytes ? call.workspace_bytes(candidate) : 0;
  HEDDLE_REQUIRE(bytes >= 0, "autotune: candidate {} asks for a workspace of {} bytes", candidate,
                 bytes);
  return bytes;
}

AnyBuffer allocate_workspace(const Stream& stream, std::int64_t bytes) {
  return bytes > 0 ? stream.allocate(DType::u8, bytes) : AnyBuffer();
}

void explore(const Stream& stream, const Call& call, const Launcher& launch, const Policy& policy,
             Report& report) {
  const std::vector<std::size_t> entrants = choose_entrants(call, policy, report.trials);
  if (entrants.empty()) return name_winner(report, policy);
  // The caller's own work runs and fails here, where it is not taken for a candidate's.
  stream.synchronize();
  // A listener's work would be timed, and its exception taken for a candidate's.
  const runtime::QuietListeners quiet;
  // Nothing that is allocated from here on is worth the user's out-of-memory policy.
  const runtime::Callback no_policy;
  try {
    Exploration exploration(stream, call, launch, policy);
    if (!exploration.run_reference()) {
      report.reason = "on this data, a candidate that did nothing would pass for right";
      return;
    }
    exploration.try_all(entrants, report.trials);
    const char* hindrance = exploration.hindrance(report.trials);
    if (hindrance && std::ranges::count(report.trials, Verdict::beaten, &Trial::verdict) == 0) {
      report.reason = hindrance;
      return;
    }
  } catch (const OutOfMemoryError& error) {
    report.reason = fmt::format("there is no room to try the reference: {}", error.what());
    return;
  }
  name_winner(report, policy);
}

}  // namespace heddle::autotune
