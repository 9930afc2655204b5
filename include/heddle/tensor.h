// Tensors, with PyTorch's semantics and names. A call checks its arguments at once and joins a
// short queue on the device's stream, where neighbouring calls fuse. Whatever uses that stream or
// reads a result runs the queue first.
#pragma once

#include <heddle/runtime.h>
#include <heddle/tensor/attention.h>
#include <heddle/tensor/autocast.h>
#include <heddle/tensor/autograd.h>
#include <heddle/tensor/complex.h>
#include <heddle/tensor/compressed.h>
#include <heddle/tensor/convolution.h>
#include <heddle/tensor/delta.h>
#include <heddle/tensor/experts.h>
#include <heddle/tensor/factories.h>
#include <heddle/tensor/fft.h>
#include <heddle/tensor/graph.h>
#include <heddle/tensor/hyper.h>
#include <heddle/tensor/indexing.h>
#include <heddle/tensor/layers.h>
#include <heddle/tensor/losses.h>
#include <heddle/tensor/norms.h>
#include <heddle/tensor/numerical_checks.h>
#include <heddle/tensor/pointwise.h>
#include <heddle/tensor/products.h>
#include <heddle/tensor/quantized.h>
#include <heddle/tensor/random.h>
#include <heddle/tensor/rearrange.h>
#include <heddle/tensor/reductions.h>
#include <heddle/tensor/scans.h>
#include <heddle/tensor/sorting.h>
#include <heddle/tensor/sparse.h>
#include <heddle/tensor/tensor.h>
