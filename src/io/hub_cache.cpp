#include "io/hub_cache.h"

#include <algorithm>

#include "base/fail.h"
#include "base/files.h"
#include "base/settings.h"

namespace heddle::io {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> path_setting(const char* name) {
  const auto path = setting(name);
  const auto home = setting("HOME");
  if (path && home && path->starts_with("~/")) return *home + path->substr(1);
  return path;
}

std::optional<fs::path> hub_home() {
  if (auto home = path_setting("HF_HOME")) return home;
  if (const auto cache = user_cache_directory()) return fs::path(*cache) / "huggingface";
  return std::nullopt;
}

fs::path cache_root() {
  if (auto root = path_setting("HF_HUB_CACHE")) return *root;
  if (auto root = path_setting("HUGGINGFACE_HUB_CACHE")) return *root;
  if (const auto home = hub_home()) return *home / "hub";
  fail<IoError>("hub: there is no home folder for the cache; set HF_HOME");
}

std::string trimmed(std::string text) {
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  return text.erase(0, text.find_first_not_of(" \t\r\n"));
}

// Others who share the cache may read the record if they may read its folder.
void write_record(const fs::path& path, const std::string& content) {
  fs::create_directories(path.parent_path());
  write_file_atomically(path, content);
  const auto execute = fs::perms::owner_exec | fs::perms::group_exec | fs::perms::others_exec;
  fs::permissions(path, fs::status(path.parent_path()).permissions() & fs::perms::all & ~execute);
}

}  // namespace

std::string hub_token() {
  auto token = setting("HF_TOKEN");
  if (!token) {
    auto file = path_setting("HF_TOKEN_PATH");
    if (const auto home = hub_home(); !file && home) file = *home / "token";
    std::error_code ignored;
    if (file && fs::exists(*file, ignored)) token = read_file(*file);
  }
  std::string text = trimmed(token.value_or(""));
  HEDDLE_REQUIRE(std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; }),
                 "hub: the token holds a space or an unprintable character; check HF_TOKEN");
  return text;
}

bool is_hexadecimal(const std::string& text, std::size_t length) {
  return text.size() == length && text.find_first_not_of("0123456789abcdef") == text.npos;
}

HubCache::HubCache(const std::string& model) {
  std::string name = "models--" + model;
  if (const auto slash = name.find('/'); slash != name.npos) name.replace(slash, 1, "--");
  folder_ = cache_root() / name;
}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  if (!fs::is_regular_file(ref)) return std::nullopt;
  std::string commit = trimmed(read_file(ref));
  if (!is_commit(commit)) return std::nullopt;
  return commit;
}

void HubCache::record_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) != commit) write_record(folder_ / "refs" / revision, commit);
}

fs::path HubCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path HubCache::blob(const std::string& etag) const { return folder_ / "blobs" / etag; }

fs::path HubCache::lock(const std::string& etag) const {
  return folder_.parent_path() / ".locks" / folder_.filename() / (etag + ".lock");
}

void HubCache::link(const std::string& commit, const std::string& file,
                    const std::string& etag) const {
  const fs::path path = snapshot(commit) / file;
  fs::create_directories(path.parent_path());
  if (fs::is_symlink(path) && !fs::exists(path)) fs::remove(path);
  std::error_code error;
  fs::create_symlink(blob(etag).lexically_relative(path.parent_path()), path, error);
  // Another process may have made the same link first.
  if (error && !fs::exists(path)) {
    fail<IoError>("hub: cannot make the link {}: {}", path.string(), error.message());
  }
}

bool HubCache::is_absent(const std::string& commit, const std::string& file) const {
  return fs::exists(folder_ / ".no_exist" / commit / file);
}

void HubCache::record_absent(const std::string& commit, const std::string& file) const {
  // The record only saves a request, so a read-only cache does without it.
  try {
    write_record(folder_ / ".no_exist" / commit / file, "");
  } catch (const std::runtime_error&) {
    return;
  }
}

}  // namespace heddle::io
