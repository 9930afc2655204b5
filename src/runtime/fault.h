// The wording of a running kernel's faults, shared by `check` and the other devices' bounds checks.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "ir/kernel.h"

namespace heddle::runtime {

struct ThreadPlace {
  std::array<int, 3> thread;
  std::array<int, 3> block;
};

/// "file.cpp:12: thread (3, 0, 0) of block (1, 0, 0)".
std::string describe_place(Location where, const ThreadPlace& place);

/// "argument 2", counting from 0; or "the shared array of file.cpp:9", and likewise "local".
std::string describe_memory(const ir::Kernel& kernel, ir::ValueId memory);

/// An element of some memory.
struct ElementPlace {
  std::string memory;  ///< From `describe_memory`.
  std::int64_t index;
  /// The device's address in global memory; else the offset in the block's or the thread's memory.
  std::uint64_t address;
};

/// "element 65 of argument 2 (address 0x7f0c00000104)".
std::string describe_element(const ElementPlace& element);

/// `access` is a verb, such as "reads"; `size` is the memory's, in elements.
std::string out_of_bounds(std::string_view access, const ElementPlace& element, std::int64_t size);

/// Throws `KernelError`: "kernel NAME: " and the place, then `problem`, which opens with a verb.
[[noreturn]] void throw_fault(std::string_view kernel, Location where, const ThreadPlace& place,
                              std::string_view problem);

}  // namespace heddle::runtime
