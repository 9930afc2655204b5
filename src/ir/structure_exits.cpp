// An exit sets variables, and whatever it would skip goes into a branch on them.
#include <algorithm>
#include <span>
#include <utility>

#include "ir/emitter.h"
#include "ir/passes.h"

namespace heddle::ir {
namespace {

bool is_loop(const Node& node) { return node.op == Op::for_ || node.op == Op::while_; }

/// Whether an exit of that kind in `node` reaches the loop or kernel around it.
bool exits_by(const Node& node, Op exit) {
  if (node.op == exit) return true;
  if (is_loop(node) && exit != Op::return_if) return false;
  for (const Region& region : node.regions) {
    for (const Node& inner : region.nodes) {
      if (exits_by(inner, exit)) return true;
    }
  }
  return false;
}

class Structurer {
 public:
  Structurer(Kernel& kernel, bool checks_steps) : kernel_(kernel), checks_steps_(checks_steps) {}

  void run() { rewrite_trip(kernel_.body, kNoValue); }

 private:
  /// The variables of the kernel or of a loop. Each starts false.
  struct Level {
    ValueId skips;  ///< Whether the rest of this trip is skipped.
    ValueId stops;  ///< Whether later trips are too; `kNoValue` where none can be.
  };

  ValueId variable(Emitter& out, Type type, Location where) {
    const ValueId id = kernel_.add_value(type, Kind::registers);
    out.keep({Op::registers, {}, {1}, {id}, {}, where});
    return id;
  }
  static ValueId read(Emitter& out, ValueId variable) {
    return out.emit(Op::read_register, out.type(variable), {variable}, {0});
  }
  static ValueId is_clear(Emitter& out, ValueId flag) {
    return out.emit(Op::bit_not, DType::boolean, {read(out, flag)});
  }
  static void write(Emitter& out, ValueId variable, ValueId value) {
    out.effect(Op::write_register, {variable, value}, {0});
  }

  void rewrite_trip(Region& region, ValueId stops) {
    std::vector<Node> nodes = std::exchange(region.nodes, {});
    Emitter out(kernel_, region);
    levels_.push_back({variable(out, DType::boolean, {}), stops});
    rewrite(nodes, out);
    levels_.pop_back();
  }

  void rewrite(std::span<Node> nodes, Emitter& out) {
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      Node& node = nodes[i];
      const Location where = node.location;
      const bool exits = exits_by(node, Op::break_if) || exits_by(node, Op::continue_if) ||
                         exits_by(node, Op::return_if);
      out.locate(where);
      if (info(node.op).signature == Signature::exit) {
        set_flags(node, out);
      } else if (is_loop(node)) {
        rewrite_loop(node, out);
      } else {
        for (Region& side : node.regions) rewrite_branch(side);
        out.keep(std::move(node));
      }
      if (!exits) continue;
      out.when(is_clear(out, levels_.back().skips), [&] {
        rewrite(nodes.subspan(i + 1), out);
        out.locate(where);
        return Values{};
      });
      return;
    }
  }

  void rewrite_branch(Region& region) {
    std::vector<Node> nodes = std::exchange(region.nodes, {});
    Emitter out(kernel_, region);
    rewrite(nodes, out);
  }

  /// Whoever gets here has set none of them yet, so the condition can simply be stored.
  void set_flags(const Node& exit, Emitter& out) const {
    const std::size_t first = exit.op == Op::return_if ? 0 : levels_.size() - 1;
    for (const Level& level : std::span(levels_).subspan(first)) {
      write(out, level.skips, exit.operands[0]);
      if (exit.op != Op::continue_if && level.stops != kNoValue)
        write(out, level.stops, exit.operands[0]);
    }
  }

  void rewrite_loop(Node& loop, Emitter& out) {
    Region& body = loop.regions.back();
    const bool may_stop = std::ranges::any_of(body.nodes, [](const Node& node) {
      return exits_by(node, Op::break_if) || exits_by(node, Op::return_if);
    });
    const ValueId stops = may_stop ? variable(out, DType::boolean, loop.location) : kNoValue;
    if (loop.op == Op::while_) rewrite_branch(loop.regions[0]);
    rewrite_trip(body, stops);
    if (may_stop) {
      if (loop.op == Op::for_) make_while(loop, out);
      guard_test(loop, stops);
    }
    out.keep(std::move(loop));
  }

  /// `check` does this for a `for_`, but cannot once that has become a `while_`.
  ValueId with_step_checked(ValueId goes_on, ValueId counter, const Values& bounds, Emitter& out) {
    const auto require = [&](ValueId holds, const char* message) {
      kernel_.messages.emplace_back(message);
      out.effect(Op::assert_, {holds, bounds[2]}, {std::ssize(kernel_.messages) - 1});
      goes_on = out.binary(Op::bit_and, goes_on, holds);
    };
    require(out.compare(Op::less, out.constant(out.type(counter), 0), bounds[2]),
            "a range's step, {}, is not positive");
    require(out.compare(Op::less_equal, bounds[0], counter),
            "a step of {} overflows a range's counter; count in a wider type");
    return goes_on;
  }

  void make_while(Node& loop, Emitter& out) {
    const Values bounds = std::exchange(loop.operands, {});
    const ValueId counter = variable(out, out.type(bounds[0]), loop.location);
    write(out, counter, bounds[0]);
    Region test = out.region({}, [&](const Values&) {
      const ValueId current = read(out, counter);
      const ValueId goes_on = out.compare(Op::less, current, bounds[1]);
      return Values{checks_steps_ ? with_step_checked(goes_on, current, bounds, out) : goes_on};
    });
    Region body = out.region({}, [&](const Values&) {
      const ValueId current = loop.regions[0].arguments[0];
      out.keep({Op::read_register, {counter}, {0}, {current}, {}, loop.location});
      write(out, counter, out.binary(Op::add, current, bounds[2]));
      for (Node& node : loop.regions[0].nodes) out.keep(std::move(node));
      return Values{};
    });
    loop.op = Op::while_;
    loop.attributes.clear();
    loop.regions.clear();
    loop.regions.push_back(std::move(test));
    loop.regions.push_back(std::move(body));
  }

  /// A test may read or write memory, so it must not run again after an exit.
  void guard_test(Node& loop, ValueId stops) {
    Region test = std::exchange(loop.regions[0], {});
    Emitter out(kernel_, loop.regions[0]);
    out.locate(loop.location);
    loop.regions[0].yields = out.when(is_clear(out, stops), [&] {
      for (Node& node : test.nodes) out.keep(std::move(node));
      return test.yields;
    });
  }

  Kernel& kernel_;
  bool checks_steps_;
  std::vector<Level> levels_;
};

}  // namespace

void structure_exits(Kernel& kernel, const Target& target) {
  const bool any = contains(kernel.body, Op::break_if) || contains(kernel.body, Op::continue_if) ||
                   contains(kernel.body, Op::return_if);
  if (any) Structurer(kernel, target.checks_bounds).run();
}

}  // namespace heddle::ir
