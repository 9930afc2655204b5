#include <span>
#include <unordered_set>

#include "llm/jinja/syntax.h"

namespace heddle::llm::jinja {
namespace {

/// The names that one scope mentions, apart from those of the scopes inside it.
class Frame {
 public:
  explicit Frame(const Frame* parent) : parent_(parent) {}

  /// `header` is a loop's target or a macro's parameters.
  void analyse(Node& block, std::span<Node> header = {}) {
    for (Node& part : header) {
      if (part.kind == NodeKind::keyword) names_.insert(part.name);
      visit(part, true);
    }
    visit(block, false);
    for (Node* inner : inner_) {
      auto& parts = inner->children;
      if (inner->kind == NodeKind::loop) Frame(this).analyse(parts[3], {parts.data(), 1});
      const std::size_t parameters = inner->kind == NodeKind::macro ? parts.size() - 1 : 0;
      Frame(this).analyse(parts.back(), {parts.data(), parameters});
    }
    // Without an inner scope, nothing can read a name ahead of its first mention.
    if (inner_.empty()) return;
    block.children.insert(block.children.begin(), declarations_.begin(), declarations_.end());
  }

 private:
  bool mentions(const std::string& name) const {
    return names_.contains(name) || (parent_ != nullptr && parent_->mentions(name));
  }

  void store(const Node& target, bool is_conditional) {
    if (target.kind == NodeKind::tuple) {
      for (const Node& part : target.children) store(part, is_conditional);
      return;
    }
    if (!is_conditional && !mentions(target.name)) {
      Node declaration{NodeKind::assign, target.line};
      declaration.add({NodeKind::variable, target.line, target.name});
      declaration.add({NodeKind::literal, target.line, "",
                       Value::undefined("'" + target.name + "' is used before it is set")});
      declarations_.push_back(std::move(declaration));
    }
    names_.insert(target.name);
  }

  void visit(Node& node, bool is_conditional) {
    if (node.kind == NodeKind::variable) {
      names_.insert(node.name);
    } else if (node.kind == NodeKind::assign && node.children[0].kind != NodeKind::attribute) {
      visit(node.children[1], is_conditional);
      store(node.children[0], is_conditional);
    } else if (node.kind == NodeKind::loop || node.kind == NodeKind::macro ||
               node.kind == NodeKind::capture) {
      if (node.kind == NodeKind::loop) visit(node.children[1], is_conditional);
      if (node.kind == NodeKind::macro) store(node, is_conditional);
      inner_.push_back(&node);
    } else {
      for (Node& child : node.children)
        visit(child, is_conditional || node.kind == NodeKind::branch);
    }
  }

  const Frame* parent_;
  std::unordered_set<std::string> names_;
  std::vector<Node*> inner_;
  std::vector<Node> declarations_;
};

}  // namespace

void declare_variables(Node& root) { Frame(nullptr).analyse(root); }

}  // namespace heddle::llm::jinja
