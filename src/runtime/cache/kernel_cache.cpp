#include "runtime/kernel_cache.h"

#include "base/hash.h"
#include "runtime/cache/bundle.h"
#include "runtime/cache/claim.h"
#include "runtime/cache/compilation.h"
#include "runtime/cache/folder.h"
#include "runtime/driver.h"

namespace heddle::runtime {

bool KernelCache::has_bundles() { return cache::any_bundle(); }

KernelCache::Bundled KernelCache::find_bundled(std::string_view dialect, std::string_view source,
                                               std::string_view offers) {
  const std::string identity = cache::identity_of(dialect, source);
  Bundled found = cache::search_bundles(identity, offers);
  if (!found.binary) return found;
  ++from_bundles_;
  ++from_disk_;
  const std::string& dump_name = dump_name_.empty() ? identity : dump_name_;
  cache::dump(dump_name + ".source", source);
  cache::dump(dump_name + ".binary", *found.binary);
  return found;
}

std::string KernelCache::get(std::string_view toolchain, std::string_view source,
                             const std::function<std::string()>& compile,
                             const Portable& portable) {
  const std::int64_t limit = cache::size_limit();
  const std::string identity = cache::identity_of(portable.dialect, source);
  const std::string key =
      content_hash(identity + content_hash(toolchain) + content_hash(portable.needs));
  const std::string& dump_name = dump_name_.empty() ? identity : dump_name_;
  cache::dump(dump_name + ".source", source);  // First, as source that fails is wanted most.

  const cache::Claim claim(key);
  const cache::Folder folder;
  std::optional<cache::Entry> entry = folder.read(key);
  if (entry) {
    ++from_disk_;
    folder.mark_used(key);
  } else {
    entry = {identity, cache::plain_name(kernel_), std::string(portable.needs), compile()};
    ++compiled_;
    cache::Folder().store(key, *entry, limit);  // Inspected anew, after what may have been long.
  }
  cache::dump(dump_name + ".binary", entry->binary);
  return std::move(entry->binary);
}

std::string cached_binary(KernelCache& cache, std::string_view toolchain, std::string_view source,
                          const std::function<std::string()>& compile) {
  return cache.get(toolchain, source, compile);
}

void KernelCache::count(const KernelCache& other) {
  compiled_ += other.compiled_;
  from_disk_ += other.from_disk_;
  from_bundles_ += other.from_bundles_;
}

}  // namespace heddle::runtime
