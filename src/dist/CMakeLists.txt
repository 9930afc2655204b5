heddle_layer(dist
  SOURCES
    agreement.cpp bulk.cpp differentiable.cpp encoding.cpp environment.cpp group.cpp job.cpp
    requests.cpp team.cpp worker.cpp
    control/assembly.cpp control/coordinator.cpp control/mesh.cpp control/network.cpp
    engines/gloo.cpp engines/nccl.cpp engines/nccl_api.cpp
  USES tensor
  PRIVATE nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS} ${HEDDLE_GLOO_LIBRARY})
target_include_directories(heddle_dist SYSTEM PRIVATE
  "${HEDDLE_ASIO_INCLUDE}" ${HEDDLE_GLOO_INCLUDE})
# Asio is slow to compile, so it stays apart from the rest.
set_source_files_properties(control/network.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# At -O2, gcc leaves the loops of its reductions scalar.
target_compile_options(heddle_dist PRIVATE -fopenmp-simd)
