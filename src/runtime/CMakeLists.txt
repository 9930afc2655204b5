include(cache/sources.cmake)
include(tuning/sources.cmake)

heddle_layer(runtime
  SOURCES buffer.cpp callbacks.cpp device.cpp device_state.cpp driver.cpp fault.cpp graph.cpp
          instrument.cpp interruptible.cpp labels.cpp log.cpp profile.cpp profiler.cpp program.cpp
          readback.cpp registry.cpp stream.cpp stream_errors.cpp stream_state.cpp timeline.cpp
          transfer.cpp view.cpp
          memory/allocation.cpp memory/guard.cpp memory/ledger.cpp memory/memory_guard.cpp
          memory/pinned.cpp memory/pool.cpp memory/watchdog.cpp
          ${cache_sources} ${tuning_sources}
  USES base ir codegen
  PRIVATE Threads::Threads nlohmann_json::nlohmann_json)
