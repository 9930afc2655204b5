target_sources(heddle_codegen PRIVATE
  ptx/assembly.cpp ptx/control.cpp ptx/convert.cpp ptx/indices.cpp ptx/memory.cpp ptx/printer.cpp
  ptx/ranges.cpp ptx/scalar.cpp ptx/source.cpp ptx/subgroup.cpp ptx/unroll.cpp ptx/vectors.cpp
  ptx/versions.cpp)
