heddle_test(cuda SOURCES compiler_test.cpp nvrtc_test.cpp operations_test.cpp USES kernel)
if(HEDDLE_WITH_CHECK)
  target_sources(test_cuda PRIVATE passes_test.cpp)
endif()
heddle_test(no_nvrtc SOURCES no_nvrtc_test.cpp USES llm)

# A GPU runs each suite through NVRTC where that is found. These run them through direct PTX too.
add_executable(on_gpu on_gpu.cpp)
heddle_configure_target(on_gpu)
target_link_libraries(on_gpu PRIVATE heddle::runtime)
target_compile_definitions(on_gpu PRIVATE HEDDLE_SKIPPED=77)
foreach(suite IN ITEMS cuda functions kernel libs llm random tensor)
  add_test(NAME ${suite}_through_ptx
    COMMAND on_gpu $<TARGET_FILE:test_${suite}> "--gtest_filter=-*sm_*:*gfx*"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(${suite}_through_ptx PROPERTIES
    ENVIRONMENT "HEDDLE_CUDA_COMPILER=ptx;HEDDLE_DEVICE=cuda:0" SKIP_RETURN_CODE 77)
endforeach()

# A newer GPU runs the code that an older one would get.
foreach(architecture IN ITEMS sm_75 sm_80 sm_89 sm_90)
  foreach(suite IN ITEMS functions kernel libs random)
    add_test(NAME ${suite}_as_${architecture}
      COMMAND on_gpu $<TARGET_FILE:test_${suite}> "--gtest_filter=-*sm_*:*gfx*"
      WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
    set_tests_properties(${suite}_as_${architecture} PROPERTIES
      ENVIRONMENT "HEDDLE_CUDA_ARCHITECTURE=${architecture};HEDDLE_DEVICE=cuda:0"
      SKIP_RETURN_CODE 77 SKIP_REGULAR_EXPRESSION "which this sm_[0-9a]+ cannot run")
  endforeach()
endforeach()

foreach(compiler IN ITEMS nvrtc ptx)
  add_test(NAME kernel_sanitized_${compiler}
    COMMAND on_gpu compute-sanitizer --error-exitcode 1 $<TARGET_FILE:test_kernel>
            "--gtest_filter=-*sm_*:*gfx*")
  set_tests_properties(kernel_sanitized_${compiler} PROPERTIES
    ENVIRONMENT "HEDDLE_CUDA_COMPILER=${compiler};HEDDLE_DEVICE=cuda:0" SKIP_RETURN_CODE 77)
endforeach()

find_path(HEDDLE_CUDA_INCLUDE nvrtc.h
  HINTS ENV CUDA_PATH ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include)
if(HEDDLE_CUDA_INCLUDE AND EXISTS "${HEDDLE_CUDA_INCLUDE}/cuda.h")
  target_sources(test_cuda PRIVATE declarations_test.cpp)
  set(toolkit "${CMAKE_CURRENT_BINARY_DIR}/toolkit")
  get_filename_component(root "${HEDDLE_CUDA_INCLUDE}" DIRECTORY)
  file(CREATE_LINK "${root}" "${toolkit}" SYMBOLIC)
  add_test(NAME cuda_path COMMAND test_cuda --gtest_filter=Nvrtc.IsTakenFromCudaPath)
  set_tests_properties(cuda_path PROPERTIES ENVIRONMENT "CUDA_PATH=${toolkit}")
  target_include_directories(test_cuda SYSTEM PRIVATE "${HEDDLE_CUDA_INCLUDE}")
else()
  message(STATUS "cuda.h and nvrtc.h are absent: our declarations will not be held against them")
endif()
