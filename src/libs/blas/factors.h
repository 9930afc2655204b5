// What the tensor cores take, and copying a factor that they would not.
#pragma once

#include <string>

#include "libs/blas/problem.h"

namespace heddle::blas {

/// Why the Hopper or the general schedule cannot run a problem; empty if it can.
std::string tensor_core_objection(const Problem& problem, Schedule schedule);

/// False for a product so small that its tiles would be mostly padding, or its copies mostly
/// launch.
bool repays_tensor_cores(const Problem& problem);

/// A factor as a kernel reads it: [..., side, K], or if `transposed` [..., K, side]. Its last axis
/// may have gained zeros.
struct Factor {
  View view;
  bool transposed;
};

struct Factors {
  Factor a;
  Factor b;

  /// The problem's own views where the schedule can read them, and else copies. Unaligned matrices
  /// are copied once and read many times, which costs far less than unaligned loads would.
  static Factors prepare(const Stream& stream, const Problem& problem, Schedule schedule);
  /// Those of the problem's low-rank product, each lying as its counterpart here does.
  Factors low_rank(const Stream& stream, const Problem& problem, Schedule schedule) const;
};

/// Whether the problem has a low-rank product that tensor cores can take as further steps along K.
bool continues_depth(const Problem& problem);

/// The dtype in which the schedule multiplies a factor. `mma` lacks fp8 before sm_89, and f16 holds
/// every value of it.
DType multiplied_dtype(DType factor, Schedule schedule);

}  // namespace heddle::blas
