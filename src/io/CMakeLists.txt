heddle_layer(io
  SOURCES checkpoint.cpp download.cpp http.cpp hub.cpp hub_cache.cpp json.cpp
          matrix_market.cpp safetensors.cpp
  USES tensor
  PRIVATE nlohmann_json::nlohmann_json CURL::libcurl OpenSSL::Crypto)
