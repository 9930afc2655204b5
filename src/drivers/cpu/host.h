#pragma once

#include <string>
#include <vector>

#include <heddle/ir.h>

#include "codegen/cpu.h"

namespace heddle::drivers::cpu {

/// The machine that this process runs on, as far as the settings let kernels use it.
struct Host {
  Target target;
  codegen::InstructionSet instruction_set;
  std::string model;                 ///< For people.
  std::vector<std::string> options;  ///< What tells a C compiler to build for it.
  std::string features;              ///< Differs between processors that `options` treat apart.
  std::string needs;                 ///< What code built with `options` needs of a machine.
  std::string offers;                ///< What this one has, in the same words.
};

/// Throws `ValueError` for a bad `HEDDLE_NUM_THREADS` or `HEDDLE_CPU_ISA`.
Host inspect_host();

}  // namespace heddle::drivers::cpu
