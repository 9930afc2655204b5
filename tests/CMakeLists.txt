# heddle_test(name SOURCES ... USES layers... [PRIVATE third-party targets...])
# Defines the program test_<name>.
function(heddle_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES;PRIVATE" ${ARGN})
  add_executable(test_${name} ${arg_SOURCES})
  heddle_configure_target(test_${name})
  target_include_directories(test_${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  # The work under test is in the library and in generated kernels: optimising this only slows builds.
  target_compile_options(test_${name} PRIVATE -O0)
  if(HEDDLE_WITH_HIP AND HEDDLE_HIPRTC)
    target_compile_definitions(test_${name} PRIVATE "HEDDLE_TEST_HIPRTC=\"${HEDDLE_HIPRTC}\"")
  endif()
  list(TRANSFORM arg_USES PREPEND heddle::)
  target_link_libraries(test_${name} PRIVATE ${arg_USES} ${arg_PRIVATE} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
endfunction()

# Not every layer has a folder: generated code is tested by running it, and the program from Python.
foreach(layer IN LISTS heddle_layers)
  if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${layer}/CMakeLists.txt")
    add_subdirectory(${layer})
  endif()
endforeach()

add_subdirectory(conformance)

if(NOT heddle_fetched)
  add_test(NAME install
    COMMAND "${CMAKE_COMMAND}" "-DBUILD=${PROJECT_BINARY_DIR}" "-DGENERATOR=${CMAKE_GENERATOR}"
            "-DCOMPILER=${CMAKE_CXX_COMPILER}" "-DCONFORMANCE=${heddle_installs_conformance}"
            -P "${CMAKE_CURRENT_SOURCE_DIR}/install/run.cmake")
endif()
