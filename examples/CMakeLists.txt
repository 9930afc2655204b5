# Each example is also a test of what it prints.
function(heddle_example name expected)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE heddle::kernel)
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES PASS_REGULAR_EXPRESSION "^${expected}\n$")
endfunction()

heddle_example(saxpy "6, 9, 12")
heddle_example(sum "50000")
