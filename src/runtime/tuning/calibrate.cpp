#include "runtime/tuning/calibrate.h"

#include <algorithm>

#include "runtime/tuning/key.h"
#include "runtime/tuning/store.h"

namespace heddle::autotune {
namespace {

/// Sets the process's store aside, for one that has only the given decisions and no files.
class IsolatedStore {
 public:
  explicit IsolatedStore(Mode mode, const std::vector<Report>& decisions = {}) {
    Store::Contents contents{
        .mode = mode, .policy = policy(), .named_file_read = true, .uses_cache = false};
    contents.policy.expiry_seconds = Policy{}.expiry_seconds;
    for (const Report& report : decisions) contents.reports.emplace(key_of(report), report);
    outer_ = Store::instance().exchange(std::move(contents));
  }
  IsolatedStore(const IsolatedStore&) = delete;
  IsolatedStore& operator=(const IsolatedStore&) = delete;
  ~IsolatedStore() { Store::instance().exchange(std::move(outer_)); }

 private:
  Store::Contents outer_;
};

void withdraw_winner(Report& report) {
  report.trials[winner_index(report)].verdict = Verdict::changed_results;
  report.reason = report.winner + " was faster, but changed the results of the whole";
  report.winner = report.trials.front().candidate.name;
}

void withdraw_those_that_change(const std::function<std::vector<std::int32_t>()>& results,
                                std::vector<Report>& reports) {
  const auto results_with = [&](const std::vector<Report>& decisions) {
    const IsolatedStore store(Mode::cached, decisions);
    return results();
  };
  const auto has_winner = [](const Report& report) { return winner_index(report) != 0; };
  if (std::ranges::none_of(reports, has_winner)) return;
  const std::vector<std::int32_t> untuned = results_with({});
  if (results_with(reports) == untuned) return;
  // Each is tried on top of those already kept, so the final set has been run as a whole.
  std::vector<Report> kept;
  for (Report& report : reports) {
    if (!has_winner(report)) continue;
    kept.push_back(report);
    if (results_with(kept) == untuned) continue;
    kept.pop_back();
    withdraw_winner(report);
  }
}

}  // namespace

Calibration calibrate(const std::function<void()>& exercise,
                      const std::function<std::vector<std::int32_t>()>& results) {
  Calibration calibration;
  {
    const IsolatedStore store(Mode::explore);
    exercise();
    calibration.reports = reports();
  }
  calibration.timed = std::ranges::any_of(
      calibration.reports, [](const Report& report) { return report.trials.front().pairs > 0; });
  if (!calibration.timed) return calibration;
  withdraw_those_that_change(results, calibration.reports);
  for (const Report& report : calibration.reports) {
    if (!report.winner.empty() && !Store::instance().record(report)) calibration.cached = false;
  }
  return calibration;
}

}  // namespace heddle::autotune
