heddle_layer(codegen
  SOURCES c_printer.cpp cuda.cpp cuda_arithmetic.cpp cuda_memory.cpp inline_ptx.cpp
  USES ir)
include(cpu/sources.cmake)
include(ptx/sources.cmake)
include(wgsl/sources.cmake)
