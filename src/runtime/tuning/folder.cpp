#include "runtime/tuning/folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/fail.h"
#include "base/hash.h"
#include "base/settings.h"
#include "runtime/tuning/format.h"
#include "runtime/tuning/key.h"

namespace heddle::autotune {
namespace {

std::optional<std::filesystem::path> tuning_root() {
  if (const auto root = setting("HEDDLE_CACHE_DIR")) return *root + "/tuning";
  if (const auto root = user_cache_directory()) return *root + "/heddle/tuning";
  return std::nullopt;
}

/// This build's folder. A decision says which code runs, so there is none that others could write.
std::optional<std::filesystem::path> tuning_folder(bool create) {
  const auto root = tuning_root();
  if (!root) return std::nullopt;
  std::error_code ignored;
  if (create) std::filesystem::create_directories(root->parent_path(), ignored);
  for (const auto& folder : {*root, *root / build_name()}) {
    if (create) mkdir(folder.c_str(), S_IRWXU);
    struct stat status{};
    if (stat(folder.c_str(), &status) != 0 || status.st_uid != geteuid() ||
        (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
      return std::nullopt;
    }
  }
  return *root / build_name();
}

/// As many as can be listed.
std::vector<std::filesystem::path> paths_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

std::string decision_file(const std::string& key) { return content_hash(key) + ".json"; }

/// Nothing for a file that is damaged, unfinished or under another's name.
std::optional<Report> read_decision_file(const std::filesystem::path& path) {
  try {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(path, ignored)) return std::nullopt;
    std::vector<Report> found = read_decisions("autotune", path);
    if (found.size() != 1 || path.filename() != decision_file(key_of(found[0])))
      return std::nullopt;
    return std::move(found[0]);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<Report> read_cached_decisions() {
  std::vector<Report> decisions;
  const auto folder = tuning_folder(false);
  if (!folder) return decisions;
  for (const auto& file : paths_in(*folder)) {
    if (auto decision = read_decision_file(file)) decisions.push_back(std::move(*decision));
  }
  return decisions;
}

std::optional<Report> read_cached_decision(const std::string& key) {
  const auto folder = tuning_folder(false);
  return folder ? read_decision_file(*folder / decision_file(key)) : std::nullopt;
}

bool cache_decision(const Report& report) {
  const auto folder = tuning_folder(true);
  try {
    if (folder) save(*folder / decision_file(key_of(report)), {report});
    return folder.has_value();
  } catch (const Error&) {
    return false;
  }
}

void remove_cached_decisions() {
  const auto root = tuning_root();
  if (!root) return;
  // The cache may be any folder of the user's, so only files with our kind of name go.
  const std::size_t digits = content_hash("").size();
  std::error_code ignored;
  for (const auto& build : paths_in(*root)) {
    bool ours = false;
    for (const auto& file : paths_in(build)) {
      const std::string name = file.filename();
      if (name.find_first_not_of("0123456789abcdef") != digits ||
          !name.substr(digits).starts_with(".json")) {
        continue;
      }
      ours = true;
      std::error_code error;
      std::filesystem::remove(file, error);
      if (error)
        fail<IoError>("autotune::clear: cannot remove {}: {}", file.string(), error.message());
    }
    if (ours && std::filesystem::is_empty(build, ignored)) std::filesystem::remove(build, ignored);
  }
}

}  // namespace heddle::autotune
