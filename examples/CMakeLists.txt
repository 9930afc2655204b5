# Each example is also a test of what it prints, on the best device and on check.
function(heddle_example name layer expected)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE heddle::${layer})
  add_test(NAME example_${name} COMMAND example_${name})
  set(tests example_${name})
  if(HEDDLE_WITH_CHECK)
    add_test(NAME example_${name}_on_check COMMAND example_${name})
    set_tests_properties(example_${name}_on_check PROPERTIES ENVIRONMENT HEDDLE_DEVICE=check)
    list(APPEND tests example_${name}_on_check)
  endif()
  set_tests_properties(${tests} PROPERTIES PASS_REGULAR_EXPRESSION "^${expected}\n$")
endfunction()

heddle_example(saxpy kernel "6, 9, 12")
heddle_example(sum kernel "50000")

set(lines "")
foreach(length 1 63 64 65 257)
  string(APPEND lines "length ${length}: 0 wrong, 0 guards touched\n")
endforeach()
heddle_example(1_vector_add kernel "${lines}5 launches, 1 kernel built")
set(named cpu)
if(HEDDLE_WITH_WEBGPU)
  list(APPEND named webgpu)
endif()
foreach(device ${named})
  add_test(NAME example_1_vector_add_naming_${device} COMMAND example_1_vector_add ${device})
  set_tests_properties(example_1_vector_add_naming_${device} PROPERTIES
    ENVIRONMENT HEDDLE_DEVICE=absent PASS_REGULAR_EXPRESSION "^${lines}")
endforeach()
heddle_example(2_strided_tensors tensor "rows: 6 22 38\ncolumns: 12 15 18 21\neven columns: 2 10 18")
heddle_example(3_shared_memory kernel "transpose: 0 wrong\nkept: 3 1 4 5 2 6")
heddle_example(4_half_precision kernel
  "scaled: 0.5 1 1.5 2 2.5 3 3.5 4 4.5 5 5.5\nsummed in f16: 2048\nsummed in f32: 4096")
heddle_example(5_tiled_matmul kernel "by hand: 0 wrong\nwith tiles: 0 wrong\nsm_90a uses wgmma: yes")
heddle_example(7_autotuning kernel "y = 3 after one call, 5 after two\nforgetful: wrong")
heddle_example(8_own_derivative tensor "y: 1 8 27\nslope: 3 12 27\ncurvature: 6 12 18")
heddle_example(9_libraries libs
  "differences: 1 2 3 4\nrunning products: 1 2 8 56 616\nspectrum at 0: 25\nsparse: 22 -1\nsame draws: yes")
if(HEDDLE_WITH_CHECK)
  heddle_example(6_finding_a_race kernel
    "kernel reverse: [^\n]*6_finding_a_race.cpp:[0-9]+: thread [^\n]*race[^\n]*\nwith the barrier: 63 62 61")
endif()

# tests/python/test_training_examples.py runs these, as it has their data and their oracle.
foreach(name digits gpt)
  add_executable(example_${name} training/${name}.cpp)
  target_link_libraries(example_${name} PRIVATE heddle::data heddle::train)
endforeach()

# tests/python/test_engine.py runs this.
add_executable(example_streaming streaming.cpp)
target_link_libraries(example_streaming PRIVATE heddle::llm)

# Here only to be linted: the install test builds and runs it as a user would.
add_library(example_own_backend OBJECT own_backend/conformance.cpp own_backend/toy.cpp)
target_link_libraries(example_own_backend PRIVATE heddle::runtime)
