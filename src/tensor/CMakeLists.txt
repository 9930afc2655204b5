heddle_layer(tensor
  SOURCES
    checks.cpp footprint.cpp graph.cpp graph_inputs.cpp outcome.cpp pointwise.cpp printing.cpp
    promotion.cpp queue.cpp storage.cpp tensor.cpp
    fuser/expression.cpp fuser/launch.cpp fuser/loops.cpp fuser/plan.cpp
    fuser/pointwise_kernel.cpp fuser/reduction_kernel.cpp
    operators/arithmetic.cpp operators/copies.cpp operators/factories.cpp operators/layers.cpp
    operators/gemm_record.cpp
    operators/embedding.cpp operators/joining.cpp
    operators/library.cpp operators/matmul.cpp operators/random.cpp operators/reductions.cpp
    operators/unary.cpp operators/views.cpp
  USES libs)
