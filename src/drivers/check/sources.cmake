set(check_sources
  access.cpp atomics.cpp barriers.cpp clock.cpp copies.cpp deadlock.cpp decode.cpp driver.cpp
  lanewise.cpp loads.cpp loops.cpp machine.cpp matrices.cpp mbarriers.cpp operations.cpp
  ordering.cpp scheduler.cpp shadow.cpp slots.cpp steering.cpp storage.cpp values.cpp
  warpgroups.cpp wgmma.cpp)
list(TRANSFORM check_sources PREPEND check/)
# A target of its own, as sources that have options of their own are left out of a unity build.
add_library(heddle_check OBJECT ${check_sources})
heddle_configure_target(heddle_check)
set_target_properties(heddle_check PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(heddle_check PRIVATE "${PROJECT_SOURCE_DIR}/include")
# Kernels are debugged in unoptimised builds, where an unoptimised interpreter would be too slow.
# A thread's registers hold values of one type after another.
target_compile_options(heddle_check PRIVATE -O2 -ftree-vectorize -fno-strict-aliasing)
target_sources(heddle_drivers PRIVATE $<TARGET_OBJECTS:heddle_check>)
target_compile_definitions(heddle_drivers PRIVATE HEDDLE_HAS_CHECK)
