heddle_layer(kernel
  SOURCES
    algorithms.cpp arguments.cpp bits.cpp builder.cpp debug.cpp functions.cpp hopper.cpp launch.cpp
    matrix.cpp memory.cpp rehearsal.cpp source.cpp threads.cpp tile.cpp tile_layout.cpp value.cpp
    view.cpp
  USES runtime drivers)
