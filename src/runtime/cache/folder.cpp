#include "runtime/cache/folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <filesystem>
#include <memory>

#include "base/fail.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/settings.h"
#include "runtime/cache/usage.h"

namespace heddle::runtime::cache {
namespace {

// Far more than any kernel's code. A larger file is damaged, and is not read into memory to see.
constexpr std::int64_t kLargestEntryBytes = 256 << 20;

/// An entry's file is this, then the entry. It covers the key, so a misplaced file fails it too.
std::string entry_checksum(const std::string& key, std::string_view entry) {
  return content_hash("entry " + key + content_hash(entry));
}

/// Empty unless it is a plain file of this user's. It is the open file that is judged, since the
/// owner of a folder above could exchange the cache's for another at any time.
std::string read_own_file(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return {};
  const std::unique_ptr<const int, void (*)(const int*)> closer(
      &file, [](const int* number) { close(*number); });
  struct stat status{};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
      status.st_size > kLargestEntryBytes) {
    return {};
  }
  std::string content(status.st_size, '\0');
  if (read(file, content.data(), content.size()) != status.st_size) return {};
  return content;
}

}  // namespace

std::int64_t size_limit() {
  const std::string text = setting("HEDDLE_CACHE_LIMIT").value_or("1G");
  std::int64_t count = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, count);
  std::string unit(stop, end);
  std::erase(unit, ' ');
  for (char& c : unit) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  int shift = 0;
  for (const std::string prefix : {"", "K", "M", "G", "T"}) {
    const bool matches =
        unit == prefix || unit == prefix + "B" || (shift > 0 && unit == prefix + "IB");
    if (matches && error == std::errc() && count >= 0 && count < std::int64_t{1} << (59 - shift))
      return count << shift;
    shift += 10;
  }
  fail("HEDDLE_CACHE_LIMIT: '{}' is not a size; give a whole number with a unit, as in 500M or 2G",
       text);
}

std::string Folder::problem_with_storing() const {
  const std::string problem = place_.problem_with_storing();
  return problem.empty() ? Usage::problem(path()) : problem;
}

std::optional<Entry> Folder::read(const std::string& key) const {
  if (!place_.usable()) return std::nullopt;
  const std::string content = read_own_file(path_of(key));
  if (content.size() < kHashDigits) return std::nullopt;
  std::string_view entry = std::string_view(content).substr(kHashDigits);
  if (!content.starts_with(entry_checksum(key, entry))) return std::nullopt;
  return take_entry(entry);
}

void Folder::mark_used(const std::string& key) const {
  // The file system's own clock is too coarse to order the entries of one run.
  std::error_code ignored;
  std::filesystem::last_write_time(path_of(key), std::chrono::file_clock::now(), ignored);
}

void Folder::store(const std::string& key, const Entry& entry, std::int64_t limit) {
  const std::string body = serialize(entry);
  const auto bytes = static_cast<std::int64_t>(kHashDigits + body.size());
  if (bytes > std::min(limit, kLargestEntryBytes) || !place_.prepare_to_write()) return;

  const Usage usage(path());
  std::optional<std::int64_t> used = usage.bytes();
  if (!usage.invalidate()) return;
  if (!used || *used + bytes > limit) {
    remove_temporary_files();
    // A tenth is left free, so that many stores pass before the next listing.
    used = trim(limit - std::max(limit / 10, bytes));
  }
  try {
    struct stat replaced{};
    if (lstat(path_of(key).c_str(), &replaced) != 0) replaced.st_size = 0;
    write_file_atomically(path_of(key), entry_checksum(key, body) + body);
    mark_used(key);
    // What was there may be damaged, and so not of the size that was counted.
    if (replaced.st_size != bytes) *used += bytes;
  } catch (const IoError&) {  // NOLINT(bugprone-empty-catch): it costs a later run a compilation.
  }
  usage.record(*used);
}

std::vector<Folder::File> Folder::list() const {
  std::vector<File> files;
  if (!place_.usable()) return files;
  for (std::string& name : place_.keyed_names()) {
    if (name.size() != kHashDigits) continue;
    struct stat status{};
    if (lstat(path_of(name).c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    std::error_code ignored;
    const auto time = std::filesystem::last_write_time(path_of(name), ignored);
    files.push_back({std::move(name), status.st_size,
                     static_cast<std::int64_t>(time.time_since_epoch().count())});
  }
  std::ranges::sort(files, {}, &File::last_use);
  return files;
}

std::int64_t Folder::clear() const {
  if (!place_.usable()) return 0;
  const Usage usage(path());
  usage.invalidate();
  remove_temporary_files();
  const std::vector<File> files = list();
  for (const File& file : files) {
    if (unlink(path_of(file.key).c_str()) == 0 || errno == ENOENT) continue;
    const std::string reason = std::generic_category().message(errno);
    fail<IoError>("kernel cache: cannot remove {}: {}", path_of(file.key), reason);
  }
  usage.record(0);
  return std::ssize(files);
}

// Writers hold the lock, so to its holder every temporary file is that of one who died.
void Folder::remove_temporary_files() const {
  for (const std::string& name : place_.keyed_names()) {
    if (name.ends_with(".tmp")) unlink(path_of(name).c_str());
  }
}

std::int64_t Folder::trim(std::int64_t most) const {
  const std::vector<File> files = list();
  std::int64_t used = 0;
  for (const File& file : files) used += file.bytes;
  for (const File& file : files) {
    if (used <= most) break;
    if (unlink(path_of(file.key).c_str()) == 0 || errno == ENOENT) used -= file.bytes;
  }
  return used;
}

}  // namespace heddle::runtime::cache
