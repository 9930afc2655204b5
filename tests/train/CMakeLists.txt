heddle_test(train SOURCES checkpointer_test.cpp USES train)
