#pragma once

#include <set>

#include "codegen/c_printer.h"
#include "codegen/inline_ptx.h"

namespace heddle::codegen {

/// The CUDA dialect. A vector is a struct of words: lanes narrower than 32 bits share a word, as
/// they do in memory and in the matrix instructions, so moving them costs nothing.
class CudaPrinter final : public CPrinter, private AsmWriter {
 public:
  CudaPrinter(const ir::Kernel& kernel, const Target& target);
  std::string print();

 private:
  /// How a type lies in words.
  struct Words {
    DType dtype;
    int count;
    int lanes_each;
  };
  static Words words_of(Type type);
  /// The constraint letter for a register of that type.
  static std::string register_class(DType dtype);

  std::string type_name(Type type) override;
  void print_operation(const ir::Node& node) override;
  std::string unroll_hint(int unroll) override;
  std::string float_from_bits(DType dtype, std::uint64_t bits) override;
  std::string bit_function(ir::Op op, DType dtype, const std::string& a,
                           const std::string& b) override;

  // cuda.cpp: the function, vectors and subgroups.
  std::string declare_parameters();
  void declare_shared();
  void declare_local();
  std::string word(ir::ValueId value, int index);
  std::string lane(ir::ValueId value, int index);
  void define_lanes(ir::ValueId value, const std::function<std::string(int)>& lane_at);
  void define_words(ir::ValueId value, const std::vector<std::string>& words);
  std::string shuffle(const char* kind, DType dtype, const std::string& value,
                      const std::string& source);
  void print_subgroup_reduce(const ir::Node& node);
  void print_asm(const std::string& text, const AsmOperands& outputs,
                 const AsmOperands& inputs) override;

  // cuda_arithmetic.cpp.
  void print_lanewise(const ir::Node& node);
  void print_approximation(const ir::Node& node);
  void print_packed_arithmetic(const ir::Node& node);
  void print_cast(const ir::Node& node);
  void print_bitcast(const ir::Node& node);

  // cuda_memory.cpp: loads, stores, and the operands of inline PTX.
  void print_access(const ir::Node& node);
  void print_wide_access(const ir::Node& node, ir::ValueId value, const std::string& guard);
  AsmOperands input_words(ir::ValueId value) override;
  AsmOperands output_words(ir::ValueId value) override;
  AsmOperands accumulators(ir::ValueId registers) override;
  AsmOperand number_if(ir::ValueId condition, int number) override;
  AsmOperand address(const ir::Node& node, std::size_t first, int extra_bytes) override;
  AsmOperand tensor_map_address(ir::ValueId map) override;
  AsmOperand descriptor(const ir::Node& node, std::size_t first, std::uint64_t fixed) override;

  const Target& target_;
  std::set<std::string> declarations_;
};

}  // namespace heddle::codegen
