// What `heddle cache` does.
#include <heddle/runtime/kernel_cache.h>

#include <map>
#include <tuple>

#include "base/fail.h"
#include "base/files.h"
#include "runtime/cache/bundle.h"
#include "runtime/cache/folder.h"

namespace heddle {
namespace {

runtime::cache::Folder usable_cache_folder() {
  runtime::cache::Folder folder;
  if (!folder.problem().empty()) {
    fail<IoError>("kernel cache: cannot use {}: {}",
                  folder.path().empty() ? "a folder" : folder.path(), folder.problem());
  }
  return folder;
}

}  // namespace

KernelCacheInfo kernel_cache_info() {
  const runtime::cache::Folder folder;
  KernelCacheInfo info{.folder = folder.path(),
                       .problem = folder.problem_with_storing(),
                       .limit_bytes = runtime::cache::size_limit()};
  for (const auto& file : folder.list()) {
    ++info.entries;
    info.bytes += file.bytes;
  }
  return info;
}

std::int64_t clear_kernel_cache() { return usable_cache_folder().clear(); }

std::int64_t export_kernel_bundle(const std::string& path) {
  using runtime::cache::Entry;
  HEDDLE_REQUIRE(!path.empty(), "kernel bundle: the path is empty; name a file");
  const runtime::cache::Folder folder = usable_cache_folder();
  // Of what several compilers made of one kernel, the one used last is kept. The map's order makes
  // the same kernels give the same file.
  std::map<std::tuple<std::string, std::string>, Entry> latest;
  for (const auto& file : folder.list()) {
    std::optional<Entry> entry = folder.read(file.key);
    if (!entry || entry->needs.empty()) continue;
    Entry& kept = latest[{entry->identity, entry->needs}];
    kept = std::move(*entry);
  }
  HEDDLE_REQUIRE(!latest.empty(),
                 "kernel bundle: the cache {} has no machine code to export; run the program first",
                 folder.path());
  std::vector<Entry> entries;
  entries.reserve(latest.size());
  for (auto& [key, entry] : latest) entries.push_back(std::move(entry));
  write_file_atomically(file_to_replace("kernel bundle", path),
                        runtime::cache::serialize_bundle(entries));
  return std::ssize(entries);
}

}  // namespace heddle
