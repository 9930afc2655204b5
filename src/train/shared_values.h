#pragma once

#include <heddle/dist/group.h>
#include <heddle/nn/module.h>

#include <map>

#include "nn/ties.h"

namespace heddle::train {

/// Gives replicas the values of rank 0. All ranks make each call.
class SharedValues {
 public:
  /// Parameters and buffers.
  void share_all(const nn::Module& module, const dist::Group& group);
  /// The persistent ones that any rank may have written since they were last shared. Most of a
  /// quantised model is buffers that never are.
  void share_written_buffers(const nn::Module& module, const dist::Group& group);

 private:
  struct Seen {
    std::weak_ptr<tensors::Storage> storage;
    std::int64_t version;
    nn::Elements elements;
  };

  bool may_have_changed(const std::string& name, const Tensor& buffer) const;
  void note(const NamedTensors& buffers);

  std::map<std::string, Seen> seen_;
};

}  // namespace heddle::train
