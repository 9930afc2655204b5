# The objects of the suites that run on every device, as a library for users' own back ends.
# The runtime's come first, as their budgets need a device that holds no kernel's log yet.
add_library(heddle_conformance_tests STATIC run.cpp
  $<TARGET_OBJECTS:test_runtime> $<TARGET_OBJECTS:test_kernel>)
heddle_configure_target(heddle_conformance_tests)
add_dependencies(heddle_conformance_tests test_kernel test_runtime)
target_include_directories(heddle_conformance_tests PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(heddle_conformance_tests PUBLIC heddle::kernel PRIVATE GTest::gmock)
set_target_properties(heddle_conformance_tests PROPERTIES EXPORT_NAME conformance_tests)

# Nothing names a test, so a linker would leave them all out.
add_library(heddle_conformance INTERFACE)
add_library(heddle::conformance_tests ALIAS heddle_conformance_tests)
target_link_libraries(heddle_conformance
  INTERFACE "$<LINK_LIBRARY:WHOLE_ARCHIVE,heddle::conformance_tests>")
set_target_properties(heddle_conformance PROPERTIES EXPORT_NAME conformance)

get_property(fetched GLOBAL PROPERTY HEDDLE_FETCHED)
if(NOT heddle_fetched AND NOT "googletest" IN_LIST fetched)
  install(TARGETS heddle_conformance heddle_conformance_tests EXPORT heddle-conformance)
  install(EXPORT heddle-conformance NAMESPACE heddle:: DESTINATION "${heddle_package}")
  set(heddle_installs_conformance ON PARENT_SCOPE)
endif()
