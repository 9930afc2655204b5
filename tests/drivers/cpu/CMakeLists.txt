heddle_test(cpu SOURCES random_kernel_test.cpp thread_pool_test.cpp vector_test.cpp USES drivers)
