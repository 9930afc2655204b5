// Arithmetic on one lane.
//
// A bool is a predicate. Whatever is narrower than 32 bits fills a 32-bit register, sign-extended
// for a signed integer and else zero-extended. So no 16-bit integer instruction is ever written,
// which matters because ptxas 13.0 fails to wrap a 16-bit negation that is then widened.
#pragma once

#include "codegen/ptx/assembly.h"
#include "ir/operations.h"

namespace heddle::codegen::ptx {

Width width_of(DType dtype);

/// How instructions name a register of that dtype: "s32" for i8, "u32" for bf16, "f64".
std::string register_type(DType dtype);
/// How loads, stores and parameters name it: "s8" for i8, "u16" for bf16, "u8" for bool.
std::string memory_type(DType dtype);

Operand literal(Assembly& out, DType dtype, std::uint64_t bits);
/// The operand, moved to a register if it is a literal.
Operand in_register(Assembly& out, Width width, const Operand& operand);

/// A narrow lane: a 32-bit word, and the byte of it where the lane starts.
struct Piece {
  Operand word;
  int byte = 0;
};
/// The lane as a scalar.
Operand extract(Assembly& out, DType dtype, const Piece& piece);

/// A lanewise operation other than `cast`; `dtype` is that of the last operand.
Operand arithmetic(Assembly& out, ir::Op op, DType dtype, const Operands& operands);
/// `add`, `subtract`, `multiply` or `fma` on words of two f16 or bf16.
Operand packed_arithmetic(Assembly& out, ir::Op op, DType dtype, const Operands& words);

/// `cast` between any dtypes but floats narrower than f32.
Operand convert(Assembly& out, DType from, DType to, const Operand& value);
/// A narrow float as an f32.
Operand widen_float(Assembly& out, DType from, const Piece& piece);
/// An f32 as a narrow float. `capability` is the GPU's, such as 75.
Operand narrow_float(Assembly& out, DType to, const Operand& value, int capability);
/// Two f32 as a word of f16 or bf16.
Operand narrow_pair(Assembly& out, DType to, const Operand& low, const Operand& high,
                    int capability);

}  // namespace heddle::codegen::ptx
