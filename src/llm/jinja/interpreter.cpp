#include "llm/jinja/interpreter.h"

#include <utility>

#include "base/fail.h"
#include "llm/jinja/builtins.h"
#include "llm/jinja/limits.h"
#include "llm/jinja/operators.h"
#include "llm/jinja/printing.h"

namespace heddle::llm::jinja {
namespace {

/// The variables of the template, of one pass of a loop, or of one call of a macro.
struct Scope {
  std::shared_ptr<Scope> parent;
  std::unordered_map<std::string, Value> variables;
};
using ScopePtr = std::shared_ptr<Scope>;

ScopePtr inside(const ScopePtr& parent) { return std::make_shared<Scope>(Scope{parent}); }

enum class Flow { onward, stop_loop, skip_iteration };

/// The bytes that a value holds itself, without those of its items.
std::size_t own_size(const Value& value) {
  if (value.is_text() || value.is(Type::generator)) return value.weight();
  return value.has_items() || value.is(Type::dict) ? length(value) * sizeof(Value) : 0;
}

Value loop_object(const Items& items, std::int64_t index) {
  const std::int64_t size = std::ssize(items);
  Dict loop;
  loop.set("index0", Value(index));
  loop.set("index", Value(index + 1));
  loop.set("revindex0", Value(size - index - 1));
  loop.set("revindex", Value(size - index));
  loop.set("first", Value(index == 0));
  loop.set("last", Value(index + 1 == size));
  loop.set("length", Value(size));
  loop.set("depth0", Value(std::int64_t{0}));
  loop.set("depth", Value(std::int64_t{1}));
  if (index > 0) loop.set("previtem", items[index - 1]);
  if (index + 1 < size) loop.set("nextitem", items[index + 1]);
  loop.set("cycle", Value::function([index](const Arguments& given) {
             HEDDLE_REQUIRE(!given.positional.empty(), "loop.cycle: there is nothing to cycle");
             return given.positional[index % given.positional.size()];
           }));
  return Value(std::move(loop), Type::object);
}

class Interpreter {
 public:
  explicit Interpreter(const Dict& context) : context_(context) {}
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  // Objects that were assigned to may hold each other, in a cycle or in a very long chain.
  ~Interpreter() {
    for (const auto& [attributes, object] : changed_objects_) *attributes = Dict();
  }

  int line() const { return line_; }

  std::string capture(const Node& block, const ScopePtr& scope) {
    std::string outer = std::exchange(output_, "");
    execute(block, scope);
    return std::exchange(output_, std::move(outer));
  }

 private:
  // An error ends the rendering, so the depth needs no restoring on that path.
  void enter(const Node& node) {
    line_ = node.line;
    step();
    HEDDLE_REQUIRE(++depth_ <= kMaxDepth, "macros and expressions are nested more than {} deep",
                   kMaxDepth);
  }

  void step() {
    HEDDLE_REQUIRE(++steps_ <= kMaxSteps, "rendering takes more than {} steps", kMaxSteps);
  }

  void charge(std::size_t bytes) {
    work_ += bytes;
    HEDDLE_REQUIRE(work_ <= kMaxWorkBytes, "rendering handles more than {} GiB",
                   kMaxWorkBytes >> 30);
  }

  Value charged(Value made) {
    charge(own_size(made));
    return made;
  }

  Flow execute(const Node& node, const ScopePtr& scope) {
    enter(node);
    const Flow flow = run_statement(node, scope);
    --depth_;
    return flow;
  }

  Value evaluate(const Node& node, const ScopePtr& scope) {
    enter(node);
    Value value = run_expression(node, scope);
    --depth_;
    return value;
  }

  Flow run_statement(const Node& node, const ScopePtr& scope) {
    const auto& parts = node.children;
    switch (node.kind) {
      case NodeKind::block:
        for (const Node& statement : parts) {
          if (const Flow flow = execute(statement, scope); flow != Flow::onward) return flow;
        }
        break;
      case NodeKind::output: {
        const std::string text = to_text(evaluate(parts[0], scope));
        charge(text.size());
        require_room(output_.size() + text.size());
        output_ += text;
        break;
      }
      case NodeKind::branch:
        for (std::size_t i = 0; i < parts.size(); i += 2) {
          if (evaluate(parts[i], scope).truth()) return execute(parts[i + 1], scope);
        }
        break;
      case NodeKind::loop:
        return run_loop(node, scope);
      case NodeKind::assign:
        assign(parts[0], evaluate(parts[1], scope), scope);
        break;
      case NodeKind::macro:
        // The scope holds the macro, so the macro must not hold the scope.
        scope->variables[node.name] =
            Value::function([this, &node, home = std::weak_ptr(scope)](const Arguments& given) {
              return call_macro(node, home.lock(), given);
            });
        break;
      case NodeKind::stop_loop:
        return Flow::stop_loop;
      case NodeKind::skip_iteration:
        return Flow::skip_iteration;
      default:
        fail<InternalError>("chat template: an expression stands in place of a statement");
    }
    return Flow::onward;
  }

  Flow run_loop(const Node& node, const ScopePtr& scope) {
    const Node& target = node.children[0];
    const Node& condition = node.children[2];
    Items items = iterate(evaluate(node.children[1], scope));
    charge(items.size() * sizeof(Value));
    const std::size_t changes_before = changes_;
    const std::size_t reads_before = object_reads_;
    if (condition.kind != NodeKind::literal || !condition.value.truth()) {
      const ScopePtr trial = inside(scope);
      std::erase_if(items, [&](const Value& item) {
        assign(target, item, trial);
        return !evaluate(condition, trial).truth();
      });
    }
    // Jinja tests each item just before its pass, which differs if the passes change the test.
    const bool condition_reads_objects = object_reads_ != reads_before;
    bool finished_a_pass = false;
    for (std::int64_t i = 0; i < std::ssize(items); ++i) {
      const ScopePtr pass = inside(scope);
      pass->variables["loop"] = loop_object(items, i);
      charge(kLoopObjectBytes);
      assign(target, items[i], pass);
      const Flow flow = execute(node.children[3], pass);
      if (condition_reads_objects && changes_ != changes_before) {
        refuse("a loop that changes a namespace while its `if` reads one");
      }
      finished_a_pass = finished_a_pass || flow == Flow::onward;
      if (flow == Flow::stop_loop) break;
    }
    return finished_a_pass ? Flow::onward : execute(node.children[4], inside(scope));
  }

  void assign(const Node& target, const Value& value, const ScopePtr& scope) {
    if (target.kind == NodeKind::variable) {
      scope->variables[target.name] = value;
    } else if (target.kind == NodeKind::attribute) {
      const Value object = evaluate(target.children[0], scope);
      changed_objects_.try_emplace(&object.attributes(), object);
      object.attributes().set(target.name, value);
      ++changes_;
    } else {
      const Items parts = iterate(value);
      HEDDLE_REQUIRE(parts.size() == target.children.size(),
                     "cannot unpack {} values into {} names", parts.size(), target.children.size());
      for (std::size_t i = 0; i < parts.size(); ++i) {
        step();
        assign(target.children[i], parts[i], scope);
      }
    }
  }

  Value call_macro(const Node& macro, const ScopePtr& home, const Arguments& given) {
    if (!home) refuse("calling a macro after the block that defined it has ended");
    std::vector<std::string_view> names;
    for (std::size_t i = 0; i + 1 < macro.children.size(); ++i)
      names.push_back(macro.children[i].name);
    const auto bound = given.bind(names);
    const ScopePtr scope = inside(home);
    for (std::size_t i = 0; i < names.size(); ++i) {
      step();
      scope->variables[macro.children[i].name] =
          bound[i] ? *bound[i] : Value::undefined(fmt::format("'{}' was not passed", names[i]));
    }
    for (std::size_t i = 0; i < names.size(); ++i) {
      const Node& parameter = macro.children[i];
      if (bound[i] || parameter.children.empty()) continue;
      scope->variables[parameter.name] = evaluate(parameter.children[0], scope);
    }
    return Value(capture(macro.children.back(), scope));
  }

  Value look_up(const std::string& name, const Scope* scope) const {
    for (; scope != nullptr; scope = scope->parent.get()) {
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    const Value* given = context_.find(name);
    return given != nullptr ? *given : find_global(name);
  }

  Items evaluate_all(const Node& node, const ScopePtr& scope) {
    Items values;
    for (const Node& child : node.children) values.push_back(evaluate(child, scope));
    return values;
  }

  Value run_expression(const Node& node, const ScopePtr& scope) {
    const auto part = [&](std::size_t i) { return evaluate(node.children[i], scope); };
    switch (node.kind) {
      case NodeKind::literal:
        return node.value;
      case NodeKind::variable:
        return look_up(node.name, scope.get());
      case NodeKind::call:
      case NodeKind::filter:
      case NodeKind::test:
        return run_call(node, scope);
      case NodeKind::comparison:
        return Value(run_comparison(node, scope));
      case NodeKind::logical_and:
      case NodeKind::logical_or: {
        Value left = part(0);
        return left.truth() == (node.kind == NodeKind::logical_or) ? left : part(1);
      }
      case NodeKind::conditional:
        return part(part(0).truth() ? 1 : 2);
      case NodeKind::capture:
        return Value(capture(node.children[0], inside(scope)));
      default:
        return combine(node, evaluate_all(node, scope));
    }
  }

  /// The operations that evaluate all of their operands first.
  Value combine(const Node& node, Items operands) {
    for (const Value& operand : operands) {
      if (operand.is_text()) charge(operand.weight());
      if (operand.is(Type::object)) ++object_reads_;
    }
    switch (node.kind) {
      case NodeKind::list:
      case NodeKind::tuple:
        return Value(std::move(operands), node.kind == NodeKind::list ? Type::list : Type::tuple);
      case NodeKind::dict: {
        Dict dict;
        for (std::size_t i = 0; i < operands.size(); i += 2) dict.set(operands[i], operands[i + 1]);
        return Value(std::move(dict));
      }
      case NodeKind::attribute:
        return get_attribute(operands[0], node.name);
      case NodeKind::item:
        return get_item(operands[0], operands[1]);
      case NodeKind::slice:
        return charged(get_slice(operands[0], operands[1], operands[2], operands[3]));
      case NodeKind::arithmetic:
        return charged(arithmetic(node.name, operands[0], operands[1]));
      case NodeKind::sign:
        if (!operands[0].is_number()) operands[0].fail_as("a number");
        return arithmetic("*", operands[0], Value(std::int64_t{node.name == "-" ? -1 : 1}));
      case NodeKind::logical_not:
        return Value(!operands[0].truth());
      default:
        fail<InternalError>("chat template: a statement stands in place of an expression");
    }
  }

  bool run_comparison(const Node& node, const ScopePtr& scope) {
    Value left = evaluate(node.children[0], scope);
    for (std::size_t i = 1; i < node.children.size(); ++i) {
      const std::string& op = node.children[i].name;
      Value right = evaluate(node.children[i].children[0], scope);
      charge(right.is(Type::dict) && op.ends_with("in") ? left.weight() : right.weight());
      if (!compare(op, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value run_call(const Node& node, const ScopePtr& scope) {
    const Value subject = evaluate(node.children[0], scope);
    Arguments arguments;
    std::size_t argument_bytes = 0;
    for (std::size_t i = 1; i < node.children.size(); ++i) {
      const Node& child = node.children[i];
      const bool is_keyword = child.kind == NodeKind::keyword;
      Value value = evaluate(is_keyword ? child.children[0] : child, scope);
      argument_bytes += node.kind == NodeKind::call ? own_size(value) : value.weight();
      if (is_keyword) {
        arguments.keywords.emplace_back(child.name, std::move(value));
      } else {
        arguments.positional.push_back(std::move(value));
      }
    }
    line_ = node.line;
    charge(argument_bytes);
    if (node.kind == NodeKind::call) return charged(subject.call(arguments));
    if (node.kind == NodeKind::test) return Value(apply_test(node.name, subject, arguments));
    // Templates ask for the conversation's length at every message, and that reads none of it.
    if (node.name != "length" || subject.is_text()) charge(subject.weight());
    if (node.name == "map" || node.name.starts_with("select") || node.name.starts_with("reject")) {
      // These use their arguments once for each item.
      charge(argument_bytes * (own_size(subject) / (subject.is_text() ? 1 : sizeof(Value))));
    }
    return charged(apply_filter(node.name, subject, arguments));
  }

  static constexpr std::size_t kLoopObjectBytes = 2048;

  const Dict& context_;
  std::string output_;
  std::unordered_map<Dict*, Value> changed_objects_;
  std::size_t changes_ = 0;
  std::size_t object_reads_ = 0;
  std::size_t steps_ = 0;
  std::size_t work_ = 0;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

std::string render(const Node& root, const Dict& context) {
  Interpreter interpreter(context);
  try {
    return interpreter.capture(root, inside(nullptr));
  } catch (const ValueError& error) {
    fail("line {}: {}", interpreter.line(), error.what());
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("line {}: {}", interpreter.line(), error.what());
  }
}

}  // namespace heddle::llm::jinja
