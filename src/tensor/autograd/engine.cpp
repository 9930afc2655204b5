// A backward pass. Nodes run from the latest to the earliest, with no recursion.
#include <algorithm>
#include <chrono>
#include <unordered_map>

#include <heddle/tensor.h>

#include "base/fail.h"
#include "runtime/callbacks.h"
#include "tensor/autograd/gradient.h"
#include "tensor/autograd/history.h"
#include "tensor/finite.h"
#include "tensor/queue.h"

namespace heddle::autograd {
namespace {

using namespace tensors;

// Adding to a gradient in place runs what is queued for it, which would cut a fused kernel in two
// at every bias and scale. So small ones wait for a few others.
constexpr std::int64_t kSmallGradient = 1 << 20;
constexpr std::size_t kMostWaitingLeaves = 16;
constexpr std::chrono::milliseconds kSignalInterval{20};

struct Visit {
  std::shared_ptr<Node> node;
  Gradients grads;            ///< One for each output.
  std::vector<bool> targets;  ///< For each output, if the pass has any and this node has one.
  bool passes_on = false;     ///< Whether anything that is wanted lies behind it.
  int waiting_for = 0;        ///< Edges into it from nodes that have not run.

  bool is_needed(int output) const { return passes_on || targets.empty() || targets[output]; }
};

class BackwardPass {
 public:
  BackwardPass(const char* operation, const Options& options)
      : operation_(operation), options_(options) {
    modes() = {.grad = options.create_graph, .frame_around_pass = modes().enclosing_frame()};
  }

  void start_from(const Tensors& outputs) {
    HEDDLE_REQUIRE(!outputs.empty(), "{}: there are no outputs", operation_);
    const Tensors& given = options_.grad_outputs;
    HEDDLE_REQUIRE(given.empty() || given.size() == outputs.size(),
                   "{}: {} gradients are given for {} outputs", operation_, given.size(),
                   outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Edge edge = required_edge(outputs[i], "output", i);
      add(edge, first_gradient(outputs[i], given.empty() ? Tensor() : given[i]));
    }
    for (std::size_t next = 0; next < order_.size(); ++next) {
      for (const Node::Input& input : order_[next]->node->inputs) {
        if (input.edge.node) ++visit(input.edge.node).waiting_for;
      }
    }
    std::ranges::sort(order_, {}, [](const Visit* visit) { return visit->node->serial; });
    for (Visit* visit : order_) visit->passes_on = !visit->node->is_leaf();
  }

  /// Leaves out whatever does not lead to these.
  void aim_at(const Tensors& inputs) {
    for (Visit* visit : order_) visit->targets.assign(visit->grads.size(), false);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Edge& edge = targets_.emplace_back(required_edge(inputs[i], "input", i));
      const auto found = visits_.find(edge.node.get());
      if (found != visits_.end()) found->second.targets[edge.output] = true;
    }
    for (Visit* visit : order_) {
      visit->passes_on = std::ranges::any_of(
          visit->node->inputs, [&](const Node::Input& input) { return is_wanted(input.edge); });
    }
  }

  bool reaches(std::size_t target) const {
    const auto found = visits_.find(targets_[target].node.get());
    return found != visits_.end();
  }

  /// Gives the targets' gradients, unless it `accumulates` them.
  Tensors run(bool accumulates) {
    accumulates_ = accumulates;
    auto last_look = std::chrono::steady_clock::now();
    for (auto next = order_.rbegin(); next != order_.rend(); ++next) {
      Visit& visit = **next;
      if (visit.node->is_leaf()) continue;
      deliver(visit);
      if (visit.passes_on) pass_on(visit);
      if (accumulates || std::ranges::count(visit.targets, true) == 0) visit.grads.clear();
      for (const Node::Input& input : visit.node->inputs) note_arrival(input.edge);
      if (const auto now = std::chrono::steady_clock::now(); now - last_look > kSignalInterval) {
        runtime::check_interrupt();
        last_look = now;
      }
    }
    recomputed_ = {};
    for (Visit* visit : order_) {
      if (visit->node->is_leaf() && visit->waiting_for == 0) waiting_leaves_.push_back(visit);
    }
    deliver_leaves();
    Tensors results;
    for (std::size_t i = 0; !accumulates && i < targets_.size(); ++i) {
      const auto& [node, output] = targets_[i];
      results.push_back(reaches(i) ? visits_.at(node.get()).grads[output] : Tensor());
    }
    return results;
  }

 private:
  Edge required_edge(const Tensor& tensor, const char* role, std::size_t index) const {
    Edge edge = edge_of(tensor);
    if (edge.node) return edge;
    fail<Error>(
        "{}: {} {} does not require a gradient; set requires_grad on the leaves, with grad mode on",
        operation_, role, index);
  }

  Tensor first_gradient(const Tensor& output, const Tensor& given) const {
    if (!given.defined()) {
      if (output.numel() == 1 && !is_complex(output.dtype())) return ones_like(output);
      fail<Error>("{}: an output is {}, and not one real number; give its gradient", operation_,
                  Form::of(output).text());
    }
    HEDDLE_REQUIRE(given.shape() == output.shape() && given.device() == output.device() &&
                       is_complex(given.dtype()) == is_complex(output.dtype()),
                   "{}: an output is {}, but its gradient is {}", operation_,
                   Form::of(output).text(), Form::of(given).text());
    return given.to(output.dtype());
  }

  Visit& visit(const std::shared_ptr<Node>& node) {
    const auto [place, is_new] = visits_.try_emplace(node.get());
    if (is_new) {
      place->second = {node, Gradients(node->outputs.size())};
      order_.push_back(&place->second);
    }
    return place->second;
  }

  bool is_wanted(const Edge& edge) { return edge.node && visit(edge.node).is_needed(edge.output); }

  void add(const Edge& edge, Tensor grad) {
    Tensor& total = visit(edge.node).grads[edge.output];
    total = total.defined() ? total + grad : std::move(grad);
  }

  /// Shows each output's whole gradient to its hooks, and then adds it to its slot.
  void deliver(Visit& visit) {
    Node& node = *visit.node;
    for (std::size_t i = 0; i < visit.grads.size(); ++i) {
      Tensor& grad = visit.grads[i];
      if (!grad.defined()) continue;
      std::unique_lock lock(node.mutex);
      const auto hooks = node.outputs[i].hooks;
      const auto slot = node.outputs[i].slot.lock();
      lock.unlock();
      if (!hooks.empty() && !node.is_leaf()) deliver_leaves();  // A hook may look at them.
      for (const auto& [id, hook] : hooks) {
        const Tensor changed = hook(grad);
        if (!changed.defined()) continue;
        if (Form::of(changed) != Form::of(grad)) {
          fail<Error>("{}: a hook gave {} in place of {}", operation_, Form::of(changed).text(),
                      Form::of(grad).text());
        }
        grad = changed;
      }
      if (!slot) continue;
      if (!node.is_leaf()) {
        accumulate(*slot, grad);
      } else if (accumulates_ && visit.is_needed(0)) {
        accumulate(*slot, std::move(grad));
        if (const auto keeper = slot->keeper.lock()) keeper->take(slot->place_in_keeper);
      }
    }
  }

  void note_arrival(const Edge& edge) {
    if (!edge.node || !edge.node->is_leaf()) return;
    Visit& leaf = visit(edge.node);
    if (--leaf.waiting_for > 0) return;
    leaf.waiting_for = -1;  // It is on its way.
    waiting_leaves_.push_back(&leaf);
    if (waiting_leaves_.size() >= kMostWaitingLeaves ||
        element_count(edge.node->outputs[0].form.shape) > kSmallGradient)
      deliver_leaves();
  }

  void deliver_leaves() {
    for (Visit* leaf : std::exchange(waiting_leaves_, {})) {
      deliver(*leaf);
      if (accumulates_) leaf->grads.clear();
    }
  }

  std::shared_ptr<const Node::Body> take_body(Node& node) const {
    const std::scoped_lock lock(node.mutex);
    if (!node.body) {
      fail<Error>(
          "{}: an earlier pass has freed what {} saved; give that pass retain_graph, or run the "
          "forward pass again",
          operation_, node.name);
    }
    const bool stays = options_.retain_graph.value_or(options_.create_graph);
    return stays || node.body->is_lasting() ? node.body : std::move(node.body);
  }

  void pass_on(Visit& visit) {
    if (std::ranges::none_of(visit.grads, &Tensor::defined)) return;
    const Node& node = *visit.node;
    FiniteCheck check(node.name, /*backward=*/true);
    for (const Tensor& grad : visit.grads) check.note_input(grad);
    const ModeScope scope;
    modes().in_operator = true;

    std::vector<bool> wanted;
    wanted.reserve(node.inputs.size());
    for (const Node::Input& input : node.inputs) wanted.push_back(is_wanted(input.edge));
    Gradients grads;
    {
      const auto body = take_body(*visit.node);
      grads = body->derivative({visit.node, *body, visit.grads, wanted, recomputed_});
      for (const Saved& saved : body->saved) saved.forget();
      body->result.forget();
    }
    recomputed_.drop_unneeded();
    for (std::size_t i = 0; i < std::min(grads.size(), wanted.size()); ++i) {
      if (!wanted[i] || !grads[i].defined()) continue;
      const auto& [edge, form] = node.inputs[i];
      add(edge, conform(node.name, std::move(grads[i]), form));
      check.require(this->visit(edge.node).grads[edge.output]);
    }
  }

  const ModeScope scope_;
  const char* operation_;
  const Options& options_;
  bool accumulates_ = false;
  std::unordered_map<const Node*, Visit> visits_;
  std::vector<Visit*> order_;  // The earliest first, once all are known.
  std::vector<Edge> targets_;
  std::vector<Visit*> waiting_leaves_;
  Recomputed recomputed_;
};

}  // namespace

void backward(const Tensors& outputs, const Options& options, const Tensors& inputs) {
  BackwardPass pass("backward", options);
  pass.start_from(outputs);
  if (!inputs.empty()) pass.aim_at(inputs);
  for (const Tensor& input : inputs) input.retain_grad();
  pass.run(/*accumulates=*/true);
}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const Options& options) {
  HEDDLE_REQUIRE(!inputs.empty(), "grad: there are no inputs");
  BackwardPass pass("grad", options);
  pass.start_from(outputs);
  pass.aim_at(inputs);
  const auto require_used = [&](bool is_used, std::size_t input) {
    if (!is_used && !options.allow_unused)
      fail<Error>("grad: no gradient reaches input {}; give allow_unused if that is right", input);
  };
  // Where it can be told, before anything is freed.
  for (std::size_t i = 0; i < inputs.size(); ++i) require_used(pass.reaches(i), i);
  Tensors grads = pass.run(/*accumulates=*/false);
  for (std::size_t i = 0; i < inputs.size(); ++i) require_used(grads[i].defined(), i);
  return grads;
}

}  // namespace heddle::autograd
