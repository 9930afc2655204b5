// What the instructions do. Operands are those of the IR's node, unless a comment gives others.
#pragma once

#include "drivers/check/program.h"

namespace heddle::drivers::check::operations {

/// With its form and function, for a node that is one instruction.
Instruction instruction_for(const ir::Node& node);
bool is_collective(ir::Op op);

// values.cpp
void lanewise(const Instruction& instruction, const Frame& frame, std::byte* out);
void concatenate(const Instruction& instruction, const Frame& frame, std::byte* out);
void splat(const Instruction& instruction, const Frame& frame, std::byte* out);
void pick_lanes(const Instruction& instruction, const Frame& frame, std::byte* out);
void reduce_lanes(const Instruction& instruction, const Frame& frame, std::byte* out);
void bitcast(const Instruction& instruction, const Frame& frame, std::byte* out);
void position(Step& step);
void shuffle(Step& step);
void ballot(Step& step);
void subgroup_reduce(Step& step);

// loops.cpp
/// (step): comes before a `for_`, even one that makes no trip.
void check_stride(Step& step);
/// (counter, step): ends a trip of `for_`.
void count(Step& step);
/// (a u64 that starts at 0, then each steering value and its next): ends a trip of `while_`.
void watch(Step& step);
/// (a register, its next value): comes before a write to one that steers a `while_`.
void note_change(Step& step);

// loads.cpp
void load(Step& step);
void store(Step& step);
void prefetch(Step& step);

// atomics.cpp
void atomic(Step& step);
void fence(Step& step);

// barriers.cpp
void barrier(Step& step);
void subgroup_barrier(Step& step);
void named_barrier(Step& step);
void cluster_barrier(Step& step);

// mbarriers.cpp
void mbarrier_init(Step& step);
void mbarrier_arrive(Step& step);
void mbarrier_wait(Step& step);
void cluster_send(Step& step);

// copies.cpp
void copy_async(Step& step);
void tensor_load(Step& step);
void tensor_store(Step& step);
void commit_copies(Step& step);
void wait_for_copies(Step& step);
void fence_async(Step& step);

// matrices.cpp
void mma(Step& step);
void square_mma(Step& step);
void move_matrices(Step& step);

// wgmma.cpp
void wgmma(Step& step);
void wgmma_fence(Step& step);
void wgmma_commit(Step& step);
void wgmma_wait(Step& step);
/// (registers): comes before each other access to an accumulator.
void touch_accumulator(Step& step);

// warpgroups.cpp
void register_budget(Step& step);

}  // namespace heddle::drivers::check::operations
