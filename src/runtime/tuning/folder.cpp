#include "runtime/tuning/folder.h"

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
std::string decision_file(const std::string& key) { return content_hash(key) + build_suffix(); }

/// Nothing for a file that is absent, damaged or under another's name.
std::optional<Report> read_decision_file(const PrivateFolder& folder, const std::string& name) {
  if (!folder.usable()) return std::nullopt;
  try {
    std::vector<Report> found = read_decisions("autotune", folder.path_of(name));
    if (found.size() != 1 || name != decision_file(key_of(found[0]))) return std::nullopt;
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
  return decisions;
}

std::optional<Report> read_cached_decision(const std::string& key) {
  return read_decision_file(PrivateFolder(kTuningFolder), decision_file(key));
}

bool cache_decision(const Report& report) {
  PrivateFolder folder(kTuningFolder);
  if (!folder.prepare_to_write()) return false;
  try {
    save(folder.path_of(decision_file(key_of(report))), {report});
    return true;
  } catch (const Error&) {
    return false;
  }
}

void remove_cached_decisions() {
  const PrivateFolder folder(kTuningFolder);
  for (const std::string& name : folder.keyed_names()) {
    std::error_code error;
    std::filesystem::remove(folder.path_of(name), error);
    if (error)
      fail<IoError>("autotune::clear: cannot remove {}: {}", folder.path_of(name), error.message());
  }
}

}  // namespace heddle::autotune
