heddle_test(cpu
  SOURCES driver_test.cpp thread_pool_test.cpp threads_test.cpp
          vector_test.cpp
  USES kernel drivers)
