heddle_test(optim SOURCES optimizer_test.cpp USES optim nn)
if(HEDDLE_WITH_CUDA)
  target_sources(test_optim PRIVATE compile_test.cpp)
endif()

# Without serial_blocks, the cpu device runs the forms that are meant for a GPU.
if(HEDDLE_WITH_CPU)
  add_test(NAME optim_gpu_forms COMMAND test_optim "--gtest_filter=Optimizers.*")
  set_tests_properties(optim_gpu_forms PROPERTIES
    ENVIRONMENT "HEDDLE_DEVICE=cpu;HEDDLE_DISABLE_FEATURES=serial_blocks")
endif()
