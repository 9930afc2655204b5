# A decision holds for one build: the version, and a hash of the sources that shape and run
# kernels. It goes into a file of two lines, so an edit compiles nothing else, and no compiler cache
# can keep an old one.
set(tuning_build_inputs "")
foreach(layer ir codegen drivers kernel libs)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/${layer}/*.cpp"
       "${PROJECT_SOURCE_DIR}/src/${layer}/*.h" "${PROJECT_SOURCE_DIR}/include/heddle/${layer}/*")
  list(APPEND tuning_build_inputs ${found})
endforeach()
set(tuning_build_source "${CMAKE_CURRENT_BINARY_DIR}/tuning_build.cpp")
add_custom_command(OUTPUT "${tuning_build_source}"
  COMMAND "${CMAKE_COMMAND}" "-DINPUTS=${tuning_build_inputs}" "-DVERSION=${PROJECT_VERSION}"
          "-DOUTPUT=${tuning_build_source}" -P "${CMAKE_CURRENT_LIST_DIR}/build_name.cmake"
  DEPENDS ${tuning_build_inputs} "${CMAKE_CURRENT_LIST_DIR}/build_name.cmake"
  COMMENT "Naming the build for tuning decisions"
  VERBATIM)
set_source_files_properties("${tuning_build_source}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

set(tuning_sources
  tuning/calibrate.cpp tuning/compare.cpp tuning/explore.cpp tuning/folder.cpp tuning/format.cpp
  tuning/input_watch.cpp tuning/key.cpp tuning/operation.cpp tuning/placement.cpp
  tuning/report.cpp tuning/scratch.cpp tuning/store.cpp tuning/tolerance.cpp
  "${tuning_build_source}")
