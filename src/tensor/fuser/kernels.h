// The generators of kernels.
#pragma once

#include <heddle/blas.h>

#include "tensor/fuser/loops.h"

namespace heddle::tensors {

/// One kernel, for a work without reductions whose stores all have that span.
void launch_pointwise(const Stream& stream, Work work, AxisSet span);

/// The same through tiles, where a loaded array is dense along another of the `axes` than
/// the last. False, with nothing launched, where tiles would not help.
bool launch_transposing(const Stream& stream, const Work& work, const Axes& axes);

/// As many elements as the widest array that is dense along the axis has in one access.
int widest_access(const Work& work, const Axis& axis);

/// As few kernels as the work's reductions and spans allow.
void launch_passes(const Stream& stream, Work work);

/// A gemm, and the pointwise steps that follow it. `inputs` are its factors and its bias.
void launch_gemm(const Stream& stream, Views inputs, const blas::Options& options, Work work);

}  // namespace heddle::tensors
