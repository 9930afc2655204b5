// Parallel primitives on views of buffers. Each queues its work on the stream, waits for nothing,
// and throws `ValueError` where the arguments do not fit. No block waits for another, so they run
// on devices that promise no forward progress.
//
// `flags` has any shape, any strides and any dtype that is not complex. A flag is set where it is
// not zero, as a NaN is not. Results are in the row-major order of the flags.
#pragma once

#include <heddle/runtime.h>

namespace heddle::prim {

/// Writes how many flags are set to `count`, an i64 view without axes.
void count_nonzero(const Stream& stream, const View& count, const View& flags);

/// Writes the coordinates of the set flags to i64 `out` [N, the rank of `flags`].
///
/// N is any capacity: flags past the first N are dropped, and rows past the last flag are left as
/// they were. The optional `count` is as for `count_nonzero`, and counts the dropped ones too.
void nonzero(const Stream& stream, const View& out, const View& flags, const View& count = {});

/// Copies the `values` whose flags are set to `out` [N]. They have the shape of `flags`, and the
/// dtype of `out`, which is not complex. N and `count` are as for `nonzero`.
void compact(const Stream& stream, const View& out, const View& values, const View& flags,
             const View& count = {});

}  // namespace heddle::prim
