heddle_test(libs
  SOURCES attention_test.cpp gemm_test.cpp harness.cpp list_test.cpp rng_test.cpp rows_test.cpp
  USES libs)

add_test(NAME libs_unlisted
  COMMAND "${CMAKE_CXX_COMPILER}" -std=c++20 -fsyntax-only "-I${PROJECT_SOURCE_DIR}/include"
          "-I${PROJECT_SOURCE_DIR}/src" "${CMAKE_CURRENT_SOURCE_DIR}/unlisted.cc")
set_tests_properties(libs_unlisted PROPERTIES PASS_REGULAR_EXPRESSION "add_this_name_to_kKernels")

# Lavapipe takes minutes to compile these. Running the program itself includes them.
set_tests_properties(libs PROPERTIES ENVIRONMENT
  "GTEST_FILTER=-TunedGemm.*webgpu*:Gemm.Takes*webgpu*:Attention.Decodes/webgpu*")
