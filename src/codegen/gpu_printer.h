// What CUDA C++ and HIP have in common: vectors, conversions, arrays, loads and stores.
#pragma once

#include <set>

#include "codegen/c_printer.h"

namespace heddle::codegen {

/// A vector is a struct of words: lanes narrower than 32 bits share a word, as they do in memory
/// and in the matrix instructions, so moving them costs nothing.
///
/// The text uses CUDA's names for bit casts and bit functions, `__shared__` and `__align__`. A
/// dialect's prelude also defines `from_T` and `to_T` for f16 and bf16, and `to_Tx2` for pairs.
class GpuPrinter : public CPrinter {
 protected:
  using CPrinter::CPrinter;

  /// How a type lies in words.
  struct Words {
    DType dtype;
    int count;
    int lanes_each;
  };
  static Words words_of(Type type);
  /// The end of a prelude, which builds on its `from_f16`.
  static std::string_view fp8_conversions();

  /// Prints what is left: positions, barriers, subgroups, atomics, and what needs a `Feature`.
  virtual void print_own(const ir::Node& node) = 0;
  virtual void print_lanewise(const ir::Node& node);
  virtual std::string lane_expression(ir::Op op, DType input, DType result,
                                      std::span<const std::string> operands) {
    return scalar_expression(op, input, result, operands);
  }
  /// Follows each array's pointer. After the dynamic one, `shared_bytes` must be the whole size.
  virtual void describe_shared(const ir::SharedArray& /*array*/, std::int64_t /*offset*/) {}
  /// Loads into `words` from `first_byte` of the access on, or returns false for a plain load.
  virtual bool print_streaming_load(const ir::Node& /*node*/,
                                    const std::vector<std::string>& /*words*/, int /*first_byte*/,
                                    const std::string& /*guard*/) {
    return false;
  }

  std::string type_name(Type type) override;
  std::string word(ir::ValueId value, int index);
  std::string lane(ir::ValueId value, int index);
  void define_lanes(ir::ValueId value, const std::function<std::string(int)>& lane_at);
  void define_words(ir::ValueId value, const std::vector<std::string>& words);

  /// Adds text, once, to `declarations`, which go before the function.
  void declare(std::string text) { declarations_.insert(std::move(text)); }
  std::string declarations() const;

  /// A scalar as itself, or a buffer as a pointer and then its element count.
  std::string declare_parameter(const ir::Parameter& parameter);
  void declare_shared();
  void declare_local();

 private:
  void print_operation(const ir::Node& node) override;
  std::string unroll_hint(int unroll) override;
  std::string float_from_bits(DType dtype, std::uint64_t bits) override;
  std::string bit_function(ir::Op op, DType dtype, const std::string& a,
                           const std::string& b) override;

  void print_cast(const ir::Node& node);
  void print_bitcast(const ir::Node& node);
  void print_access(const ir::Node& node);
  void print_wide_access(const ir::Node& node, ir::ValueId value, const std::string& guard);

  std::set<std::string> declarations_;
};

}  // namespace heddle::codegen
