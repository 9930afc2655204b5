#pragma once

#include <optional>
#include <span>

#include "codegen/inline_ptx.h"
#include "codegen/ptx/scalar.h"

namespace heddle::codegen::ptx {

/// Writes a lowered kernel as a PTX entry.
///
/// A value is a list of words. In a vector, lanes narrower than 32 bits share a word, as they do in
/// memory and in the matrix instructions; any other lane is a word, held as scalar.h says. Only
/// carried values and register arrays are written twice, so moving lanes is mostly renaming words.
class Printer final : private AsmWriter {
 public:
  /// `capability` is that of the architecture, such as 90.
  Printer(const ir::Kernel& kernel, const Target& target, int capability);

  /// All of the module but its version and target.
  std::string print();

 private:
  /// A register and a constant number of bytes past it.
  struct Address {
    Operand base;
    std::int64_t offset;
  };

  Type type(ir::ValueId value) const { return kernel_.type(value); }
  Width width(ir::ValueId value) const { return width_of(type(value).dtype); }
  const Operand& scalar(ir::ValueId value) const { return words_.at(value).at(0); }
  std::optional<std::int64_t> constant(ir::ValueId value) const;

  // printer.cpp: the function.
  std::string declare_parameters();
  std::string declare_shared();
  std::string declare_local();
  void find_position();
  void print_region(const ir::Region& region);
  void print_operation(const ir::Node& node);
  AsmOperands input_words(ir::ValueId value) override;
  AsmOperands output_words(ir::ValueId value) override;
  AsmOperands accumulators(ir::ValueId registers) override;
  AsmOperand number_if(ir::ValueId condition, int number) override;
  AsmOperand tensor_map_address(ir::ValueId map) override;
  void print_asm(const std::string& text, const AsmOperands& outputs,
                 const AsmOperands& inputs) override;

  // control.cpp: regions, and the registers that change.
  void carry(std::span<const ir::ValueId> to, std::span<const ir::ValueId> from);
  void enter_loop(const ir::Node& node);
  void print_if(const ir::Node& node);
  void print_for(const ir::Node& node);
  void print_while(const ir::Node& node);
  void print_register_array(const ir::Node& node);

  // vectors.cpp: lanes and words.
  static int lanes_per_word(Type type);
  Operands fresh_words(Type type);
  Piece piece(ir::ValueId value, int index) const;
  /// A scalar serves for every lane.
  Operand lane(ir::ValueId value, int index);
  Operand pack(std::span<const Piece> pieces, int bytes_each);
  void define_lanes(ir::ValueId value, const std::function<Operand(int)>& lane_at);
  void print_constant(const ir::Node& node);
  void print_lane_move(const ir::Node& node);
  void print_lanewise(const ir::Node& node);
  void print_cast(const ir::Node& node);
  void print_bitcast(const ir::Node& node);
  void print_reduce_lanes(const ir::Node& node);

  // memory.cpp.
  Address locate(const ir::Node& node, std::size_t first, int lane_index = 0);
  AsmOperand address(const ir::Node& node, std::size_t first, int extra_bytes) override;
  AsmOperand descriptor(const ir::Node& node, std::size_t first, std::uint64_t fixed) override;
  Operand guard(const ir::Node& access, int lane_index);
  void print_access(const ir::Node& node);
  void print_wide_access(const ir::Node& node, int bytes);

  // subgroup.cpp.
  Operand shuffle(const char* mode, DType dtype, const Operand& value, const Operand& source);
  void print_shuffle(const ir::Node& node);
  void print_ballot(const ir::Node& node);
  void print_subgroup_reduce(const ir::Node& node);

  const ir::Kernel& kernel_;
  const Target& target_;
  int capability_;
  Assembly out_;
  std::vector<const ir::Node*> definitions_;
  std::vector<Operands> words_;  // For memory and tensor maps, the address.
  std::vector<Operand> sizes_;   // Of memory.
  Operand lane_index_;
  Operand subgroup_index_;
  Operand members_;  // A bit for each lane that the thread's warp has.
};

}  // namespace heddle::codegen::ptx
