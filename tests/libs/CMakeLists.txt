heddle_test(libs
  SOURCES conv_test.cpp fft_test.cpp flash_test.cpp gemm_test.cpp grouped_test.cpp harness.cpp
          list_test.cpp paged_test.cpp sparse_test.cpp
          prim_test.cpp quantized_test.cpp rng_test.cpp rows_test.cpp tensor_cores_test.cpp
          tuning_test.cpp vectors_test.cpp
  USES libs)

add_test(NAME libs_unlisted
  COMMAND "${CMAKE_CXX_COMPILER}" -std=c++20 -fsyntax-only "-I${PROJECT_SOURCE_DIR}/include"
          "-I${PROJECT_SOURCE_DIR}/src" "${CMAKE_CURRENT_SOURCE_DIR}/unlisted.cc")
set_tests_properties(libs_unlisted PROPERTIES PASS_REGULAR_EXPRESSION "add_this_name_to_kKernels")

# Those that only compile are a test of their own, so that two cores share the work.
add_test(NAME libs_compile COMMAND test_libs "--gtest_filter=*/sm*:*/gfx942*:ListedKernels*/gfx*")
# Lavapipe takes minutes to compile the last four, and so does the C compiler for the GPUs' schedules,
# which `check` and lavapipe run too. Running the program itself includes them all.
set_tests_properties(libs PROPERTIES ENVIRONMENT
  "GTEST_FILTER=-*/sm*:*/gfx*:*/gpuschedules*:Tuned.*webgpu*:Gemm.Takes*webgpu*:Gemm.AddsALow*webgpu*:Paged.Decodes/webgpu*")
set_tests_properties(libs libs_compile PROPERTIES COST 100)

# Only the fuser makes kernels outside the list.
add_test(NAME libs_none_outside_the_list
  COMMAND grep -rnE "(^|[ (]|kernel::)(Any)?Kernel( [a-z_]+)?[{(]" --include=*.cpp --include=*.h
          --exclude-dir=ir --exclude-dir=codegen --exclude-dir=drivers --exclude-dir=kernel
          --exclude-dir=fuser --exclude=family.h "${PROJECT_SOURCE_DIR}/src")
set_tests_properties(libs_none_outside_the_list PROPERTIES PASS_REGULAR_EXPRESSION "^\n*$")
