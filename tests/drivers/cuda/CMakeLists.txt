heddle_test(cuda SOURCES nvrtc_test.cpp USES runtime)

find_path(HEDDLE_CUDA_INCLUDE nvrtc.h
  HINTS ENV CUDA_PATH ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include)
if(HEDDLE_CUDA_INCLUDE AND EXISTS "${HEDDLE_CUDA_INCLUDE}/cuda.h")
  target_sources(test_cuda PRIVATE declarations_test.cpp)
  target_include_directories(test_cuda SYSTEM PRIVATE "${HEDDLE_CUDA_INCLUDE}")
else()
  message(STATUS "cuda.h and nvrtc.h are absent: our declarations will not be held against them")
endif()
