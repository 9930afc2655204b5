#include "tensor/autograd/node.h"

#include <heddle/tensor/factories.h>

#include "base/fail.h"
#include "tensor/queue.h"

namespace heddle::tensors {
namespace {

/// The nodes that the outermost destruction on this thread has still to destroy.
thread_local std::vector<Node*>* doomed_nodes = nullptr;

void destroy_node(Node* node) {
  if (doomed_nodes != nullptr) return doomed_nodes->push_back(node);
  std::vector<Node*> doomed;
  doomed_nodes = &doomed;
  delete node;
  while (!doomed.empty()) {
    Node* next = doomed.back();
    doomed.pop_back();
    delete next;
  }
  doomed_nodes = nullptr;
}

}  // namespace

Tensor Form::zeros() const { return heddle::zeros(shape, {dtype, queue->device()}); }

std::string Form::text() const {
  return fmt::format("{} of {} on {}", to_string(shape), dtype, queue->device().name());
}

std::shared_ptr<Node> Node::make(const char* name, std::vector<Input> inputs,
                                 std::span<const Tensor> outputs) {
  static std::atomic<std::uint64_t> next_serial = 0;
  std::shared_ptr<Node> node(new Node{name, next_serial++, std::move(inputs)}, destroy_node);
  node->outputs.reserve(outputs.size());
  for (const Tensor& output : outputs) node->outputs.push_back({Form::of(output)});
  return node;
}

Tensor Backward::grad(int output) const {
  return has_grad(output) ? grads_[output] : node_->outputs[output].form.zeros();
}

Gradients Backward::zeros_for_inputs() const {
  Gradients zeros(wanted_.size());
  for (int i = 0; i < std::ssize(zeros); ++i) {
    if (wants(i)) zeros[i] = zeros_like_input(i);
  }
  return zeros;
}

Tensor Backward::saved(int index) const {
  return body_.saved.at(index).restore(name(), node_, recomputed_);
}

Tensor Backward::result() const { return body_.result.restore(name(), node_, recomputed_); }

}  // namespace heddle::tensors
