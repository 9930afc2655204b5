heddle_layer(runtime
  SOURCES allocation.cpp buffer.cpp device.cpp device_state.cpp driver.cpp fault.cpp graph.cpp instrument.cpp log.cpp
          kernel_cache.cpp pool.cpp program.cpp registry.cpp stream.cpp stream_state.cpp view.cpp
  USES base ir codegen
  PRIVATE Threads::Threads)
