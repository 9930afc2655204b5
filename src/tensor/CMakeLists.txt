heddle_layer(tensor
  SOURCES
    autocast.cpp call.cpp checks.cpp complex_pointwise.cpp cross_check.cpp finite.cpp
    host_values.cpp layout.cpp modes.cpp pointwise.cpp pointwise_record.cpp printing.cpp
    promotion.cpp storage.cpp tensor.cpp

    footprint.cpp graph.cpp graph_inputs.cpp outcome.cpp queue.cpp

    autograd/engine.cpp autograd/frame.cpp autograd/function.cpp autograd/gradient.cpp
    autograd/history.cpp autograd/memo.cpp autograd/methods.cpp autograd/node.cpp
    autograd/partial.cpp autograd/placement.cpp autograd/saved.cpp

    fuser/bind.cpp fuser/dependences.cpp fuser/drafts.cpp fuser/expression.cpp
    fuser/gemm_epilogue.cpp fuser/launch.cpp fuser/loops.cpp fuser/passes.cpp
    fuser/plan.cpp fuser/pointwise_kernel.cpp fuser/reduction_kernel.cpp
    fuser/reduction_schedule.cpp fuser/space.cpp fuser/tally.cpp fuser/transposing_kernel.cpp fuser/values.cpp
    fuser/work.cpp

    operators/activations.cpp operators/arithmetic.cpp operators/complex.cpp
    operators/complex_forms.cpp operators/elementary.cpp operators/logic.cpp operators/named.cpp
    operators/powers.cpp operators/selection.cpp operators/signs.cpp

    operators/extremes.cpp operators/reduce.cpp operators/softmax.cpp operators/statistics.cpp
    operators/sums.cpp

    operators/copies.cpp operators/factories.cpp
    operators/reads.cpp operators/slices.cpp operators/views.cpp

    indexing/along_axis.cpp indexing/embedding.cpp indexing/masks.cpp indexing/selection.cpp
    indexing/subscripts.cpp

    operators/joining.cpp operators/padding.cpp operators/rearrange.cpp

    operators/contraction.cpp operators/einsum.cpp operators/fused_linear.cpp
    operators/linear_gradients.cpp operators/products.cpp operators/swiglu_mlp.cpp
    operators/grouped.cpp operators/quantized.cpp operators/scaled.cpp operators/solve.cpp

    operators/fake_quantize.cpp operators/nf4.cpp

    operators/attention.cpp operators/attention_composed.cpp operators/paged_attention.cpp

    operators/gemm_record.cpp operators/layers.cpp operators/library.cpp operators/matmul.cpp

    libraries/convolution.cpp libraries/delta.cpp libraries/experts.cpp libraries/fft.cpp
    libraries/generator.cpp libraries/linear_loss.cpp
    libraries/histograms.cpp libraries/losses.cpp libraries/norms.cpp libraries/pooling.cpp
    libraries/random.cpp libraries/scans.cpp libraries/segments.cpp libraries/sorting.cpp
    libraries/sparse.cpp libraries/sparse_products.cpp
    libraries/hyper.cpp
    compressed/attend.cpp compressed/batched.cpp compressed/entries.cpp compressed/indexer.cpp
    compressed/projections.cpp
  USES libs)
