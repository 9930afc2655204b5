heddle_layer(kernel
  SOURCES builder.cpp functions.cpp hopper.cpp launch.cpp matrix.cpp memory.cpp threads.cpp value.cpp
  USES runtime drivers)
