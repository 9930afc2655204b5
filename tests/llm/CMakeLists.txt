heddle_test(text
  SOURCES chat_template_test.cpp conformance_test.cpp grammar_test.cpp tokenizer_test.cpp
  USES llm
  PRIVATE nlohmann_json::nlohmann_json)

heddle_test(llm SOURCES adapter_test.cpp finetune_test.cpp generate_test.cpp USES llm)
# These are slow on lavapipe. Running the program itself includes them. Started last, this test would
# leave a core idle.
set_tests_properties(llm PROPERTIES
  ENVIRONMENT "GTEST_FILTER=-*TenThousandSteps*webgpu*:Finetune.*webgpu*" COST 50)
if(HEDDLE_WITH_CUDA)
  target_sources(test_llm PRIVATE compile_test.cpp)
endif()
