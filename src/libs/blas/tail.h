// Code of the caller's own that a gemm runs on each sum before it stores it.
#pragma once

#include <functional>

#include <heddle/blas.h>

#include "libs/family.h"

namespace heddle::blas {

/// Its address keys the kernels that hold it, so it never changes and lives as long as the process.
class Tail {
 public:
  /// Takes the f32 product with its bias, and gives what is stored in the gemm's output. It may
  /// store to arrays of its own.
  using Finish = std::function<kernel::Value(const kernel::Value& product)>;

  virtual ~Tail() = default;

  /// As `Epilogue::prepare`. The inputs outlive what it gives.
  virtual Finish prepare(const libs::Inputs& inputs, const kernel::Value& row,
                         const kernel::Value& column, int lanes,
                         const kernel::Access& access) const = 0;
};

struct BoundTail {
  const Tail* code = nullptr;
  /// Adds the arguments that the code looks for.
  std::function<void(libs::Arguments&)> bind;
};

/// As `gemm` for views that it would accept, except that `out` may have any dtype but bool. Nothing
/// that is stored may overlap anything that is loaded.
void gemm_with_tail(const Stream& stream, const View& out, const View& a, const View& b,
                    const View& bias, const Options& options, const BoundTail& tail);

}  // namespace heddle::blas
