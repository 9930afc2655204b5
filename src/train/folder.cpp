#include "train/folder.h"

#include <charconv>
#include <filesystem>

#include "base/fail.h"
#include "base/files.h"

namespace heddle::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "checkpoint-";
// What a crash leaves under this name is removed by the next save.
constexpr const char* kUnfinished = "/.unfinished";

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

}  // namespace

RunFolder::RunFolder(const std::string& path) {
  HEDDLE_REQUIRE(!path.empty(), "Checkpointer: the folder's name is empty");
  // The process may change its working folder.
  std::error_code error;
  path_ = fs::absolute(path, error).string();
  require_done(error, "find", path);
}

std::map<std::int64_t, std::string> RunFolder::list() const {
  std::map<std::int64_t, std::string> found;
  std::error_code error;
  for (fs::directory_iterator entry(path_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (!name.starts_with(kPrefix)) continue;
    std::int32_t number = 0;
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), number);
    // Only exactly the names that `add` gives, since these get removed.
    if (number > 0 && name == fmt::format("{}{:06}", kPrefix, number))
      found[number] = entry->path().string();
  }
  if (error != std::errc::no_such_file_or_directory) require_done(error, "list", path_);
  return found;
}

std::int64_t RunFolder::latest() const {
  const auto all = list();
  return all.empty() ? 0 : all.rbegin()->first;
}

void RunFolder::claim() {
  if (lock_.is_held()) return;
  std::error_code error;
  if (fs::create_directories(path_, error)) make_durable(path_ + "/..");
  require_done(error, "make", path_);
  if (!lock_.try_take(path_ + "/.lock")) {
    fail<IoError>("save: another Checkpointer is saving into {}; give each run its own folder",
                  path_);
  }
}

std::string RunFolder::add(const std::function<void(const std::string& folder)>& fill) const {
  const std::int64_t number = latest() + 1;
  std::string finished = (fs::path(path_) / fmt::format("{}{:06}", kPrefix, number)).string();
  const std::string unfinished = path_ + kUnfinished;
  remove_tree(unfinished);
  std::error_code error;
  fs::create_directory(unfinished, error);
  require_done(error, "make", unfinished);
  try {
    fill(unfinished);
    make_durable(unfinished);
    move_folder(unfinished, finished);
  } catch (const std::exception&) {
    fs::remove_all(unfinished, error);
    throw;
  }
  make_durable(path_);
  return finished;
}

void RunFolder::keep_latest(int count, std::int64_t spared) const {
  for (auto all = list(); std::ssize(all) > count; all.erase(all.begin())) {
    if (all.begin()->first == spared) continue;
    move_folder(all.begin()->second, path_ + kUnfinished);
    remove_tree(path_ + kUnfinished);
  }
}

}  // namespace heddle::train
