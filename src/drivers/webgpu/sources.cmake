target_sources(heddle_drivers PRIVATE
  webgpu/adapter.cpp webgpu/api.cpp webgpu/driver.cpp webgpu/kernel.cpp webgpu/queue.cpp
  webgpu/staging.cpp webgpu/transfers.cpp)
target_compile_definitions(heddle_drivers PRIVATE HEDDLE_HAS_WEBGPU)
target_include_directories(heddle_drivers SYSTEM PRIVATE "${HEDDLE_WGPU_INCLUDE}")
# The library is looked for beside its headers too, when the program runs.
target_compile_definitions(heddle_drivers PRIVATE
  "HEDDLE_WGPU_FOLDER=\"${HEDDLE_WGPU_INCLUDE}/../lib\"")
