heddle_test(tensor SOURCES capture_test.cpp fusion_test.cpp tensor_test.cpp USES tensor)
if(HEDDLE_WITH_CUDA)
  target_sources(test_tensor PRIVATE compile_test.cpp)
endif()
