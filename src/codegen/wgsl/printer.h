#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "codegen/wgsl/passes.h"

namespace heddle::codegen::wgsl {

/// Prints a kernel that every pass has lowered. Each lane of each value is a name of its own.
class Printer {
 public:
  Printer(const ir::Kernel& kernel, const Interface& interface, const WgslTraits& traits);

  WgslProgram print();

 private:
  using Names = std::vector<std::string>;

  /// An array of words, whose WGSL type has to suit all of its accesses.
  struct Memory {
    std::string name;
    bool atomic = false;
    bool quads = false;
    bool writable_global = false;
  };

  void survey(const Node& node);
  std::string declare_memory(WgslProgram& program) const;
  void print_checks();

  void line(const std::string& text);
  void open(const std::string& text);
  void close();
  /// A new immutable name for the expression.
  std::string let(const std::string& expression);
  const std::string& scalar(ValueId value) const { return names_[value].at(0); }

  /// New variables like the values, which start as zeros.
  std::vector<Names> variables(const Values& like);
  void assign(const std::vector<Names>& variables, std::span<const ValueId> values);
  void read(const std::vector<Names>& variables, const Values& values);

  void print_region(const ir::Region& region);
  void print_node(const Node& node);
  void print_lanewise(const Node& node);
  void print_lane_move(const Node& node);
  void print_if(const Node& node);
  void print_while(const Node& node);
  std::string position(const Node& node) const;
  std::string shuffle(const Node& node) const;
  std::string index_of(const Node& access);
  void print_access(const Node& node);
  /// Calls an atomic function on a word, and gives the name of what was there.
  std::string print_atomic(ir::Atomic kind, const Memory& memory, const std::string& index,
                           const Names& operands);

  const ir::Kernel& kernel_;
  const Interface& interface_;
  WgslTraits traits_;
  std::vector<Names> names_;
  std::map<ValueId, Memory> memory_;  // What is accessed.
  std::map<ValueId, std::uint32_t> constants_;
  std::map<ValueId, std::vector<Names>> registers_;
  std::set<std::string> opaque_;  // Loaded words, which the adapter's compiler cannot foresee.
  bool uses_subgroups_ = false;
  bool watches_loops_ = false;
  bool touched_global_ = false;  // Whether a writable buffer may have been accessed by now.
  std::string body_;
  int depth_ = 1;
  int next_name_ = 0;
};

}  // namespace heddle::codegen::wgsl
