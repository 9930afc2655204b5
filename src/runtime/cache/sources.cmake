set(cache_sources
  cache/bundle.cpp cache/claim.cpp cache/compilation.cpp cache/entry.cpp cache/folder.cpp
  cache/kernel_cache.cpp cache/management.cpp cache/private_folder.cpp cache/usage.cpp)
