heddle_test(nn SOURCES module_test.cpp USES nn)
