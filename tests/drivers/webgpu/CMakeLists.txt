heddle_test(webgpu SOURCES arithmetic_test.cpp driver_test.cpp memory_test.cpp USES tensor drivers)

# The suites meet the adapter as it is. This runs the core of one with its features hidden.
add_test(NAME kernel_on_plain_webgpu
  COMMAND test_kernel
    "--gtest_filter=Algorithms.*:Bits.*:Control.*:Debug.*:Exits.*:Memory.*:Misuse.*:Values.*:Views.*:Arithmetic.*-*.FloatsAre*")
set_tests_properties(kernel_on_plain_webgpu PROPERTIES
  ENVIRONMENT "HEDDLE_DEVICE=webgpu;HEDDLE_WEBGPU_DISABLE=f16,i64,f64,subgroups,timestamps")

add_test(NAME libs_on_webgpu_without_subgroups
  COMMAND test_libs "--gtest_filter=Gemm.TakesAFewRows/*:Paged.NeverReads*")
set_tests_properties(libs_on_webgpu_without_subgroups PROPERTIES
  ENVIRONMENT "HEDDLE_DEVICE=webgpu;HEDDLE_WEBGPU_DISABLE=i64,subgroups")
