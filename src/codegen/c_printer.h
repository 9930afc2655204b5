// What C, CUDA C++ and HIP have in common: names, control flow and scalar arithmetic.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/kernel.h"

namespace heddle::codegen {

/// Prints an optimised kernel's body. A dialect derives from it, writes the function around that
/// body, and spells types, vectors, memory and whatever else is its own.
///
/// Every value is a local variable, numbered in order of first use, so the text depends on the
/// kernel's structure alone. Registers are an array of their type.
class CPrinter {
 public:
  explicit CPrinter(const ir::Kernel& kernel);
  CPrinter(const CPrinter&) = delete;
  CPrinter& operator=(const CPrinter&) = delete;
  virtual ~CPrinter() = default;

 protected:
  /// A type that can be assigned, and zeroed by `= {0}`. Scalars are `scalar_type(dtype)`.
  virtual std::string type_name(Type type) = 0;
  /// Prints any node but control flow and the three register operations.
  virtual void print_operation(const ir::Node& node) = 0;
  /// A line to put before a loop, or nothing. `unroll` is 0 when the kernel has no wish.
  virtual std::string unroll_hint(int unroll) = 0;
  /// An f32 or f64 that has no literal: an infinity or a NaN.
  virtual std::string float_from_bits(DType dtype, std::uint64_t bits) = 0;
  /// The function for a float operation. By default it is libm's name, such as "expf".
  virtual std::string math_function(ir::Op op, DType dtype);
  /// Integer `divide` or `remainder`. By default C's operator, for devices on which it cannot trap.
  virtual std::string integer_division(ir::Op op, DType dtype, const std::string& a,
                                       const std::string& b);
  /// `multiply_high`, `count_ones`, `leading_zeros` or `reverse_bits` of a 32- or 64-bit `dtype`.
  virtual std::string bit_function(ir::Op op, DType dtype, const std::string& a,
                                   const std::string& b) = 0;

  /// "bool", "i8" ... "u64", "f32", "f64". Narrower floats are their bits, as "u16" or "u8".
  static std::string scalar_type(DType dtype);
  /// Typedefs of those names, but for `bool`.
  static std::string scalar_typedefs();

  std::string literal(DType dtype, std::uint64_t bits);
  /// One lane of a lanewise operation; `input` is the type of its last operand. Each operand is
  /// free of side effects and binds tightly. Casts of floats narrower than f32 are the dialect's.
  std::string scalar_expression(ir::Op op, DType input, DType result,
                                std::span<const std::string> operands);

  void print_region(const ir::Region& region);
  void line(const std::string& text);
  /// Declares the value's variable.
  void define(ir::ValueId value, const std::string& expression);
  std::string name(ir::ValueId value);
  /// The name of operand `index`.
  std::string operand(const ir::Node& node, std::size_t index) {
    return name(node.operands.at(index));
  }

  const ir::Kernel& kernel() const { return kernel_; }
  Type type(ir::ValueId value) const { return kernel_.type(value); }
  /// The node whose result the value is; null for parameters, shared arrays and region arguments.
  const ir::Node* definition(ir::ValueId value) const { return definitions_.at(value); }
  /// The lines printed so far, indented for a function's body.
  const std::string& body() const { return body_; }

 private:
  std::string bit_expression(ir::Op op, DType dtype, const std::string& a, const std::string& b);
  void print_if(const ir::Node& node);
  void print_for(const ir::Node& node);
  void print_while(const ir::Node& node);
  void print_nested(const ir::Region& region, const ir::Node& owner);
  void declare_carried(const ir::Node& node);

  const ir::Kernel& kernel_;
  std::vector<const ir::Node*> definitions_;
  std::vector<int> numbers_;
  int next_number_ = 0;
  int depth_ = 1;
  std::string body_;
};

}  // namespace heddle::codegen
