heddle_test(cache
  SOURCES bundle_test.cpp disk_test.cpp eviction_test.cpp kernel_cache_test.cpp
  USES kernel runtime drivers)
if(HEDDLE_WITH_CPU)
  target_sources(test_cache PRIVATE cpu_test.cpp diagnostics_test.cpp)
endif()
if(HEDDLE_WITH_CUDA)
  target_sources(test_cache PRIVATE cuda_test.cpp)
endif()
if(HEDDLE_WITH_CHECK)
  target_sources(test_cache PRIVATE parallel_test.cpp)
  heddle_test(cache_tensor SOURCES tensor_test.cpp USES tensor drivers)
endif()
