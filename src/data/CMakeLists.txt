heddle_layer(data SOURCES dataset.cpp USES tensor io)
