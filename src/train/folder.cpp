#include "train/folder.h"

#include <charconv>
#include <filesystem>

#include "base/fail.h"
#include "base/files.h"

namespace heddle::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "checkpoint-";
constexpr const char* kLock = "/.lock";
// What a crash leaves under this name is removed by the next save.
constexpr const char* kUnfinished = "/.unfinished";
// So is one that is whole, unless another rank has committed its own.
constexpr std::string_view kWaiting = ".waiting-";

void require_done(const std::error_code& error, std::string_view deed, const std::string& path) {
  if (error) fail<IoError>("cannot {} {}: {}", deed, path, error.message());
}

void remove_tree(const std::string& path) {
  std::error_code error;
  fs::remove_all(path, error);
  require_done(error, "remove", path);
}

void move_folder(const std::string& from, const std::string& to) {
  std::error_code error;
  fs::rename(from, to, error);
  require_done(error, "rename", from);
}

fs::path folder_of_rank(const fs::path& run, int rank, int ranks) {
  return run / fmt::format("rank-{}-of-{}", rank, ranks);
}

/// None where it is absent.
std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error))
    names.push_back(entry->path().filename().string());
  if (error != std::errc::no_such_file_or_directory) require_done(error, "list", folder);
  return names;
}

std::map<std::int64_t, std::string> numbered_in(const std::string& folder,
                                                std::string_view prefix) {
  std::map<std::int64_t, std::string> found;
  for (const std::string& name : names_in(folder)) {
    if (!name.starts_with(prefix)) continue;
    std::int32_t number = 0;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    // Only exactly the names that we give, since these get removed.
    if (number > 0 && name == fmt::format("{}{:06}", prefix, number))
      found[number] = (fs::path(folder) / name).string();
  }
  return found;
}

}  // namespace

RunFolder::RunFolder(const std::string& path, int rank, int ranks) : ranks_(ranks) {
  HEDDLE_REQUIRE(!path.empty(), "Checkpointer: the folder's name is empty");
  // The process may change its working folder.
  std::error_code error;
  const fs::path run = fs::absolute(path, error);
  require_done(error, "find", path);
  run_path_ = run;
  path_ = ranks == 1 ? run : folder_of_rank(run, rank, ranks);
}

std::map<std::int64_t, std::string> RunFolder::list() const { return numbered_in(path_, kPrefix); }

void RunFolder::require_same_ranks(const char* operation) const {
  const auto require = [&](std::string_view ranks, const std::string& folder) {
    HEDDLE_REQUIRE(ranks == std::to_string(ranks_) || numbered_in(folder, kPrefix).empty(),
                   "{}: {} holds a run of {} rank{}, and this one has {}; start as many, or use "
                   "another folder",
                   operation, run_path_, ranks, ranks == "1" ? "" : "s", ranks_);
  };
  require("1", run_path_);
  for (const std::string& name : names_in(run_path_)) {
    const std::size_t of = name.find("-of-");
    std::error_code ignored;
    const std::string folder = run_path_ + "/" + name;
    if (name.starts_with("rank-") && of != name.npos && fs::is_directory(folder, ignored))
      require(std::string_view(name).substr(of + 4), folder);
  }
}

std::int64_t RunFolder::latest() const {
  const auto all = list();
  return all.empty() ? 0 : all.rbegin()->first;
}

std::int64_t RunFolder::latest_in_sight() const {
  std::int64_t found = latest();
  if (found > 0 || ranks_ == 1) return found;
  for (int rank = 0; rank < ranks_; ++rank) {
    const auto all = numbered_in(folder_of_rank(run_path_, rank, ranks_), kPrefix);
    if (!all.empty()) found = std::max(found, all.rbegin()->first);
  }
  return found;
}

void RunFolder::claim() {
  if (lock_.is_held()) return;
  std::error_code error;
  if (fs::create_directories(path_, error)) {
    make_durable(run_path_);
    make_durable(run_path_ + "/..");
  }
  require_done(error, "make", path_);
  if (!lock_.try_take(path_ + kLock)) {
    fail<IoError>("save: another Checkpointer is saving into {}; give each run its own folder",
                  path_);
  }
}

std::string RunFolder::path_of(std::int64_t number, bool is_waiting) const {
  return fs::path(path_) / fmt::format("{}{:06}", is_waiting ? kWaiting : kPrefix, number);
}

void RunFolder::prepare(std::int64_t number,
                        const std::function<void(const std::string& folder)>& fill) const {
  for (const auto& stale : numbered_in(path_, kWaiting)) remove_tree(stale.second);
  const std::string unfinished = path_ + kUnfinished;
  remove_tree(unfinished);
  std::error_code error;
  fs::create_directory(unfinished, error);
  require_done(error, "make", unfinished);
  try {
    fill(unfinished);
    make_durable(unfinished);
    move_folder(unfinished, path_of(number, /*is_waiting=*/true));
  } catch (const std::exception&) {
    fs::remove_all(unfinished, error);
    throw;
  }
  make_durable(path_);
}

bool RunFolder::is_prepared(std::int64_t number) const {
  return numbered_in(path_, kWaiting).contains(number);
}

std::string RunFolder::commit(std::int64_t number) const {
  std::string finished = path_of(number, /*is_waiting=*/false);
  move_folder(path_of(number, /*is_waiting=*/true), finished);
  make_durable(path_);
  return finished;
}

void RunFolder::clear() const {
  for (const std::string_view prefix : {kPrefix, kWaiting}) {
    for (const auto& numbered : numbered_in(path_, prefix)) remove_tree(numbered.second);
  }
  for (const char* name : {kUnfinished, kLock}) remove_tree(path_ + name);
  std::error_code not_empty;
  for (const std::string& folder : {path_, run_path_}) {
    if (!fs::is_symlink(folder, not_empty)) fs::remove(folder, not_empty);
  }
}

void RunFolder::keep_latest(int count, std::int64_t spared) const {
  for (auto all = list(); std::ssize(all) > count; all.erase(all.begin())) {
    if (all.begin()->first == spared) continue;
    move_folder(all.begin()->second, path_ + kUnfinished);
    remove_tree(path_ + kUnfinished);
  }
}

}  // namespace heddle::train
