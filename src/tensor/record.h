// A call that has been checked and has not run. The fuser knows the kinds here, and no single
// operator.
#pragma once

#include <functional>
#include <span>
#include <variant>
#include <vector>

#include "tensor/storage.h"

namespace heddle::tensors {

struct Pointwise;
struct Reduction;

/// How a pointwise expression gets one operand.
struct PointwiseOperand {
  enum class Source : std::uint8_t {
    read,      ///< The record's next read.
    scalar,    ///< The call's next host number.
    position,  ///< The element's place in row-major order.
  };

  Source source = Source::read;
  /// The value is converted to the first, and then to the second.
  DType rounded = DType::f32;
  DType computed = DType::f32;
};

/// The record has one write, and its reads have that shape. A read that overlaps the write
/// coincides with it.
struct PointwiseCall {
  const Pointwise* op = nullptr;
  SmallVector<PointwiseOperand> operands;
  std::vector<Scalar> scalars;
  /// The expression's value is converted to this, and then to the dtype of the write.
  DType result = DType::f32;
};

/// The record has one read, and one row-major write with an element for each position of the axes
/// that are kept.
struct ReductionCall {
  const Reduction* op = nullptr;
  std::vector<bool> reduced;  ///< For each axis of the read.
  DType accumulator = DType::f32;
};

/// `blas::gemm`, which can take an epilogue. The record writes a matrix, and reads the two factors
/// and a bias that may have no storage.
struct GemmCall {
  bool tf32 = false;
};

using Views = std::span<const View>;
/// Launches library kernels on the record's regions. One without storage gives an undefined view.
using LibraryCall = std::function<void(const Stream&, Views writes, Views reads)>;

/// A bit for each axis.
using AxisSet = std::uint64_t;

struct Record {
  const char* name = "";
  std::variant<PointwiseCall, ReductionCall, GemmCall, LibraryCall> call;
  std::vector<Region> writes;
  std::vector<Region> reads;
  std::uint64_t thread = 0;  ///< The one that queued it.
  /// Whether it was queued to write a tensor that had memory, which its failure would lose.
  bool is_update = false;
  /// Once it shares a kernel: the axes of its group's space that its write runs along.
  AxisSet span = 0;

  bool is_pointwise() const { return std::holds_alternative<PointwiseCall>(call); }
};

}  // namespace heddle::tensors
