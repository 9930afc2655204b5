heddle_layer(codegen
  SOURCES c_printer.cpp cuda.cpp cuda_arithmetic.cpp cuda_memory.cpp gpu_memory.cpp
          gpu_printer.cpp inline_ptx.cpp
  USES ir)
include(cpu/sources.cmake)
include(hip/sources.cmake)
include(ptx/sources.cmake)
include(wgsl/sources.cmake)
