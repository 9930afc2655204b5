#pragma once

#include <map>

#include <heddle/tensor.h>

#include "base/fail.h"

namespace heddle::optim {

/// A state dict that is being checked, entry by entry.
class Entries {
 public:
  Entries(const char* owner, const NamedTensors& state)
      : owner_(owner), left_(state.begin(), state.end()) {}

  bool has(const std::string& name) const { return left_.contains(name); }

  Tensor take(const std::string& name, const Shape& shape = {}) {
    const auto entry = left_.extract(name);
    HEDDLE_REQUIRE(entry, "load_state_dict: {} is missing, so the state is not that of this {}",
                   name, owner_);
    HEDDLE_REQUIRE(entry.mapped().shape() == shape && !is_complex(entry.mapped().dtype()),
                   "load_state_dict: {} is {} of {}, but this {} needs the shape {}", name,
                   to_string(entry.mapped().shape()), entry.mapped().dtype(), owner_,
                   to_string(shape));
    return entry.mapped().detach();
  }

  void require_all_taken() const {
    HEDDLE_REQUIRE(left_.empty(), "load_state_dict: {} has no place in this {}",
                   left_.begin()->first, owner_);
  }

 private:
  const char* owner_;
  std::map<std::string, Tensor> left_;
};

}  // namespace heddle::optim
