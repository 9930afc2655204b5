target_sources(heddle_drivers PRIVATE hip/api.cpp hip/compiler.cpp hip/driver.cpp hip/graph.cpp hip/kernel.cpp)
target_compile_definitions(heddle_drivers PRIVATE HEDDLE_HAS_HIP)
