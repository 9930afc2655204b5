// `finetune` in its two phases, for the program and the bindings: an interruption may end the first
// at any moment, and must wait for the end of a step in the second.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include <heddle/llm/finetune.h>

namespace heddle::llm::tuning {

class Run {
 public:
  /// Checks everything, and unless the run has finished, loads the model and the last checkpoint.
  /// `resolved` is where a hub name has been found already.
  Run(const std::string& model, const std::string& data, const std::string& out,
      const FinetuneOptions& options, const std::optional<std::string>& resolved = {});
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  /// How far it has come.
  const FinetuneResult& result() const;
  /// A line about the data and what is trained. The run has not finished.
  std::string summary() const;

  /// It is called once.
  FinetuneResult train(const std::function<bool(const FinetuneStep&)>& on_step);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace heddle::llm::tuning
