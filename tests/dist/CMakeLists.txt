heddle_test(dist SOURCES group_test.cpp USES dist train)

file(GLOB nccl_wheel "${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages/nvidia/nccl")
find_path(HEDDLE_NCCL_INCLUDE nccl.h HINTS ${nccl_wheel} PATH_SUFFIXES include)
if(HEDDLE_NCCL_INCLUDE AND EXISTS "${HEDDLE_CUDA_INCLUDE}/cuda_runtime.h")
  target_sources(test_dist PRIVATE declarations_test.cpp)
  target_include_directories(test_dist SYSTEM PRIVATE
    "${HEDDLE_NCCL_INCLUDE}" "${HEDDLE_CUDA_INCLUDE}")
else()
  message(STATUS "nccl.h or CUDA's headers are absent: our declarations will not be held against them")
endif()
