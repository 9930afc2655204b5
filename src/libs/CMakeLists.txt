heddle_layer(libs
  SOURCES
    blocks.cpp checks.cpp family.cpp nest.cpp
    blas/batch.cpp blas/batched_cpu.cpp blas/batched_gpu.cpp
    blas/epilogue.cpp blas/gemm.cpp blas/gemm_cpu.cpp blas/gemm_general.cpp blas/gemm_hopper.cpp
    blas/matvec_cpu.cpp blas/matvec_gpu.cpp blas/tuning.cpp
    dnn/advance.cpp dnn/attention.cpp dnn/attention_cpu.cpp dnn/attention_gpu.cpp
    dnn/embedding.cpp dnn/rms_norm.cpp dnn/rotary.cpp
    prim/compaction.cpp prim/indexed.cpp prim/places.cpp
    rng/philox.cpp rng/sample.cpp
  USES kernel)
# Each schedule has its own Config, kDepth and the like, so these files cannot be compiled as one.
set_target_properties(heddle_libs PROPERTIES UNITY_BUILD OFF)
