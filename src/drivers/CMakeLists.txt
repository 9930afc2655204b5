heddle_layer(drivers
  SOURCES builtin.cpp
  USES runtime
  PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# The one upward link: the runtime calls builtin_drivers().
target_link_libraries(heddle_runtime PRIVATE heddle_drivers)

if(HEDDLE_WITH_CHECK)
  include(check/sources.cmake)
endif()
if(HEDDLE_WITH_CPU)
  include(cpu/sources.cmake)
endif()
if(HEDDLE_WITH_CUDA)
  include(cuda/sources.cmake)
endif()
if(HEDDLE_WITH_HIP)
  include(hip/sources.cmake)
endif()
if(HEDDLE_WITH_REMOTE)
  include(remote/sources.cmake)
else()
  target_sources(heddle_drivers PRIVATE remote/no_worker.cpp)
endif()
if(HEDDLE_WITH_WEBGPU)
  include(webgpu/sources.cmake)
endif()
