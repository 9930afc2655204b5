#include "runtime/kernel_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <optional>

#include "base/fail.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/settings.h"

namespace heddle::runtime {
namespace {

/// The folder of entries, made if need be. Entries are code that this process will run, so there
/// is none where another user could write to it.
std::optional<std::string> private_folder() {
  auto root = setting("HEDDLE_CACHE_DIR");
  if (!root) {
    root = user_cache_directory();
    if (!root) return std::nullopt;
    *root += "/heddle";
  }
  std::error_code ignored;
  std::filesystem::create_directories(*root, ignored);
  std::string folder = *root + "/kernels";
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  const bool is_private = stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
                          status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  if (!is_private) return std::nullopt;
  return folder;
}

/// An entry is this, then the binary. It covers the key, so a misplaced entry fails it too.
std::string checksum(const std::string& key, std::string_view binary) {
  return content_hash(key + content_hash(binary));
}

std::optional<std::string> load(const std::string& folder, const std::string& key) {
  try {
    const std::string entry = read_file(folder + "/" + key);
    if (entry.size() < key.size()) return std::nullopt;
    std::string binary = entry.substr(key.size());
    if (!entry.starts_with(checksum(key, binary))) return std::nullopt;
    return binary;
  } catch (const IoError&) {
    return std::nullopt;
  }
}

void store(const std::string& folder, const std::string& key, const std::string& binary) {
  try {
    write_file_atomically(folder + "/" + key, checksum(key, binary) + binary);
  } catch (const IoError&) {
    return;  // A full or read-only disk costs the next run a compilation.
  }
}

void dump(const std::string& name, std::string_view content) {
  const auto folder = setting("HEDDLE_DUMP_DIR");
  if (!folder) return;
  std::error_code ignored;
  std::filesystem::create_directories(*folder, ignored);
  write_file_atomically(*folder + "/" + name, content);
}

}  // namespace

std::string KernelCache::get(std::string_view toolchain, std::string_view source,
                             const std::function<std::string()>& compile) {
  const std::string key = content_hash(content_hash(toolchain) + content_hash(source));
  dump(key + ".source", source);  // First, as source that fails to compile is wanted most.
  const auto folder = private_folder();
  std::optional<std::string> binary = folder ? load(*folder, key) : std::nullopt;
  if (binary) {
    ++from_disk_;
  } else {
    binary = compile();
    ++compiled_;
    if (folder) store(*folder, key, *binary);
  }
  dump(key + ".binary", *binary);
  return std::move(*binary);
}

}  // namespace heddle::runtime
