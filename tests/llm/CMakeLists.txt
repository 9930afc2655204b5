heddle_test(text
  SOURCES chat_template_test.cpp conformance_test.cpp tokenizer_test.cpp
  USES llm
  PRIVATE nlohmann_json::nlohmann_json)
