#include "runtime/tuning/folder.h"

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "base/fail.h"
#include "base/hash.h"
#include "runtime/cache/private_folder.h"
#include "runtime/tuning/format.h"
#include "runtime/tuning/key.h"

namespace heddle::autotune {
namespace {

using runtime::cache::PrivateFolder;

constexpr const char* kTuningFolder = "tuning";

std::string build_suffix() { return fmt::format(".{}.json", build_name()); }

std::string winner_suffix(const std::string& operation) {
  return ".won-" + content_hash(operation) + build_suffix();
}

std::string decision_file(const Report& report, bool has_winner) {
  return content_hash(key_of(report)) +
         (has_winner ? winner_suffix(report.operation) : build_suffix());
}

std::string decision_file(const Report& report) {
  return decision_file(report, winner_index(report) != 0);
}

/// Nothing for a file that is absent, damaged or under another's name.
std::optional<Report> read_decision_file(const PrivateFolder& folder, const std::string& name) {
  if (!folder.usable()) return std::nullopt;
  try {
    std::vector<Report> found = read_decisions("autotune", folder.path_of(name));
    if (found.size() != 1 || name != decision_file(found[0])) return std::nullopt;
    return std::move(found[0]);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<Report> read_cached_decisions() {
  const PrivateFolder folder(kTuningFolder);
  std::vector<Report> decisions;
  for (const std::string& name : folder.keyed_names()) {
    if (!name.ends_with(build_suffix())) continue;
    if (auto decision = read_decision_file(folder, name)) decisions.push_back(std::move(*decision));
  }
  // Where a key has two, the first counts, as in `read_cached_decision`.
  std::ranges::partition(decisions, [](const Report& one) { return winner_index(one) == 0; });
  return decisions;
}

std::optional<Report> read_cached_decision(const Report& blank) {
  const PrivateFolder folder(kTuningFolder);
  // A writer that died may have left both, and the reference is the safe one.
  auto decision = read_decision_file(folder, decision_file(blank, false));
  return decision ? decision : read_decision_file(folder, decision_file(blank, true));
}

bool has_cached_winner(const std::string& operation) {
  const std::string suffix = winner_suffix(operation);
  return std::ranges::any_of(PrivateFolder(kTuningFolder).keyed_names(),
                             [&](const std::string& name) { return name.ends_with(suffix); });
}

bool cache_decision(const Report& report) {
  PrivateFolder folder(kTuningFolder);
  if (!folder.prepare_to_write()) return false;
  try {
    save(folder.path_of(decision_file(report)), {report});
  } catch (const Error&) {
    return false;
  }
  std::error_code error;
  std::filesystem::remove(folder.path_of(decision_file(report, winner_index(report) == 0)), error);
  return !error;
}

// Writers take no lock, so only its age tells that a file's has died. One who was merely suspended
// loses that decision.
void remove_abandoned_files() {
  const PrivateFolder folder(kTuningFolder);
  const auto stale = std::chrono::file_clock::now() - std::chrono::minutes(1);
  for (const std::string& name : folder.keyed_names()) {
    if (!name.ends_with(".tmp")) continue;
    std::error_code ignored;
    if (std::filesystem::last_write_time(folder.path_of(name), ignored) < stale)
      std::filesystem::remove(folder.path_of(name), ignored);
  }
}

CachedDecisions count_cached_decisions() {
  const PrivateFolder folder(kTuningFolder);
  CachedDecisions found{.problem = folder.problem_with_storing()};
  for (const std::string& name : folder.keyed_names()) {
    std::error_code error;
    const std::uintmax_t bytes = std::filesystem::file_size(folder.path_of(name), error);
    if (error || !name.ends_with(".json")) continue;
    ++found.count;
    found.of_this_build += name.ends_with(build_suffix()) ? 1 : 0;
    found.bytes += static_cast<std::int64_t>(bytes);
  }
  return found;
}

std::int64_t remove_cached_decisions() {
  const PrivateFolder folder(kTuningFolder);
  std::int64_t count = 0;
  for (const std::string& name : folder.keyed_names()) {
    std::error_code error;
    if (std::filesystem::remove(folder.path_of(name), error) && name.ends_with(".json")) ++count;
    if (error)
      fail<IoError>("autotune::clear: cannot remove {}: {}", folder.path_of(name), error.message());
  }
  return count;
}

}  // namespace heddle::autotune
