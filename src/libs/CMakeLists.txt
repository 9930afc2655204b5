heddle_layer(libs
  SOURCES
    blocks.cpp checks.cpp family.cpp fragments.cpp nest.cpp pack.cpp schedule.cpp staging.cpp
    blas/decoder.cpp blas/dispatch.cpp blas/epilogue.cpp blas/factors.cpp blas/gemm.cpp
    blas/gemm_cpu.cpp blas/gemm_general.cpp blas/gemm_hopper.cpp blas/gemm_plain.cpp
    blas/gemm_quantized.cpp blas/grouped.cpp blas/hopper_tiling.cpp blas/matvec_across.cpp
    blas/matvec_cpu.cpp blas/matvec_gpu.cpp blas/quantized.cpp blas/triangular.cpp blas/tuning.cpp
    blas/vectors.cpp blas/walk.cpp
    dnn/advance.cpp dnn/embedding.cpp dnn/rms_norm.cpp dnn/rotary.cpp dnn/softmax.cpp
    dnn/flash/attention.cpp dnn/flash/band.cpp dnn/flash/cpu.cpp dnn/flash/general.cpp
    dnn/flash/hopper.cpp dnn/flash/hopper_backward.cpp dnn/flash/hopper_forward.cpp
    dnn/flash/plain.cpp dnn/flash/scores.cpp dnn/flash/statistics.cpp
    dnn/paged/cpu.cpp dnn/paged/general.cpp dnn/paged/paged.cpp dnn/paged/parts.cpp
    dnn/paged/plain.cpp
    prim/compaction.cpp prim/indexed.cpp prim/places.cpp
    rng/philox.cpp rng/sample.cpp
  USES kernel)
