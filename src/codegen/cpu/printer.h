#pragma once

#include "codegen/c_printer.h"
#include "codegen/cpu/prelude.h"

namespace heddle::codegen::cpu {

/// C with GNU vector extensions, for a one-thread kernel whose vectors fit a register.
class Printer : public CPrinter {
 public:
  Printer(const ir::Kernel& kernel, InstructionSet set) : CPrinter(kernel), prelude_(set) {}

  /// The whole file. Call it once.
  std::string source();

 private:
  // printer.cpp: the function, and operations on values.
  std::string type_name(Type type) override { return prelude_.type_name(type); }
  void print_operation(const ir::Node& node) override;
  std::string unroll_hint(int unroll) override;
  std::string float_from_bits(DType dtype, std::uint64_t bits) override;
  std::string math_function(ir::Op op, DType dtype) override;
  std::string bit_function(ir::Op op, DType dtype, const std::string& a,
                           const std::string& b) override;
  std::string integer_division(ir::Op op, DType dtype, const std::string& a,
                               const std::string& b) override;

  std::string declarations();
  std::string expression(const ir::Node& node);
  std::string lanewise(const ir::Node& node);
  std::string vector_expression(ir::Op op, Type input, const std::vector<std::string>& operands);
  std::string convert(std::string value, Type from, DType to);
  std::string convert_small_float(const std::string& value, Type from, DType to);
  std::string filled(Type type, const std::string& scalar);
  std::string lane(ir::ValueId value, std::int64_t index);
  std::string concatenate(std::span<const ir::ValueId> values);
  std::string pick_lanes(const ir::Node& node);

  // printer_memory.cpp
  std::string address(const ir::Node& node);
  std::string lane_mask(const ir::Node& node, std::size_t index, int lanes);
  std::string load(const ir::Node& node);
  void print_store(const ir::Node& node);
  void print_prefetch(const ir::Node& node);
  void print_atomic(const ir::Node& node);

  // printer_tables.cpp
  /// Nothing unless the select is the top of a table with an entry for each lane.
  std::optional<std::string> look_up(const ir::Node& select);
  std::optional<std::int64_t> constant_bits(ir::ValueId value) const;
  /// The `x` of a condition that is `(x & bit) != 0`.
  std::optional<ir::ValueId> tested_for(ir::ValueId condition, int bit) const;
  /// Adds what `value` is for each `index` modulo `count`; false unless those are constants.
  bool list_entries(ir::ValueId value, ir::ValueId index, int count,
                    std::vector<std::string>& entries);

  Prelude prelude_;
};

}  // namespace heddle::codegen::cpu
