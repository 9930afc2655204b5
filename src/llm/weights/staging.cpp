#include "llm/weights/staging.h"

#include <unistd.h>

#include "base/fail.h"
#include "base/files.h"

namespace heddle::llm {
namespace {

void require_written(const std::error_code& error, const std::filesystem::path& path) {
  if (error) fail<IoError>("save: cannot write {}: {}", path.string(), error.message());
}

bool make_folders(const std::filesystem::path& path) {
  std::error_code error;
  const bool is_new = std::filesystem::create_directories(path, error);
  require_written(error, path);
  return is_new;
}

}  // namespace

Staging::Staging(const std::string& folder)
    : folder_(folder), stage_(folder_ / ".heddle-saving"), made_folder_(make_folders(folder_)) {
  if (!lock_.try_take(folder)) fail<IoError>("save: another model is being saved into {}", folder);
  std::error_code ignored;
  std::filesystem::remove_all(stage_, ignored);
}

Staging::~Staging() {
  std::error_code ignored;
  if (!is_only_copy_) std::filesystem::remove_all(stage_, ignored);
  // This leaves a folder that has files.
  if (made_folder_) rmdir(folder_.c_str());
}

std::string Staging::add(const std::string& name) {
  std::error_code ignored;
  if (std::filesystem::is_directory(std::filesystem::symlink_status(folder_ / name, ignored)))
    require_written(std::make_error_code(std::errc::is_a_directory), folder_ / name);
  make_folders((stage_ / name).parent_path());
  names_.push_back(name);
  return stage_ / name;
}

void Staging::publish(const std::vector<std::string>& outdated) {
  for (const std::string& name : names_) make_folders((folder_ / name).parent_path());
  const auto require_placed = [&](const std::error_code& error, const std::string& name) {
    if (!error) return;
    fail<IoError>("save: cannot replace {}: {}; the new files that are not in place are in {}",
                  (folder_ / name).string(), error.message(), stage_.string());
  };
  is_only_copy_ = true;
  std::error_code error;
  for (const std::string& name : outdated) {
    std::filesystem::remove(folder_ / name, error);
    require_placed(error, name);
  }
  for (const std::string& name : names_) {
    std::filesystem::rename(stage_ / name, folder_ / name, error);
    require_placed(error, name);
  }
  is_only_copy_ = false;
  make_durable(folder_);
}

}  // namespace heddle::llm
