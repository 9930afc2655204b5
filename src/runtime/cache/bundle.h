// Bundles, whose format docs/kernel-cache.md gives.
#pragma once

#include <span>
#include <string>

#include "runtime/cache/entry.h"
#include "runtime/kernel_cache.h"

namespace heddle::runtime::cache {

std::string serialize_bundle(std::span<const Entry> entries);

/// Whether there is one to look in.
bool any_bundle();

/// Looks in the bundles that the program has loaded, and then in that of `HEDDLE_KERNEL_BUNDLE`.
KernelCache::Bundled search_bundles(const std::string& identity, std::string_view offers);

}  // namespace heddle::runtime::cache
