// The device's part of a run: the model, its optimizer, and one step of them.
#pragma once

#include <heddle/llm/finetune.h>
#include <heddle/optim/scaler.h>
#include <heddle/train.h>

#include "llm/finetune/plan.h"

namespace heddle::llm::tuning {

class Learner {
 public:
  /// The model is freshly loaded, and the options have their defaults.
  Learner(std::shared_ptr<Model> model, const FinetuneOptions& options);

  std::int64_t trained_parameters() const;
  /// What is trained, and not the frozen weights.
  void be_tracked_by(train::Checkpointer& checkpoints);
  /// After any restoring, and before the first step. Other ranks get the weights of the first.
  void join_ranks();

  /// Takes the step of that number, from 0, and fills in its loss, norm, rate and tokens. Where the
  /// loss or the norm is not finite, the weights are of no further use.
  FinetuneStep learn(std::int64_t step, const std::vector<Example>& examples, const Places& batch);
  /// The mean loss of all their supervised tokens.
  double evaluate(const std::vector<Example>& examples);
  /// The adapter, or the whole model.
  void save_result(const std::string& folder) const;

 private:
  Tensor backward(const std::vector<Example>& examples, const std::vector<Places>& passes,
                  std::int64_t supervised_tokens);
  Tensor backward_on_ranks(const std::vector<Example>& examples, const std::vector<Places>& passes);
  Tensor loss_of(const std::vector<Example>& examples, const Places& pass) const;
  /// Those of this rank.
  std::vector<Places> passes_for(const std::vector<Example>& examples, const Places& places) const;
  int rank() const { return options_.group ? options_.group->rank() : 0; }

  FinetuneOptions options_;
  std::shared_ptr<Model> model_;
  NamedTensors trained_;
  optim::Optimizer optimizer_;
  std::optional<optim::GradScaler> scaler_;
  /// What is trained, as the frozen weights are the same on all ranks already.
  nn::Module shared_;
  std::optional<train::DataParallel> replicas_;
};

}  // namespace heddle::llm::tuning
