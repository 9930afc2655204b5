#include "tensor/autograd/saved.h"

#include "base/fail.h"
#include "tensor/autograd/frame.h"
#include "tensor/modes.h"

namespace heddle::tensors {

Saved::Saved(const Tensor& tensor, Edge edge, Keeping how)
    : region_(region_of(tensor)), edge_(std::move(edge)) {
  const std::shared_ptr<Storage> storage = std::exchange(region_.storage, nullptr);
  version_ = storage->version_counter;
  saved_version_ = storage->version;
  Frame* frame = modes().frame;
  if (frame != nullptr && !frame->is_running_again()) {
    deferred_ = frame->defer(Form::of(tensor), *this);
    return;
  }
  memo_ = Memo::of(storage, how);
  if (frame != nullptr) frame->supply(Form::of(tensor), *this);
}

Saved Saved::output(const Tensor& tensor, int index, Keeping how) {
  Saved saved(tensor, {nullptr, index}, how);
  saved.is_output_ = true;
  return saved;
}

Tensor Saved::restore(const char* operation, const std::shared_ptr<Node>& owner,
                      Recomputed& recomputed) const {
  if (!defined()) return {};
  if (!deferred_ && *version_ != saved_version_) {
    fail<Error>(
        "backward: a tensor of shape {} that {} saved has been overwritten in place (its version "
        "is {}, and was {}); write to a clone, or use the operator's form that makes a new tensor",
        to_string(region_.shape), operation, version_->load(), saved_version_);
  }
  Tensor tensor;
  if (deferred_) {
    tensor = deferred_->take().restore(operation, nullptr, recomputed);
  } else {
    const Tensor values = memo_->values(recomputed);
    Region region = region_;
    region.storage = region_of(values).storage;
    tensor = Access::tensor(std::move(region));
  }
  Access::state(tensor)->edge = is_output_ ? Edge{owner, edge_.output} : edge_;
  return tensor;
}

void Saved::forget() const {
  if (deferred_) deferred_->forget();
}

}  // namespace heddle::tensors
