heddle_test(nn SOURCES hybrid_test.cpp module_test.cpp quantized_test.cpp USES nn)
