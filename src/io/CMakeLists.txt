heddle_layer(io
  SOURCES checkpoint.cpp download.cpp http.cpp hub.cpp hub_cache.cpp json.cpp safetensors.cpp
  USES base
  PRIVATE nlohmann_json::nlohmann_json CURL::libcurl OpenSSL::Crypto)
