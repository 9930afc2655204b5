heddle_layer(libs
  SOURCES
    blocks.cpp checks.cpp copy.cpp family.cpp fragments.cpp map.cpp nest.cpp pack.cpp schedule.cpp
    staging.cpp views.cpp
    blas/decoder.cpp blas/dispatch.cpp blas/epilogue.cpp blas/factors.cpp blas/gemm.cpp
    blas/gemm_cpu.cpp blas/gemm_general.cpp blas/gemm_hopper.cpp blas/gemm_plain.cpp
    blas/gemm_quantized.cpp blas/grouped.cpp blas/hopper_tiling.cpp blas/matvec_across.cpp
    blas/matvec_cpu.cpp blas/matvec_gpu.cpp blas/quantized.cpp blas/triangular.cpp blas/tuning.cpp
    blas/encoding.cpp blas/expert_rows.cpp blas/gguf_blocks.cpp blas/matvec_quantized.cpp
    blas/swiglu_backward.cpp blas/vectors.cpp blas/walk.cpp
    decoding/heads.cpp decoding/history.cpp decoding/tokens.cpp decoding/truncate.cpp
    dnn/dropout.cpp dnn/element_loss.cpp dnn/embedding.cpp dnn/parts.cpp dnn/rotary.cpp
    dnn/softmax.cpp
    dnn/conv/box_gradient.cpp dnn/conv/boxes.cpp dnn/conv/convolution.cpp dnn/conv/cpu.cpp
    dnn/conv/direct.cpp dnn/conv/gather.cpp dnn/conv/plain.cpp dnn/conv/problem.cpp
    dnn/conv/tensor_cores.cpp
    dnn/delta/chunk.cpp dnn/delta/chunk_gradients.cpp dnn/delta/chunk_sweep.cpp dnn/delta/delta.cpp
    dnn/delta/steps.cpp
    dnn/moe/dispatch.cpp dnn/moe/experts.cpp dnn/moe/route.cpp
    dnn/norm/channels.cpp dnn/norm/class_loss.cpp dnn/norm/moments.cpp dnn/norm/normalize.cpp
    dnn/norm/row.cpp dnn/norm/summary.cpp
    dnn/window/pooling.cpp dnn/window/tables.cpp dnn/window/windows.cpp
    dnn/flash/attention.cpp dnn/flash/band.cpp dnn/flash/cpu.cpp dnn/flash/general.cpp
    dnn/flash/hopper.cpp dnn/flash/hopper_backward.cpp dnn/flash/hopper_forward.cpp
    dnn/flash/order.cpp dnn/flash/plain.cpp dnn/flash/scores.cpp dnn/flash/statistics.cpp
    dnn/paged/cpu.cpp dnn/paged/general.cpp dnn/paged/paged.cpp dnn/paged/plain.cpp
    dnn/compressed/attention.cpp dnn/compressed/general.cpp dnn/compressed/general_backward.cpp
    dnn/compressed/lists.cpp dnn/compressed/plain.cpp dnn/compressed/pooling.cpp
    dnn/compressed/selector.cpp dnn/compressed/store.cpp dnn/compressed/tiles.cpp
    dnn/compressed/turn.cpp
    dnn/hyper/gates.cpp dnn/hyper/streams.cpp
    fft/butterfly.cpp fft/pass.cpp fft/plan.cpp fft/transform.cpp
    prim/compaction.cpp prim/indexed.cpp prim/operator.cpp prim/places.cpp prim/products.cpp
    prim/scan.cpp
    prim/search.cpp prim/sort.cpp prim/sort_radix.cpp prim/sort_short.cpp prim/sweep.cpp
    prim/sweep_along.cpp prim/topk.cpp prim/unique.cpp
    rng/fill.cpp rng/multinomial.cpp rng/philox.cpp rng/sample.cpp rng/variates.cpp
    sparse/assemble.cpp sparse/by_entries.cpp sparse/by_rows.cpp sparse/pattern.cpp
    sparse/product.cpp sparse/tables.cpp sparse/values.cpp
  USES kernel)
