heddle_layer(nn SOURCES layers.cpp loading.cpp module.cpp USES tensor io)
