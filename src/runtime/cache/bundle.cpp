#include "runtime/cache/bundle.h"

#include <heddle/runtime/kernel_cache.h>

#include <charconv>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/fail.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/settings.h"

namespace heddle::runtime::cache {
namespace {

constexpr std::string_view kBundleMagic = "heddle-kernel-bundle ";
constexpr int kBundleFormat = 1;

struct Bundle {
  std::string path;
  std::multimap<std::string, Entry> entries;  ///< By identity.
};
using Bundles = std::vector<std::shared_ptr<const Bundle>>;

[[noreturn]] void fail_damaged(const std::string& path) {
  fail("kernel bundle: {} is damaged or cut short; copy or export it again", path);
}

/// What follows the first line.
std::string_view after_format_line(const std::string& path, std::string_view bytes) {
  HEDDLE_REQUIRE(bytes.starts_with(kBundleMagic),
                 "kernel bundle: {} is not one; `heddle cache export FILE` makes one", path);
  bytes.remove_prefix(kBundleMagic.size());
  int format = 0;
  const char* stop = std::from_chars(bytes.data(), bytes.data() + bytes.size(), format).ptr;
  bytes.remove_prefix(stop - bytes.data());
  if (format < 1 || !bytes.starts_with('\n')) fail_damaged(path);
  if (format > kBundleFormat) {
    fail<UnsupportedError>(
        "kernel bundle: {} has format {}, and this release reads up to {}; update Heddle, or "
        "export it with this release",
        path, format, kBundleFormat);
  }
  return bytes.substr(1);
}

std::shared_ptr<const Bundle> read_bundle(const std::string& path) {
  std::error_code unknown;
  HEDDLE_REQUIRE(!std::filesystem::is_other(path, unknown),
                 "kernel bundle: {} is not a regular file; copy the bundle to one", path);
  std::optional<MappedFile> file;
  try {
    file.emplace(path);
  } catch (const IoError& error) {
    fail<IoError>("kernel bundle: {}", error.what());
  }
  std::string_view bytes =
      after_format_line(path, {reinterpret_cast<const char*>(file->data()), file->size()});
  const std::string_view checksum_line = bytes.substr(0, kHashDigits + 1);
  bytes.remove_prefix(checksum_line.size());
  if (checksum_line != content_hash(bytes) + '\n') fail_damaged(path);

  auto bundle = std::make_shared<Bundle>();
  bundle->path = path;
  while (!bytes.empty()) {
    std::optional<Entry> entry = take_entry(bytes);
    if (!entry || entry->needs.empty()) fail_damaged(path);
    const std::string identity = entry->identity;
    bundle->entries.emplace(identity, std::move(*entry));
  }
  return bundle;
}

class LoadedBundles {
 public:
  /// Never destroyed, as another thread may be compiling when the process exits.
  static LoadedBundles& instance() {
    static auto& bundles = *new LoadedBundles;
    return bundles;
  }

  /// It takes the place of one that was loaded from the same path.
  void add(std::shared_ptr<const Bundle> bundle) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(added_, [&](const auto& other) { return other->path == bundle->path; });
    added_.push_back(std::move(bundle));
  }

  Bundles all() {
    const std::optional<std::string> path = setting("HEDDLE_KERNEL_BUNDLE");
    const std::scoped_lock lock(mutex_);
    Bundles bundles = added_;
    if (path) {
      if (!from_setting_ || from_setting_->path != *path) from_setting_ = read_bundle(*path);
      bundles.push_back(from_setting_);
    }
    return bundles;
  }

 private:
  std::mutex mutex_;
  Bundles added_;
  std::shared_ptr<const Bundle> from_setting_;
};

}  // namespace

std::string serialize_bundle(std::span<const Entry> entries) {
  std::string body;
  for (const Entry& entry : entries) body += serialize(entry);
  return fmt::format("{}{}\n{}\n", kBundleMagic, kBundleFormat, content_hash(body)) + body;
}

bool any_bundle() { return !LoadedBundles::instance().all().empty(); }

KernelCache::Bundled search_bundles(const std::string& identity, std::string_view offers) {
  std::string paths;
  std::string unsuitable;
  for (const auto& bundle : LoadedBundles::instance().all()) {
    const auto [first, end] = bundle->entries.equal_range(identity);
    for (auto at = first; at != end; ++at) {
      const std::string unmet = unmet_needs(at->second.needs, offers);
      if (unmet.empty()) return {.binary = at->second.binary};
      unsuitable = fmt::format("its code in the bundle {} needs what this machine lacks ({})",
                               bundle->path, unmet);
    }
    paths += (paths.empty() ? "" : " or ") + bundle->path;
  }
  if (!unsuitable.empty() || paths.empty()) return {.problem = unsuitable};
  return {.problem = "it is not in the bundle " + paths};
}

}  // namespace heddle::runtime::cache

std::int64_t heddle::load_kernel_bundle(const std::string& path) {
  const auto bundle = runtime::cache::read_bundle(path);
  runtime::cache::LoadedBundles::instance().add(bundle);
  return std::ssize(bundle->entries);
}
