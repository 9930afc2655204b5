heddle_test(ir SOURCES analysis_test.cpp passes_test.cpp USES kernel)
