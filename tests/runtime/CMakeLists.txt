heddle_test(runtime
  SOURCES device_test.cpp launch_test.cpp ordering_test.cpp
  USES kernel runtime)
add_subdirectory(cache)
