#pragma once

#include <cstdint>
#include <memory>

#include <heddle/dist/group.h>
#include <heddle/nn/module.h>

namespace heddle::train {

struct DataParallelOptions {
  /// Gradients are summed in buckets of about this many bytes, each as soon as it is full.
  std::int64_t bucket_bytes = 25 << 20;
  /// Whether a parameter may get no gradient on any rank. It is then left without one, as in one
  /// process. With false, that is a `ValueError` that names it, on every rank.
  bool allow_unused = true;
  /// Whether each `backward` ends by giving all ranks the persistent buffers of rank 0, such as a
  /// batch norm's statistics, where any rank has written them.
  bool broadcast_buffers = true;
};

/// Keeps a module the same on every rank of a group, while each works on its own part of a batch.
///
///     train::DataParallel replicas(model, world);
///     replicas.backward(cross_entropy(model(inputs), labels), labels.numel());
///     optimizer.step();
///     optimizer.zero_grad();
///
/// Call the module itself for the forward pass. While this lives, any other backward pass into its
/// parameters throws `Error`, as the replicas would drift apart. They may be frozen, thawed and
/// converted between steps, on all ranks alike. It is for one thread at a time.
class DataParallel {
 public:
  /// Throws `ValueError` on every rank unless the modules agree in their tensors' names, shapes,
  /// dtypes and ties, and in what is frozen. Then gives all ranks the parameters and buffers of
  /// rank 0. The module must outlive this.
  DataParallel(nn::Module& module, const dist::Group& group,
               const DataParallelOptions& options = {});
  DataParallel(DataParallel&&) noexcept;
  DataParallel& operator=(DataParallel&&) noexcept;
  ~DataParallel();

  /// Adds to each parameter's `grad` that of the mean of all ranks' losses, and gives that mean.
  /// Every rank calls it once a step. `weight` is the count of tokens or samples that `loss` is the
  /// mean of, so the result is that of one process with the joined batch. Sums are in f32 at least.
  ///
  /// A rank with no batch passes an undefined loss. That, and a weight of 0, add nothing, not even
  /// a NaN. If all weights are 0, the gradients are zeros and the mean is NaN. Where the backward
  /// pass throws, the job fails.
  ///
  /// Gradients that come through differentiable collectives have the weight of their own rank. With
  /// those, each rank needs a loss, and one of weight 0 must have finite gradients.
  Tensor backward(const Tensor& loss, const TensorOrScalar& weight = 1);

  /// The same for a micro-batch before the step's last, with no communication. Ranks may have
  /// different numbers of them. They leave no `grad`, so `zero_grad` does not touch them. A
  /// `Checkpointer` refuses to save the module until the step's `backward`.
  void accumulate(const Tensor& loss, const TensorOrScalar& weight = 1);
  /// Forgets this rank's. So do restoring the module, and an `accumulate` whose pass throws.
  void drop_accumulated();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace heddle::train
