#pragma once

#include "codegen/gpu_printer.h"
#include "codegen/inline_ptx.h"

namespace heddle::codegen {

/// The CUDA dialect.
class CudaPrinter final : public GpuPrinter, private AsmWriter {
 public:
  CudaPrinter(const ir::Kernel& kernel, const Target& target);
  std::string print();

 private:
  /// The constraint letter for a register of that type.
  static std::string register_class(DType dtype);

  // cuda.cpp: the function and subgroups.
  void print_own(const ir::Node& node) override;
  std::string declare_parameters();
  void describe_shared(const ir::SharedArray& array, std::int64_t offset) override;
  std::string shuffle(const char* kind, DType dtype, const std::string& value,
                      const std::string& source);
  void print_subgroup_reduce(const ir::Node& node);
  void print_asm(const std::string& text, const AsmOperands& outputs,
                 const AsmOperands& inputs) override;

  // cuda_arithmetic.cpp.
  void print_lanewise(const ir::Node& node) override;
  std::string lane_expression(ir::Op op, DType input, DType result,
                              std::span<const std::string> operands) override;
  void print_approximation(const ir::Node& node);
  void print_packed_arithmetic(const ir::Node& node);

  // cuda_memory.cpp: streaming loads, and the operands of inline PTX.
  bool print_streaming_load(const ir::Node& node, const std::vector<std::string>& words,
                            int first_byte, const std::string& guard) override;
  AsmOperands input_words(ir::ValueId value) override;
  AsmOperands output_words(ir::ValueId value) override;
  AsmOperands accumulators(ir::ValueId registers) override;
  AsmOperand number_if(ir::ValueId condition, int number) override;
  AsmOperand address(const ir::Node& node, std::size_t first, int extra_bytes) override;
  AsmOperand tensor_map_address(ir::ValueId map) override;
  AsmOperand descriptor(const ir::Node& node, std::size_t first, std::uint64_t fixed) override;

  const Target& target_;
};

}  // namespace heddle::codegen
