target_sources(heddle_codegen PRIVATE
  ptx/assembly.cpp ptx/control.cpp ptx/convert.cpp ptx/memory.cpp ptx/printer.cpp ptx/scalar.cpp
  ptx/source.cpp ptx/subgroup.cpp ptx/vectors.cpp ptx/versions.cpp)
