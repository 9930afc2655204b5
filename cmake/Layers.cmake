# Makes a unity build compile each folder as one file, as most of a file's time goes to its headers.
function(heddle_group_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# Settings that every target of the project shares.
function(heddle_configure_target target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                                           $<$<BOOL:${HEDDLE_WERROR}>:-Werror>)
  target_link_libraries(${target} PRIVATE fmt::fmt)
  cmake_language(EVAL CODE "cmake_language(DEFER CALL heddle_group_by_folder ${target})")
endfunction()

# heddle_layer(name SOURCES ... [USES layers...] [PRIVATE third-party targets...])
# Defines the static library heddle::name.
function(heddle_layer name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES;PRIVATE" ${ARGN})
  add_library(heddle_${name} STATIC ${arg_SOURCES})
  add_library(heddle::${name} ALIAS heddle_${name})
  set_target_properties(heddle_${name} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON)
  heddle_configure_target(heddle_${name})
  target_include_directories(heddle_${name} PUBLIC
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:include>")
  list(TRANSFORM arg_USES PREPEND heddle_)
  target_link_libraries(heddle_${name} PUBLIC ${arg_USES} PRIVATE ${arg_PRIVATE})
endfunction()
