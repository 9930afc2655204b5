target_sources(heddle_drivers PRIVATE
  remote/address.cpp remote/background.cpp remote/commands.cpp remote/connection.cpp
  remote/driver.cpp remote/protocol.cpp remote/proxies.cpp
  remote/session.cpp remote/token.cpp remote/transport.cpp remote/worker.cpp)
# Asio is slow to compile, so it stays apart from the rest.
set_source_files_properties(remote/transport.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(heddle_drivers SYSTEM PRIVATE "${HEDDLE_ASIO_INCLUDE}")
target_link_libraries(heddle_drivers PRIVATE OpenSSL::SSL OpenSSL::Crypto)
target_compile_definitions(heddle_drivers PRIVATE HEDDLE_HAS_REMOTE)
