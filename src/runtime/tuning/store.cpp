#include "runtime/tuning/store.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "base/settings.h"
#include "runtime/tuning/folder.h"
#include "runtime/tuning/format.h"
#include "runtime/tuning/key.h"
#include "runtime/tuning/tolerance.h"

namespace heddle::autotune {
namespace {

Mode mode_from_setting() {
  const std::string name = setting("HEDDLE_AUTOTUNE").value_or("cached");
  if (name == "off") return Mode::off;
  if (name == "cached") return Mode::cached;
  if (name == "explore") return Mode::explore;
  fail("HEDDLE_AUTOTUNE: {:?} is not off, cached or explore", name);
}

void check_policy(const Policy& policy) {
  const auto at_least = [](const char* name, double value, double least) {
    HEDDLE_REQUIRE(value >= least, "autotune::set_policy: {} must be {} or more, not {}", name,
                   least, value);
  };
  at_least("warm_ups", policy.warm_ups, 0);
  at_least("pairs", policy.pairs, 3);
  at_least("max_candidates", policy.max_candidates, 0);
  at_least("budget_seconds", policy.budget_seconds, 0);
  at_least("max_workspace_bytes", static_cast<double>(policy.max_workspace_bytes), 0);
  at_least("max_spread", policy.max_spread, 0);
  at_least("relative_tolerance", policy.relative_tolerance.value_or(0), 0);
  at_least("absolute_tolerance", policy.absolute_tolerance, 0);
  at_least("expiry_seconds", policy.expiry_seconds, 0);
  HEDDLE_REQUIRE(std::isfinite(policy.relative_tolerance.value_or(0) + policy.absolute_tolerance),
                 "autotune::set_policy: the tolerances must be finite");
  HEDDLE_REQUIRE(
      policy.min_gain >= 0 && policy.min_gain < 1,
      "autotune::set_policy: min_gain is a share from 0 to below 1, such as 0.05, not {}",
      policy.min_gain);
}

}  // namespace

double present_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

bool Choice::holds() const {
  return std::isinf(expires_at) ? expires_at > 0 : present_time() < expires_at;
}

Store& Store::instance() {
  static Store& store = *new Store;
  return store;
}

Mode Store::current_mode() {
  if (!contents_.mode) contents_.mode = mode_from_setting();
  return *contents_.mode;
}

void Store::read_named_file() {
  if (contents_.named_file_read) return;
  // A bad file throws here every time, and is never taken for an empty one.
  const auto path = setting("HEDDLE_TUNING_FILE");
  const auto named = path ? read_decisions("HEDDLE_TUNING_FILE", *path) : std::vector<Report>();
  for (const Report& report : named) contents_.reports.try_emplace(key_of(report), report);
  contents_.named_file_read = true;
}

Choice Store::choice_of(const Report& report, const Call& call) const {
  if (report.winner.empty() || !is_strict_enough(report, contents_.policy, call)) return {};
  return {winner_index(report),
          static_cast<double>(report.decided_at) + contents_.policy.expiry_seconds};
}

Choice Store::choice_in_memory(const std::string& key, const Call& call) const {
  const auto found = contents_.reports.find(key);
  return found == contents_.reports.end() ? Choice{} : choice_of(found->second, call);
}

Choice Store::choice_in_cache(const Report& blank, const Call& call) {
  auto cached = contents_.uses_cache ? read_cached_decision(blank) : std::nullopt;
  if (!cached) return {};
  const Choice choice = choice_of(*cached, call);
  if (choice.holds()) contents_.reports[key_of(blank)] = std::move(*cached);
  return choice;
}

Mode Store::mode() {
  const std::lock_guard lock(mutex_);
  return current_mode();
}

void Store::set_mode(Mode mode) {
  const std::lock_guard lock(mutex_);
  contents_.mode = mode;
  ++store_generation;
}

Policy Store::policy() {
  const std::lock_guard lock(mutex_);
  return contents_.policy;
}

void Store::set_policy(const Policy& policy) {
  check_policy(policy);
  const std::lock_guard lock(mutex_);
  contents_.policy = policy;
  ++store_generation;
}

bool Store::concerns(const std::string& operation) {
  const std::lock_guard lock(mutex_);
  if (current_mode() == Mode::off) return false;
  read_named_file();
  const auto is_won = [&](const auto& entry) {
    const Report& report = entry.second;
    return report.operation == operation && report.build == build_name() &&
           winner_index(report) != 0;
  };
  if (current_mode() == Mode::explore || std::ranges::any_of(contents_.reports, is_won))
    return true;
  const auto [known, is_new] = contents_.has_cached_winner.try_emplace(operation);
  if (is_new) known->second = contents_.uses_cache && has_cached_winner(operation);
  return known->second;
}

Choice Store::choose(const Report& blank, const Call& call) {
  const std::lock_guard lock(mutex_);
  if (current_mode() == Mode::off) return {};
  read_named_file();
  Choice choice = choice_in_memory(key_of(blank), call);
  if (!choice.holds()) choice = choice_in_cache(blank, call);
  choice.may_explore = current_mode() == Mode::explore;
  choice.max_workspace_bytes = contents_.policy.max_workspace_bytes;
  return choice;
}

bool Store::should_explore(const Report& blank, const Call& call) {
  const std::string key = key_of(blank);
  const std::lock_guard lock(mutex_);
  if (!choice_in_memory(key, call).holds()) {
    if (!std::has_single_bit(++contents_.requests[key])) return false;
    if (!choice_in_cache(blank, call).holds()) return true;
  }
  // The caller's lookup is out of date.
  contents_.requests.erase(key);
  ++store_generation;
  return false;
}

std::vector<Report> Store::reports() {
  const std::lock_guard lock(mutex_);
  read_named_file();
  if (contents_.uses_cache && !std::exchange(contents_.whole_cache_read, true)) {
    for (const Report& report : read_cached_decisions())
      contents_.reports.try_emplace(key_of(report), report);
    ++store_generation;
  }
  std::vector<Report> all;
  all.reserve(contents_.reports.size());
  for (const auto& [key, report] : contents_.reports) all.push_back(report);
  return all;
}

bool Store::record(const Report& report) {
  const std::string key = key_of(report);
  const std::lock_guard lock(mutex_);
  contents_.reports[key] = report;
  ++store_generation;
  if (report.winner.empty()) return false;
  contents_.requests.erase(key);
  contents_.has_cached_winner.erase(report.operation);
  if (!contents_.uses_cache) return false;
  if (!std::exchange(contents_.cache_swept, true)) remove_abandoned_files();
  return cache_decision(report);
}

void Store::add(const std::vector<Report>& decisions) {
  const std::lock_guard lock(mutex_);
  for (const Report& report : decisions) contents_.reports[key_of(report)] = report;
  ++store_generation;
}

void Store::clear() {
  const std::lock_guard lock(mutex_);
  remove_cached_decisions();
  contents_.reports.clear();
  contents_.requests.clear();
  contents_.has_cached_winner.clear();
  contents_.named_file_read = true;
  ++store_generation;
}

Store::Contents Store::exchange(Contents contents) {
  const std::lock_guard lock(mutex_);
  ++store_generation;
  return std::exchange(contents_, std::move(contents));
}

Mode mode() { return Store::instance().mode(); }
void set_mode(Mode mode) { Store::instance().set_mode(mode); }
Policy policy() { return Store::instance().policy(); }
void set_policy(const Policy& policy) { Store::instance().set_policy(policy); }
std::vector<Report> reports() { return Store::instance().reports(); }
void reset() { Store::instance().exchange({}); }
void clear() { Store::instance().clear(); }

std::vector<Report> load(const std::string& path) {
  std::vector<Report> decisions = read_decisions("autotune::load", path);
  Store::instance().add(decisions);
  return decisions;
}

}  // namespace heddle::autotune
