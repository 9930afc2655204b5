heddle_test(runtime
  SOURCES device_test.cpp kernel_cache_test.cpp launch_test.cpp ordering_test.cpp
  USES kernel runtime)
