heddle_layer(train
  SOURCES buckets.cpp checkpointer.cpp data_parallel.cpp folder.cpp format.cpp parts.cpp
          progress.cpp shared_values.cpp
  USES dist nn optim
  PRIVATE nlohmann_json::nlohmann_json)
