heddle_layer(nn
  SOURCES attention.cpp conversion.cpp convolution.cpp experts.cpp init.cpp layers.cpp loading.cpp lora.cpp
          fake_quantize.cpp module.cpp norms.cpp packed_linear.cpp transformer.cpp
          hybrid/cache.cpp hybrid/compressed_attention.cpp hybrid/compressor.cpp hybrid/hyper.cpp
          hybrid/indexer.cpp hybrid/shared.cpp
  USES tensor io)
