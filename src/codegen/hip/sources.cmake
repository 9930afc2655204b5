target_sources(heddle_codegen PRIVATE hip/prelude.cpp hip/printer.cpp hip/source.cpp)
