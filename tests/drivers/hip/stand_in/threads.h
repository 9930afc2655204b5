#pragma once

#include <array>
#include <vector>

#include "drivers/hip/stand_in/contract.h"

namespace stand_in {

struct Dispatch {
  const Kernel* kernel;
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  int wave_size;
  std::vector<const void*> arguments;
};

/// Runs one block at a time, each thread as a fibre. A wave goes as far as it can before the next
/// starts, so that a missing barrier shows. One call at a time.
void run(const Dispatch& dispatch);

}  // namespace stand_in
