heddle_test(tuning
  SOURCES calibrate_test.cpp checking_test.cpp compiling_test.cpp key_test.cpp sharing_test.cpp
          storage_test.cpp timing_test.cpp workspace_test.cpp
  USES drivers runtime)
