set(cache_sources cache/kernel_cache.cpp)
