# The umbrella target, and what `cmake --install` installs.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(heddle INTERFACE)
add_library(heddle::heddle ALIAS heddle)
set(heddle_libraries ${heddle_layers})
list(REMOVE_ITEM heddle_libraries server cli)  # Only the program has these.
list(TRANSFORM heddle_libraries PREPEND heddle_)
target_link_libraries(heddle INTERFACE ${heddle_libraries})

install(TARGETS heddle_program)

get_property(heddle_fetched GLOBAL PROPERTY HEDDLE_FETCHED)
list(REMOVE_ITEM heddle_fetched asio cli11 googletest httplib xxhash)  # No installed library links these.
if(heddle_fetched)
  message(STATUS "Installing gives only the program, as the system lacks: ${heddle_fetched}")
  return()
endif()

set(heddle_package "${CMAKE_INSTALL_LIBDIR}/cmake/heddle")
install(TARGETS heddle ${heddle_libraries} EXPORT heddle-targets)
install(EXPORT heddle-targets NAMESPACE heddle:: DESTINATION "${heddle_package}")
install(DIRECTORY include/heddle DESTINATION include)
write_basic_package_version_file(heddle-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/heddle-config.cmake "${PROJECT_BINARY_DIR}/heddle-config-version.cmake"
  DESTINATION "${heddle_package}")
