// Register allocation, which keeps a subgroup's values few enough to stay in the host's cache.
#include <algorithm>
#include <map>

#include "base/math.h"
#include "drivers/check/program.h"

namespace heddle::drivers::check {
namespace {

/// The first and last instructions at which a variable is live.
struct Life {
  int first = -1;
  int last = -1;
};

template <class Visit>
void for_each_variable(Instruction& instruction, Visit visit) {
  if (instruction.result.variable >= 0) visit(instruction.result);
  if (instruction.trip.variable >= 0) visit(instruction.trip);
  for (Slot& operand : instruction.operands) {
    if (operand.variable >= 0) visit(operand);
  }
}

std::vector<Life> find_lives(std::vector<Instruction>& instructions, std::size_t count) {
  std::vector<Life> lives(count);
  for (int at = 0; at < std::ssize(instructions); ++at) {
    Instruction& instruction = instructions[at];
    for_each_variable(instruction, [&](const Slot& slot) {
      Life& life = lives[slot.variable];
      life = {life.first < 0 ? at : life.first, at};
    });
    if (instruction.form != Form::jump || instruction.target > at) continue;
    // What a loop takes from outside must last through all of its trips.
    for (Life& life : lives) {
      if (life.first < instruction.target && life.last >= instruction.target) life.last = at;
    }
  }
  return lives;
}

}  // namespace

void assign_registers(Program& program, const std::vector<std::size_t>& sizes) {
  const std::vector<Life> lives = find_lives(program.instructions, sizes.size());
  std::vector<std::vector<int>> starting(program.instructions.size());
  std::vector<std::vector<int>> ending(program.instructions.size());
  for (int variable = 0; variable < std::ssize(lives); ++variable) {
    if (lives[variable].first < 0) continue;
    starting[lives[variable].first].push_back(variable);
    ending[lives[variable].last].push_back(variable);
  }

  std::vector<std::size_t> offsets(sizes.size());
  std::map<std::size_t, std::vector<std::size_t>> free_by_size;
  for (std::size_t at = 0; at < program.instructions.size(); ++at) {
    for (const int variable : starting[at]) {
      std::vector<std::size_t>& free = free_by_size[sizes[variable]];
      if (free.empty()) {
        free.push_back(program.register_bytes);
        program.register_bytes += round_up(sizes[variable], 16);
        program.largest_value_bytes = std::max(program.largest_value_bytes, sizes[variable]);
      }
      offsets[variable] = free.back();
      free.pop_back();
    }
    Instruction& instruction = program.instructions[at];
    for_each_variable(instruction, [&](Slot& slot) { slot.offset += offsets[slot.variable]; });
    if (const int result = instruction.result.variable; result >= 0)
      instruction.is_used = lives[result].last > lives[result].first;
    for (const int variable : ending[at])
      free_by_size[sizes[variable]].push_back(offsets[variable]);
  }
}

}  // namespace heddle::drivers::check
