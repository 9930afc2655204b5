# The target heddle_python leaves an importable package in <build>/python/heddle.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package "${CMAKE_CURRENT_BINARY_DIR}/heddle")

file(GLOB_RECURSE bindings CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(heddle_python NB_SUPPRESS_WARNINGS NOMINSIZE ${bindings})
heddle_configure_target(heddle_python)
# The bindings only pass arguments on, so more optimisation would only slow the build.
target_compile_options(heddle_python PRIVATE -Og)
target_link_libraries(heddle_python PRIVATE heddle::heddle)
set_target_properties(heddle_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${package}")
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Keeps Heddle's symbols, and those of the libraries inside it, apart from PyTorch's.
  target_link_options(heddle_python PRIVATE "LINKER:--exclude-libs,ALL")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/heddle"
  heddle/*.py heddle/py.typed)
foreach(source IN LISTS sources)
  add_custom_command(OUTPUT "${package}/${source}"
    COMMAND "${CMAKE_COMMAND}" -E copy "${CMAKE_CURRENT_SOURCE_DIR}/heddle/${source}"
            "${package}/${source}"
    DEPENDS "heddle/${source}" COMMENT "Copying heddle/${source}")
endforeach()
list(TRANSFORM sources PREPEND "${package}/")
add_custom_target(heddle_python_sources DEPENDS ${sources})
add_dependencies(heddle_python heddle_python_sources)

# The extension's stubs come from its own signatures. mypy and editors read the sources' copy.
add_custom_command(TARGET heddle_python POST_BUILD
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/write_stubs.py"
          "$<TARGET_FILE:heddle_python>" "${package}/_core" "${CMAKE_CURRENT_SOURCE_DIR}/heddle/_core"
  VERBATIM)

if(SKBUILD)
  install(DIRECTORY "${package}/_core" DESTINATION heddle COMPONENT python)
  install(TARGETS heddle_python LIBRARY DESTINATION heddle COMPONENT python)
endif()
