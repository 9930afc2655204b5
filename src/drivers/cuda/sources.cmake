target_sources(heddle_drivers PRIVATE
  cuda/api.cpp cuda/compiler.cpp cuda/driver.cpp cuda/graph.cpp cuda/kernel.cpp cuda/nvrtc.cpp)
target_compile_definitions(heddle_drivers PRIVATE HEDDLE_HAS_CUDA)
