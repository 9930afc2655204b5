heddle_test(remote
  SOURCES device_test.cpp errors_test.cpp liveness_test.cpp requests_test.cpp security_test.cpp
          sockets.cpp
  USES kernel drivers
  PRIVATE OpenSSL::Crypto)

add_executable(with_worker with_worker.cpp)
heddle_configure_target(with_worker)
target_link_libraries(with_worker PRIVATE heddle::runtime)

# Runs a conformance suite on a device of a worker in another process.
function(heddle_remote_suite name device suite filter)
  add_test(NAME ${name} COMMAND with_worker ${device} $<TARGET_FILE:${suite}> --gtest_filter=${filter}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
endfunction()

# Only the tests that take their device from HEDDLE_DEVICE have its name in theirs.
heddle_remote_suite(remote_runtime cpu test_runtime *remote*)
heddle_remote_suite(remote_kernel cpu test_kernel *remote*)
heddle_remote_suite(remote_kernel_on_check check test_kernel
  Bounds.*:Debug.A*:Features.TensorCopies*:Features.*Cluster*)
