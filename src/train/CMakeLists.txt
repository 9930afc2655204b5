heddle_layer(train
  SOURCES checkpointer.cpp folder.cpp format.cpp parts.cpp progress.cpp
  USES nn optim
  PRIVATE nlohmann_json::nlohmann_json)
