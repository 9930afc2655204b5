#pragma once

#include <heddle/llm/model.h>

namespace heddle::llm {

/// Tells whether a model's tensors are still those that it had. It keeps them alive.
class WeightWatch {
 public:
  explicit WeightWatch(const Model& model);

  /// One has been added, removed or put in another's place, which a captured step would miss.
  bool sees_replacement() const;
  /// One has been written to, which outdates the keys and values that it has made.
  bool sees_write() const { return count_writes() != writes_; }

 private:
  std::int64_t count_writes() const;

  const Model& model_;
  NamedTensors tensors_;
  std::int64_t writes_;
};

}  // namespace heddle::llm
