heddle_test(tensor
  SOURCES
    autograd_test.cpp capture_test.cpp fused_layouts_test.cpp fused_reductions_test.cpp
    fusion_test.cpp indexing_test.cpp memory_test.cpp numerical_checks_test.cpp
    random_fusion_test.cpp tensor_test.cpp threads_test.cpp
  USES tensor)
# It is long, so it starts first and is not left to run alone at the end.
set_tests_properties(tensor PROPERTIES COST 100)
if(HEDDLE_WITH_CUDA)
  target_sources(test_tensor PRIVATE compile_test.cpp)
endif()

heddle_test(libraries SOURCES libraries_test.cpp USES tensor)

# Without serial_blocks, the cpu device runs the forms that are generated for a GPU.
if(HEDDLE_WITH_CPU)
  add_test(NAME tensor_gpu_forms COMMAND test_tensor "--gtest_filter=Fusion.*:Fused*:Tensors.*:Indexing.*-*ThirtyFirst*"
           WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(tensor_gpu_forms PROPERTIES
    ENVIRONMENT "HEDDLE_DEVICE=cpu;HEDDLE_DISABLE_FEATURES=serial_blocks")
endif()
