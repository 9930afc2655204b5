// The compute libraries: kernels on views of buffers, usable without tensors.
#pragma once

#include <heddle/blas.h>
#include <heddle/dnn.h>
#include <heddle/fft.h>
#include <heddle/prim.h>
#include <heddle/rng.h>
#include <heddle/sparse.h>
