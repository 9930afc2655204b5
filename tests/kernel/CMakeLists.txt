heddle_test(kernel
  SOURCES arithmetic_test.cpp control_test.cpp memory_test.cpp misuse_test.cpp
  USES kernel)
if(HEDDLE_WITH_CUDA)
  target_sources(test_kernel PRIVATE features_test.cpp)
endif()

add_test(NAME kernel_native_if
  COMMAND "${CMAKE_CXX_COMPILER}" -std=c++20 -fsyntax-only "-I${PROJECT_SOURCE_DIR}/include"
          "${CMAKE_CURRENT_SOURCE_DIR}/native_if.cc")
set_tests_properties(kernel_native_if PROPERTIES PASS_REGULAR_EXPRESSION "use if_ in place of if")

heddle_test(functions SOURCES functions/accuracy.cpp functions/functions_test.cpp USES kernel)
