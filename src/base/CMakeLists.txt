heddle_layer(base
  SOURCES dtype.cpp files.cpp hash.cpp host_memory.cpp private_socket.cpp process_lock.cpp
          settings.cpp shape.cpp small_vector.cpp
  PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(heddle_base SYSTEM PRIVATE ${HEDDLE_XXHASH_INCLUDE})
