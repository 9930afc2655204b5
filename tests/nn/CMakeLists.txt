heddle_test(nn SOURCES module_test.cpp quantized_test.cpp USES nn)
