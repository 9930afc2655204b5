target_sources(heddle_drivers PRIVATE
  cpu/compiler.cpp cpu/driver.cpp cpu/host.cpp cpu/instructions.cpp cpu/memory.cpp
  cpu/temporary_folder.cpp cpu/thread_pool.cpp)
target_compile_definitions(heddle_drivers PRIVATE HEDDLE_HAS_CPU)
