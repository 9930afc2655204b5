set(check_sources
  access.cpp atomics.cpp barriers.cpp clock.cpp copies.cpp deadlock.cpp decode.cpp driver.cpp
  lanewise.cpp loads.cpp loops.cpp machine.cpp matrices.cpp mbarriers.cpp operations.cpp
  ordering.cpp scheduler.cpp shadow.cpp slots.cpp values.cpp wgmma.cpp storage.cpp)
list(TRANSFORM check_sources PREPEND check/)
target_sources(heddle_drivers PRIVATE ${check_sources})
target_compile_definitions(heddle_drivers PRIVATE HEDDLE_HAS_CHECK)
# Kernels are debugged in unoptimised builds, where an unoptimised interpreter would be too slow.
# A thread's registers hold values of one type after another.
set_source_files_properties(${check_sources} PROPERTIES
  COMPILE_OPTIONS "-O2;-ftree-vectorize;-fno-strict-aliasing")
