#include "runtime/tuning/explore.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/math.h"
#include "runtime/cache/compilation.h"
#include "runtime/callbacks.h"
#include "runtime/device_state.h"
#include "runtime/tuning/input_watch.h"
#include "runtime/tuning/scratch.h"

namespace heddle::autotune {
namespace {

// A shorter sample is mostly the cost of its events, so a quick run is repeated within it.
constexpr double kLeastSampleSeconds = 200e-6;
constexpr double kMostRepeats = 64;
// The host holds up to four images of the outputs. This admits 8192 by 8192 f32, with padding.
constexpr std::int64_t kMostCheckedMiB = 320;
constexpr const char* kRanLate = "the time ran out before any candidate was timed";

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
  Exploration(const Stream& stream, const Call& call, const Launcher& launch, const Policy& policy,
              Report& report)
      : stream_(stream), call_(call), launch_(launch), policy_(policy), report_(report) {}

  /// Fills in the trials. Says why they are no grounds for a decision, if they are not.
  std::optional<std::string> run(const std::vector<std::size_t>& entrants) {
    if (auto hindrance = run_reference()) return hindrance;
    for (const std::size_t i : entrants) {
      try_catching(i);
      require_inputs_intact(i);
    }
    if (!reference_seconds_.empty()) {
      report_.trials.front().pairs = static_cast<int>(reference_seconds_.size());
      report_.trials.front().seconds = quantile(reference_seconds_, 0.5);
    }
    return hindrance();
  }

 private:
  std::optional<std::string> run_reference() {
    for (const std::byte fill : kFills) {
      if (out_of_time()) return kRanLate;
      expected_.push_back(results(reference_, fill));
    }
    if (const auto idle = scratch_.find_idle_output(expected_.back(), policy_)) {
      return fmt::format(
          "on this data, a candidate that did nothing to operand {} would pass for right", *idle);
    }
    if (out_of_time()) return kRanLate;
    // A run in place starts from restored data, so that no counter or sum runs away.
    if (!scratch_.in_place()) {
      const double seconds = std::max(sample(reference_), kLeastSampleSeconds / kMostRepeats);
      repeats_ = static_cast<int>(std::ceil(kLeastSampleSeconds / seconds));
    }
    return std::nullopt;
  }

  /// Why the outcome would say more of this moment than of the candidates.
  std::optional<std::string> hindrance() const {
    if (uncompiled_) return uncompiled_->candidate.name + " could not be compiled";
    if (std::ranges::count(report_.trials, Verdict::beaten, &Trial::verdict) > 0)
      return std::nullopt;
    if (ran_short_) return "there was no room to try every candidate";
    const bool timed = std::any_of(report_.trials.begin() + 1, report_.trials.end(),
                                   [](const Trial& trial) { return trial.pairs > 0; });
    if (ran_late_ && !timed) return kRanLate;
    return std::nullopt;
  }

  void try_catching(std::size_t index) {
    Trial& trial = report_.trials[index];
    const std::int64_t failures = runtime::cache::failed_compilations();
    try {
      return try_one(index, trial);
    } catch (const OutOfMemoryError& error) {
      judge(trial, Verdict::no_memory, error.what());
      ran_short_ = true;
    } catch (const std::bad_alloc&) {
      judge(trial, Verdict::no_memory, "the host is out of memory");
      ran_short_ = true;
    } catch (const KernelError& error) {
      judge(trial, Verdict::failed, error.what());
      // Another thread's kernel on this stream may have made the fault, which then must not vanish.
      if (!faults_again(index))
        runtime::Access::state(stream_.device()).keep_fault(std::current_exception());
    } catch (const std::exception& error) {
      judge(trial, Verdict::failed, error.what());
      if (runtime::cache::failed_compilations() > failures) uncompiled_ = &trial;
    }
    drain();
  }

  bool faults_again(std::size_t index) {
    drain();
    require_inputs_intact(index);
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
      if (out_of_time(trial)) return;
    }
    race(candidate, trial);
  }

  void race(const Launch& candidate, Trial& trial) {
    for (int i = 0; i < policy_.warm_ups; ++i) {
      if (out_of_time(trial)) return;
      sample(reference_);
      sample(candidate);
    }
    std::vector<double> own;
    std::vector<double> references;
    std::vector<double> gains;
    for (int pair = 0; pair < policy_.pairs; ++pair) {
      if (out_of_time(trial)) return;
      // Each goes first in turn, so that neither a drifting clock nor a warm cache favours one.
      if (pair % 2 == 1) own.push_back(sample(candidate));
      const double reference = references.emplace_back(sample(reference_));
      if (pair % 2 == 0) own.push_back(sample(candidate));
      gains.push_back(reference > 0 ? 1 - own.back() / reference : 0);
    }
    reference_seconds_.insert(reference_seconds_.end(), references.begin(), references.end());
    trial.pairs = policy_.pairs;
    trial.seconds = quantile(own, 0.5);
    trial.reference_seconds = quantile(references, 0.5);
    trial.gain = quantile(gains, 0.5);
    trial.spread = (quantile(gains, 0.75) - quantile(gains, 0.25)) / 2;
    if (trial.gain < policy_.min_gain) {
      trial.verdict = Verdict::small_gain;
    } else {
      trial.verdict = trial.spread > policy_.max_spread ? Verdict::unsteady : Verdict::beaten;
    }
  }

  Scratch::Images results(const Launch& which, std::byte fill) {
    scratch_.prepare(fill);
    fill_bytes(stream_, which.workspace, fill);
    launch_(which);
    Scratch::Images images = scratch_.download();
    require_inputs_intact(which.candidate);  // At once, as a second run may undo the first's write.
    return images;
  }

  void require_inputs_intact(std::size_t candidate) {
    const auto changed = inputs_.find_changed();
    if (!changed) return;
    fail<KernelError>(
        "autotune: the candidate {} of {} changed operand {}, which is Use::read and has now lost "
        "its content; mend the candidate, or mark the operand Use::update",
        report_.trials[candidate].candidate.name, report_.operation, *changed);
  }

  /// The seconds of one run.
  double sample(const Launch& which) const {
    scratch_.restore();
    const Event start = stream_.record();
    for (int i = 0; i < repeats_; ++i) launch_(which);
    return stream_.record().seconds_since(start) / repeats_;
  }

  bool out_of_time() const {
    return stream_.record().seconds_since(start_) >= policy_.budget_seconds;
  }

  bool out_of_time(Trial& trial) {
    if (!out_of_time()) return false;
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
  Report& report_;
  const Event start_ = stream_.record();
  const Scratch scratch_{stream_, call_};
  InputWatch inputs_{stream_, call_, scratch_.operands()};
  const Launch reference_{0, scratch_.operands(),
                          allocate_workspace(stream_, workspace_bytes(call_, 0))};
  std::vector<Scratch::Images> expected_;  // For each fill.
  std::vector<double> reference_seconds_;
  int repeats_ = 1;
  const Trial* uncompiled_ = nullptr;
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
  report.relative_tolerance = policy.relative_tolerance;
  report.absolute_tolerance = policy.absolute_tolerance;
  if (entrants.empty()) return name_winner(report, policy);
  if (const auto mib = ceil_div(Scratch::bytes_for(call), std::int64_t{1} << 20);
      mib > kMostCheckedMiB) {
    report.reason = fmt::format("its outputs span {} MiB, and at most {} MiB can be checked", mib,
                                kMostCheckedMiB);
    return;
  }
  // The caller's own work runs and fails here, where it is not taken for a candidate's.
  stream.synchronize();
  // A listener's work would be timed, and its exception taken for a candidate's.
  const runtime::QuietListeners quiet;
  // Nothing that is allocated from here on is worth the user's out-of-memory policy.
  const runtime::Callback no_policy;
  try {
    const auto hindrance = Exploration(stream, call, launch, policy, report).run(entrants);
    if (!hindrance) return name_winner(report, policy);
    report.reason = *hindrance;
  } catch (const OutOfMemoryError& error) {
    report.reason = fmt::format("there is no room to try the reference: {}", error.what());
  } catch (const std::bad_alloc&) {
    report.reason = "the host has no room for the reference's results";
  }
}

}  // namespace heddle::autotune
