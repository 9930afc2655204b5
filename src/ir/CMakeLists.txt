heddle_layer(ir
  SOURCES
    dead_code.cpp emitter.cpp evaluate.cpp kernel.cpp operations.cpp optimize.cpp print.cpp
    promote_variables.cpp simplify.cpp structure_exits.cpp message.cpp support.cpp target.cpp uniformity.cpp verify.cpp
    verify_node.cpp widen_small_floats.cpp
    divide_by_constants.cpp index_forms.cpp integer_facts.cpp widen_accesses.cpp
    encoding.cpp wire.cpp
    term.cpp math/expand.cpp math/exponential.cpp math/formulas.cpp math/logarithm.cpp
    math/trigonometry.cpp math/composed.cpp
  USES base)
