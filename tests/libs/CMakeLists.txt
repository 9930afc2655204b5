heddle_test(libs
  SOURCES attention_test.cpp gemm_test.cpp harness.cpp rng_test.cpp rows_test.cpp
  USES libs)
