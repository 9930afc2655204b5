heddle_layer(nn
  SOURCES attention.cpp conversion.cpp convolution.cpp experts.cpp init.cpp layers.cpp loading.cpp lora.cpp
          fake_quantize.cpp module.cpp norms.cpp packed_linear.cpp transformer.cpp
  USES tensor io)
