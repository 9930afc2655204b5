#include "drivers/check/operations.h"

#include "base/fail.h"

namespace heddle::drivers::check::operations {
namespace {

using ir::Op;

Compute compute_of(Op op) {
  switch (op) {
    case Op::bitcast:
      return bitcast;
    case Op::splat:
      return splat;
    case Op::concatenate:
      return concatenate;
    case Op::pick_lanes:
      return pick_lanes;
    case Op::reduce_lanes:
      return reduce_lanes;
    default:
      return ir::is_lanewise(op) ? lanewise : nullptr;
  }
}

Effect effect_of(Op op) {
  switch (op) {
    case Op::thread_index:
    case Op::block_index:
    case Op::block_count:
    case Op::subgroup_index:
    case Op::lane_index:
    case Op::cluster_rank:
    case Op::size:
      return position;
    case Op::load:
      return load;
    case Op::store:
      return store;
    case Op::prefetch:
      return prefetch;
    case Op::atomic:
      return atomic;
    case Op::fence:
      return fence;
    case Op::copy_async:
      return copy_async;
    case Op::copy_commit:
    case Op::tensor_store_commit:
      return commit_copies;
    case Op::copy_wait:
    case Op::tensor_store_wait:
      return wait_for_copies;
    case Op::mbarrier_init:
      return mbarrier_init;
    case Op::mbarrier_arrive:
    case Op::mbarrier_expect:
      return mbarrier_arrive;
    case Op::mbarrier_wait:
      return mbarrier_wait;
    case Op::cluster_send:
      return cluster_send;
    case Op::tensor_load:
      return tensor_load;
    case Op::tensor_store:
      return tensor_store;
    case Op::fence_async:
      return fence_async;
    default:
      return nullptr;
  }
}

Effect collective_of(Op op) {
  switch (op) {
    case Op::barrier:
      return barrier;
    case Op::subgroup_barrier:
      return subgroup_barrier;
    case Op::named_barrier:
      return named_barrier;
    case Op::cluster_barrier:
      return cluster_barrier;
    case Op::shuffle:
    case Op::shuffle_xor:
      return shuffle;
    case Op::ballot:
      return ballot;
    case Op::subgroup_reduce:
      return subgroup_reduce;
    case Op::mma:
      return mma;
    case Op::mfma:
    case Op::wmma:
      return square_mma;
    case Op::load_matrix:
    case Op::store_matrix:
      return move_matrices;
    case Op::wgmma:
      return wgmma;
    case Op::wgmma_fence:
      return wgmma_fence;
    case Op::wgmma_commit:
      return wgmma_commit;
    case Op::wgmma_wait:
      return wgmma_wait;
    case Op::register_budget:
      return register_budget;
    default:
      return nullptr;
  }
}

}  // namespace

bool is_collective(Op op) { return collective_of(op) != nullptr; }

Instruction instruction_for(const ir::Node& node) {
  if (const Compute compute = compute_of(node.op))
    return {.form = Form::compute, .node = &node, .compute = compute};
  if (const Effect effect = effect_of(node.op))
    return {.form = Form::effect, .node = &node, .effect = effect};
  if (const Effect effect = collective_of(node.op))
    return {.form = Form::collective, .node = &node, .effect = effect};
  fail<InternalError>("check: cannot run {}", ir::info(node.op).name);
}

}  // namespace heddle::drivers::check::operations
