cmake_minimum_required(VERSION 3.24)
project(heddle VERSION 0.1.0 LANGUAGES CXX)

option(HEDDLE_BUILD_TESTS "Build the test programs" OFF)
option(HEDDLE_BUILD_EXAMPLES "Build the examples" OFF)
option(HEDDLE_BUILD_PYTHON "Build the Python module" OFF)
option(HEDDLE_WITH_CPU "Build the cpu driver" ON)
option(HEDDLE_WITH_CHECK "Build the check driver" ON)
option(HEDDLE_WITH_CUDA "Build the cuda driver (needs no toolkit)" ON)
option(HEDDLE_WITH_REMOTE "Build the remote driver and the worker" ON)
option(HEDDLE_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

include(cmake/Layers.cmake)
include(cmake/Dependencies.cmake)

# Each layer may use only those before it.
set(heddle_layers base ir codegen runtime drivers kernel libs tensor io nn llm cli)
foreach(layer IN LISTS heddle_layers)
  add_subdirectory(src/${layer})
endforeach()

include(cmake/Install.cmake)

if(HEDDLE_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(HEDDLE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(HEDDLE_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
