heddle_test(runtime
  SOURCES allocator_test.cpp device_test.cpp guard_test.cpp launch_test.cpp ordering_test.cpp
          peers_test.cpp profiler_test.cpp stream_test.cpp threads_test.cpp
  USES kernel runtime
  PRIVATE nlohmann_json::nlohmann_json)
# It fills a GPU's memory.
set_tests_properties(runtime PROPERTIES RUN_SERIAL ON)
add_subdirectory(cache)
add_subdirectory(tuning)
