heddle_test(ir
  SOURCES analysis_test.cpp division_test.cpp encoding_test.cpp passes_test.cpp widening_test.cpp
  USES kernel)
