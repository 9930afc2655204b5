// What compiled code may need of a processor, as the words that a bundle records.
#pragma once

#include <string>

#include "codegen/cpu.h"

namespace heddle::drivers::cpu {

/// All that this machine has, which is what code built for it alone needs. The processor's model is
/// among the words, and stands for extensions that are newer than this file.
std::string machine_instructions();

/// What code needs that was built for any machine with the instruction set.
std::string standard_instructions(codegen::InstructionSet set);

}  // namespace heddle::drivers::cpu
