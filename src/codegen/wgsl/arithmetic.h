// How one lane is spelt. An f32 and a bool are themselves; any other type is its bits, in a u32
// whose spare bits are zeros or in the prelude's `Long`.
#pragma once

#include <span>
#include <string>

#include "codegen/wgsl.h"

namespace heddle::codegen::wgsl {

/// The types and functions that these spellings use.
std::string prelude(const WgslTraits& traits);

const char* type_name(DType dtype);
std::string literal(DType dtype, std::uint64_t bits);

/// A lanewise operation that the passes leave, or a bitcast. `input` is its last operand's type.
std::string arithmetic(ir::Op op, DType input, DType result, std::span<const std::string> operands,
                       const WgslTraits& traits);

}  // namespace heddle::codegen::wgsl
