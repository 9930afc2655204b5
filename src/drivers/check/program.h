// A kernel as the interpreter runs it: a flat list of instructions, each for a whole subgroup.
#pragma once

#include <cstring>
#include <vector>

#include "drivers/check/lanes.h"
#include "drivers/check/lanewise.h"
#include "runtime/driver.h"

namespace heddle::drivers::check {

enum class Bank : std::uint8_t {
  registers,  ///< The subgroup's own.
  constants,  ///< With the scalar arguments; the same for the whole launch.
  memories,   ///< Not a value: the offset is an index in `Program::memories`.
};

/// Where a value is kept: a row for each element, with an entry for each thread of the subgroup.
struct Slot {
  std::uint32_t offset = 0;
  int variable = -1;  ///< Which part of the registers it lies in.
  int elements = 0;
  std::uint8_t bytes = 0;  ///< Of an element.
  DType dtype{};
  Bank bank = Bank::registers;
};

/// A subgroup's values.
struct Frame {
  std::array<std::byte*, 2> banks;
  int width;  ///< The entries in a row.

  int row_bytes(const Slot& slot) const { return width * slot.bytes; }
  template <class T = std::byte>
  T* row(const Slot& slot, int element = 0) const {
    return reinterpret_cast<T*>(banks[static_cast<int>(slot.bank)] + slot.offset +
                                element * row_bytes(slot));
  }
  std::byte* entry(const Slot& slot, int lane, int element = 0) const {
    return row(slot, element) + lane * slot.bytes;
  }

  std::uint64_t bits(const Slot& slot, int lane, int element = 0) const {
    std::uint64_t value = 0;
    copy_element(&value, entry(slot, lane, element), slot.bytes);
    return value;
  }
  void set(const Slot& slot, int lane, std::uint64_t value, int element = 0) const {
    copy_element(entry(slot, lane, element), &value, slot.bytes);
  }
  /// Of an i32 or an i64.
  std::int64_t index(const Slot& slot, int lane, int element = 0) const {
    return slot.bytes == 4 ? row<std::int32_t>(slot, element)[lane]
                           : row<std::int64_t>(slot, element)[lane];
  }
  /// The threads in which a bool is true.
  Lanes where(const Slot& slot, int element = 0) const {
    const auto* truths = row<std::uint8_t>(slot, element);
    Lanes lanes = 0;
    for (int lane = 0; lane < width; ++lane) lanes |= Lanes{truths[lane] != 0} << lane;
    return lanes;
  }

  /// Spelt out, so that no size costs a call.
  static void copy_element(void* to, const void* from, int bytes) {
    if (bytes == 4) {
      std::memcpy(to, from, 4);
    } else if (bytes == 2) {
      std::memcpy(to, from, 2);
    } else if (bytes == 8) {
      std::memcpy(to, from, 8);
    } else {
      std::memcpy(to, from, 1);
    }
  }
};

struct Instruction;
struct Step;

/// Computes a result from the operands alone, for every thread whether it is running or not.
using Compute = void (*)(const Instruction& instruction, const Frame& frame, std::byte* out);
/// Does anything else, for the step's threads.
using Effect = void (*)(Step& step);

enum class Form : std::uint8_t {
  compute,
  effect,
  collective,  ///< An effect that needs every thread of the subgroup.
  jump,
  jump_unless,
  end,
};

struct Instruction {
  Form form;
  const ir::Node* node = nullptr;  ///< The one that it is, or is a part of.
  std::vector<Slot> operands;
  Slot result;
  Compute compute = nullptr;
  Effect effect = nullptr;
  Lanewise lanewise;
  int target = 0;       ///< Of a jump.
  bool is_used = true;  ///< Whether anything reads the result.
  Slot trip;  ///< Of a collective: a u64 that tells apart the trips of the loops around it.
};

/// How the kernel uses a buffer, a tensor map or an array.
struct MemoryUse {
  static constexpr int kWidestGranule = 16;

  ir::ValueId value;
  int granule = kWidestGranule;  ///< Every access starts and ends at a multiple of these bytes.
  bool written = false;
  bool has_block_atomics = false;
};

struct Program : runtime::DriverKernel {
  ir::Kernel kernel;
  Target target;
  int width = 0;  ///< The threads in the largest subgroup.
  std::vector<Instruction> instructions;
  std::vector<MemoryUse> memories;  ///< The parameters that are memory, then shared, then local.
  std::vector<Slot> parameters;
  std::vector<std::byte> constants;
  std::size_t register_bytes = 0;
  std::size_t largest_value_bytes = 0;
  /// Whether it has a fence or an atomic that is not relaxed, without which no two clusters are
  /// ever ordered.
  bool orders_by_atomics = false;
  bool has_fence = false;
  /// Whether anything but a block's own threads touches its shared memory.
  bool is_asynchronous = false;

  Location location(std::uint32_t site) const { return instructions[site].node->location; }
};

std::unique_ptr<Program> decode(const ir::Kernel& kernel, const Target& target);

/// Places the variables, of these sizes in bytes, so that those never live together share room.
void assign_registers(Program& program, const std::vector<std::size_t>& sizes);

}  // namespace heddle::drivers::check
