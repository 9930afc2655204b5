target_sources(heddle_codegen PRIVATE
  wgsl/arithmetic.cpp wgsl/floats.cpp wgsl/integers.cpp wgsl/loops.cpp wgsl/memory.cpp
  wgsl/prelude.cpp wgsl/printer.cpp wgsl/probe.cpp wgsl/reductions.cpp wgsl/soft_float.cpp
  wgsl/source.cpp wgsl/traits.cpp)
