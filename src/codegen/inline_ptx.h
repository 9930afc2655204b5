// The operations that both CUDA compilers write as the same PTX: atomics, prefetches, tensor cores,
// asynchronous copies and their barriers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/kernel.h"

namespace heddle::codegen {

/// An operand of inline PTX: its constraint, such as "r" or "=f", and its expression.
struct AsmOperand {
  std::string constraint;
  std::string expression;
};
using AsmOperands = std::vector<AsmOperand>;

/// How a compiler names operands, and where the instructions go. A value is a list of words: lanes
/// narrower than 32 bits share one.
class AsmWriter {
 public:
  virtual AsmOperands input_words(ir::ValueId value) = 0;
  /// Declares the value too.
  virtual AsmOperands output_words(ir::ValueId value) = 0;
  /// A register array, which is both read and written.
  virtual AsmOperands accumulators(ir::ValueId registers) = 0;
  /// A u32 that is `number` where the condition holds, else 0.
  virtual AsmOperand number_if(ir::ValueId condition, int number) = 0;
  /// What operands `first` (memory) and `first + 1` (index) name, within that memory's space.
  virtual AsmOperand address(const ir::Node& node, std::size_t first, int extra_bytes) = 0;
  /// A generic address.
  virtual AsmOperand tensor_map_address(ir::ValueId map) = 0;
  /// A u64: `fixed`, with bits 4-17 of a shared address in its bits 0-13.
  virtual AsmOperand descriptor(const ir::Node& node, std::size_t first, std::uint64_t fixed) = 0;
  /// In `text`, %0, %1 ... stand for the outputs and then the inputs, and %% for %.
  virtual void print_asm(const std::string& text, const AsmOperands& outputs,
                         const AsmOperands& inputs) = 0;

 protected:
  ~AsmWriter() = default;
};

/// Prints an atomic, a fence, a prefetch, or any operation that needs a `Feature`.
void print_inline_ptx(const ir::Kernel& kernel, const Target& target, const ir::Node& node,
                      AsmWriter& writer);

/// "%first, %first+1, ...", in braces unless `braces` is false.
std::string placeholders(std::size_t first, std::size_t count, bool braces = true);

/// The bytes, up to 16, that each instruction of a load or a store may move at once. It is 0 where
/// the access must go lane by lane.
int wide_access_bytes(const ir::Kernel& kernel, const ir::Node& access);

/// A load from global memory that stays out of L1. ptxas keeps a relaxed load where it stands,
/// above a griddepcontrol.wait too.
inline constexpr const char* kStreamingLoad = "ld.relaxed.gpu.global.L1::no_allocate";

}  // namespace heddle::codegen
