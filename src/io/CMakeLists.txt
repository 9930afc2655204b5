heddle_layer(io
  SOURCES atomic_file.cpp checkpoint.cpp download.cpp http.cpp hub.cpp hub_cache.cpp json.cpp
          matrix_market.cpp ordered_json.cpp save.cpp shards.cpp
          formats/contents.cpp formats/detect.cpp formats/ggml_types.cpp formats/gguf.cpp
          formats/gguf_writer.cpp
          formats/npy_header.cpp formats/numpy.cpp formats/pickle.cpp formats/pytorch.cpp
          formats/safetensors.cpp formats/strided.cpp formats/torch_objects.cpp
          formats/torch_tree.cpp formats/zip_reader.cpp formats/zip_writer.cpp
  USES tensor
  PRIVATE nlohmann_json::nlohmann_json CURL::libcurl OpenSSL::Crypto ${HEDDLE_ZIP_LIBRARY})
target_include_directories(heddle_io SYSTEM PRIVATE ${HEDDLE_ZIP_INCLUDE})
