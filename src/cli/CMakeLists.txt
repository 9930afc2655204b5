add_executable(heddle_program cache.cpp chat.cpp console.cpp convert.cpp convert_model.cpp devices.cpp generate.cpp inspect.cpp
  finetune.cpp main.cpp messages.cpp model.cpp name_pattern.cpp
  serve.cpp stop_signals.cpp tune.cpp worker.cpp)
set_target_properties(heddle_program PROPERTIES OUTPUT_NAME heddle)
heddle_configure_target(heddle_program)
target_link_libraries(heddle_program PRIVATE heddle::llm heddle::server
  CLI11::CLI11 nlohmann_json::nlohmann_json)
# Optimising CLI11 would only slow the build.
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS "HEDDLE_VERSION=\"${PROJECT_VERSION}\"")
