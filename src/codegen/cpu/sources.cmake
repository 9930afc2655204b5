target_sources(heddle_codegen PRIVATE
  cpu.cpp cpu/builtins.cpp cpu/lower.cpp cpu/helpers.cpp cpu/prelude.cpp
  cpu/printer.cpp cpu/printer_memory.cpp cpu/printer_tables.cpp cpu/promote_registers.cpp
  cpu/split_vectors.cpp cpu/subgroup.cpp cpu/subgroup_control.cpp cpu/subgroup_memory.cpp cpu/vectorize.cpp)
