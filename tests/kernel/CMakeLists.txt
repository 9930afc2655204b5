heddle_test(kernel
  SOURCES
    algorithms_test.cpp arithmetic_test.cpp bits_test.cpp control_test.cpp debug_test.cpp
    exits_test.cpp memory_test.cpp misuse_test.cpp source_test.cpp tile_test.cpp value_test.cpp
    view_test.cpp
  USES kernel)
if(HEDDLE_WITH_CUDA)
  target_sources(test_kernel PRIVATE assemble_test.cpp features_test.cpp)
endif()

heddle_test(functions
  SOURCES functions/accuracy.cpp functions/functions_test.cpp functions/sweep_test.cpp USES kernel)

# Compiles does_not_compile.cc with that macro, and expects that in the compiler's message.
function(heddle_misuse_test macro message)
  string(TOLOWER "kernel_${macro}" name)
  add_test(NAME ${name}
    COMMAND "${CMAKE_CXX_COMPILER}" -std=c++20 -fsyntax-only "-D${macro}"
            "-I${PROJECT_SOURCE_DIR}/include" "${CMAKE_CURRENT_SOURCE_DIR}/does_not_compile.cc")
  if(message)
    set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "error.*${message}")
  endif()
endfunction()

heddle_misuse_test(NO_MISUSE "")
heddle_misuse_test(NATIVE_IF "use if_ in place of if")
heddle_misuse_test(NATIVE_CONDITIONAL "select in place of")
heddle_misuse_test(NATIVE_AND "in place of &&")
heddle_misuse_test(NATIVE_OR "in place of &&")
heddle_misuse_test(FLOAT_INTO_INTEGER "a host float cannot become a traced integer")
heddle_misuse_test(MIXED_OPERANDS "convert one of them with cast")
heddle_misuse_test(MIXED_SIGNS "convert one of them with cast")
heddle_misuse_test(MIXED_STORE "convert it with cast")
heddle_misuse_test(NARROWING_STORE "convert it with cast")
heddle_misuse_test(ASSIGNED_VAL "a Val cannot be assigned")
heddle_misuse_test(ASSIGNED_SNAPSHOT "is a value and not an alias")
heddle_misuse_test(WRITTEN_INPUT "a Val cannot be assigned")
heddle_misuse_test(UPDATED_SNAPSHOT "so declare a Var")
heddle_misuse_test(UPDATED_HOST_NUMBER "so declare a Var")
heddle_misuse_test(ASSIGNED_PART "(discards qualifiers|no viable overloaded)")
heddle_misuse_test(SHARED_WITH_TWO_AXES "a shared array has one axis")
heddle_misuse_test(GENERIC_BODY "names its parameters' types")
heddle_misuse_test(SOURCE_WITHOUT_A_LAYOUT "pass example arguments")

# Bounds checks must report each fault, and change no right result. Lavapipe takes minutes to
# compile the larger kernels with them.
add_test(NAME kernel_with_bounds_checks
  COMMAND test_kernel
    "--gtest_filter=Bounds.*:Memory.*:Exits.*:Views.*:Features.*:Tiles.MultiplyAt*-*check*:Memory.*webgpu*:Tiles.*webgpu*")
set_tests_properties(kernel_with_bounds_checks PROPERTIES ENVIRONMENT HEDDLE_CHECK_BOUNDS=1)
heddle_test(random
  SOURCES random/control.cpp random/memory.cpp random/model.cpp random/random_test.cpp
          random/values.cpp
  USES kernel)
if(HEDDLE_WITH_CUDA)
  target_sources(test_functions PRIVATE functions/assemble_test.cpp)
  target_compile_definitions(test_random PRIVATE HEDDLE_TEST_CUDA)
endif()
