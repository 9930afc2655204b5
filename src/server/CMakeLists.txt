heddle_layer(server
  SOURCES
    answers.cpp chat_request.cpp completion_request.cpp connection.cpp error.cpp fields.cpp http.cpp
    job.cpp messages.cpp metrics.cpp server.cpp wire.cpp
  USES llm data
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto ${HEDDLE_HTTPLIB_LIBRARY} Threads::Threads)
target_include_directories(heddle_server SYSTEM PRIVATE ${HEDDLE_HTTPLIB_INCLUDE})
