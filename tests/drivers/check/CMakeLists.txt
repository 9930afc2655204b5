heddle_test(check
  SOURCES
    access_test.cpp copy_test.cpp gemm_test.cpp parts_test.cpp race_test.cpp random_race_test.cpp
    waiting_test.cpp wgmma_test.cpp
  USES libs drivers)
