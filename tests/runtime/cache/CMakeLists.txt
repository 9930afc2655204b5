heddle_test(cache SOURCES kernel_cache_test.cpp USES runtime)
