add_library(hip_headers INTERFACE)
target_include_directories(hip_headers SYSTEM INTERFACE "${HEDDLE_HIP_INCLUDE}" "${HEDDLE_HIPRTC_INCLUDE}")
target_compile_definitions(hip_headers INTERFACE __HIP_PLATFORM_AMD__)

set(hip_stand_in "${CMAKE_CURRENT_BINARY_DIR}/rocm")
add_subdirectory(stand_in)

heddle_test(hip SOURCES code_test.cpp declarations_test.cpp driver_test.cpp
  USES kernel PRIVATE hip_headers ${CMAKE_DL_LIBS})
add_dependencies(test_hip stand_in_amdhip64 stand_in_hiprtc)
# A relative path lets ccache serve every checkout.
file(RELATIVE_PATH from_program "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" "${hip_stand_in}")
target_compile_definitions(test_hip PRIVATE "HEDDLE_STAND_IN=\"${from_program}\"")
if(HEDDLE_WITH_CHECK)
  target_sources(test_hip PRIVATE matrix_test.cpp)
endif()

# Runs what matches the filter in another suite, on one of the stand-in's GPUs.
function(heddle_test_on_stand_in suite ordinal filter)
  add_test(NAME ${suite}_on_hip${ordinal} COMMAND test_${suite} "--gtest_filter=${filter}"
           WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(${suite}_on_hip${ordinal} PROPERTIES FAIL_REGULAR_EXPRESSION "\\] 0 tests"
    ENVIRONMENT "ROCM_PATH=${hip_stand_in};HEDDLE_DEVICE=hip:${ordinal}")
endfunction()

# The first two are the conformance suite.
heddle_test_on_stand_in(runtime 0 "*hip0")
heddle_test_on_stand_in(kernel 0 "*hip0")
heddle_test_on_stand_in(kernel 2 "Algorithms.*hip2:Memory.*hip2:Tiles.*hip2")
heddle_test_on_stand_in(kernel 1 "Bounds.*hip1")
set_property(TEST kernel_on_hip1 APPEND PROPERTY ENVIRONMENT HEDDLE_CHECK_BOUNDS=1)
heddle_test_on_stand_in(functions 1 "*hip1")
heddle_test_on_stand_in(random 2 "*hip2")
heddle_test_on_stand_in(libs 1 "ListedKernels.*hip1:Paged.Decodes/hip1:Gemm.TakesAFewRows/hip1")
heddle_test_on_stand_in(tensor 1 "Capture.*hip1")
if(HEDDLE_WITH_CUDA)
  heddle_test_on_stand_in(cuda 1 "EveryOperation.*hip1")
endif()

# AMD's own runtime has every function that we look for, and without a GPU says so.
cmake_path(GET HEDDLE_HIPRTC PARENT_PATH rocm_libraries)
add_test(NAME hip_in_rocm COMMAND heddle_program devices)
# conda-forge builds it for a C++ library that may be newer than the system's.
file(GLOB newer "${rocm_libraries}/libstdc++.so.6")
set_tests_properties(hip_in_rocm PROPERTIES
  ENVIRONMENT "ROCM_PATH=${rocm_libraries}/..;LD_PRELOAD=${newer}"
  PASS_REGULAR_EXPRESSION "(found no GPU|hip:0)[^\n]*has not been run on AMD hardware")
