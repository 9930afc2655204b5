# Two libraries that ROCM_PATH=${hip_stand_in} makes the driver take for ROCm's.
function(heddle_stand_in name)
  add_library(stand_in_${name} SHARED ${ARGN})
  heddle_configure_target(stand_in_${name})
  target_include_directories(stand_in_${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(stand_in_${name} PRIVATE hip_headers ${CMAKE_DL_LIBS})
  set_target_properties(stand_in_${name} PROPERTIES
    OUTPUT_NAME ${name} SOVERSION 7 LIBRARY_OUTPUT_DIRECTORY "${hip_stand_in}/lib")
endfunction()

heddle_stand_in(amdhip64 devices.cpp modules.cpp streams.cpp threads.cpp)
# Fortified builds refuse to jump to another stack.
target_compile_options(stand_in_amdhip64 PRIVATE -O1 -U_FORTIFY_SOURCE)

heddle_stand_in(hiprtc hiprtc.cpp)
target_compile_options(stand_in_hiprtc PRIVATE -O0)
target_compile_definitions(stand_in_hiprtc PRIVATE "HEDDLE_TEST_HIPRTC=\"${HEDDLE_HIPRTC}\""
  "STAND_IN_COMPILER=\"${CMAKE_CXX_COMPILER}\""
  "STAND_IN_BUILTINS=\"${CMAKE_CURRENT_SOURCE_DIR}/builtins.h\"")

# The kernel cache knows a compiler by its file's name, so that changes with what it would build.
set(inputs builtins.h contract.h hiprtc.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${inputs})
file(REAL_PATH "${HEDDLE_HIPRTC}" version)
foreach(input IN LISTS inputs)
  file(MD5 "${CMAKE_CURRENT_SOURCE_DIR}/${input}" hash)
  string(MD5 version "${version}${hash}")
endforeach()
set_target_properties(stand_in_hiprtc PROPERTIES VERSION 7.${version})
