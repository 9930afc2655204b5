heddle_layer(ir
  SOURCES
    dead_code.cpp emitter.cpp evaluate.cpp kernel.cpp operations.cpp optimize.cpp print.cpp
    promote_variables.cpp simplify.cpp support.cpp target.cpp uniformity.cpp verify.cpp
    verify_node.cpp widen_small_floats.cpp
  USES base)
