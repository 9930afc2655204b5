heddle_test(io SOURCES checkpoint_test.cpp fuzz_test.cpp save_test.cpp
  USES io PRIVATE nlohmann_json::nlohmann_json)

# A program apart, so that no other test needs cpp-httplib's shared library.
heddle_test(hub SOURCES hub_test.cpp USES io PRIVATE ${HEDDLE_HTTPLIB_LIBRARY} Threads::Threads)
target_include_directories(test_hub SYSTEM PRIVATE ${HEDDLE_HTTPLIB_INCLUDE})
