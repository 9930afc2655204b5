heddle_layer(codegen SOURCES c_printer.cpp cuda.cpp cuda_matrix.cpp cuda_memory.cpp USES ir)
include(cpu/sources.cmake)
