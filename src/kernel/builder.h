// Collects the IR of the kernel that this thread is tracing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <heddle/kernel/math.h>

#include "ir/kernel.h"

namespace heddle::kernel {

/// While one lives, the language's functions on this thread add to its kernel.
class Builder {
 public:
  using Ids = std::vector<ir::ValueId>;
  using Attributes = std::vector<std::int64_t>;

  Builder(ir::Kernel header, const Target& target);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  /// Throws outside a kernel, and after a native `break` or `return` has left a loop open.
  static Builder& current();
  static void abandon_region(Location where) noexcept;

  const Target& target() const { return target_; }
  ir::Kernel& kernel() { return kernel_; }
  ir::Kernel finish();

  /// A value that the innermost open region can see, or with `everywhere` the whole kernel.
  detail::Handle declare(Type type, ir::Kind kind, bool everywhere = false);
  /// Throws unless the handle is of this kernel.
  ir::ValueId identify(detail::Handle handle, Location where) const;
  /// Also throws unless it is still in scope.
  ir::ValueId use(detail::Handle handle, Location where) const;

  /// Adds a node, having checked its signature.
  detail::Handle emit(ir::Op op, Type type, Ids operands, Attributes attributes, Location where);
  void emit_effect(ir::Op op, Ids operands, Attributes attributes, Location where);

  /// The input as `type`, by the implicit conversions alone; without one, as it is.
  ir::ValueId coerce(const detail::Input& input, std::optional<Type> type = std::nullopt);
  /// The input as the one bool that a branch or a loop needs.
  ir::ValueId condition(const detail::Input& input);
  /// The one type that all the inputs convert to.
  Type common_type(std::initializer_list<detail::Input> inputs) const;
  detail::Handle handle(ir::ValueId value) const { return {serial_, value}; }

  /// Starts a node with `regions` regions; what follows goes into its first.
  ir::Node& open(ir::Op op, Ids operands, Attributes attributes, int regions, Location where);
  /// Moves on to the open node's second region, and gives the node.
  ir::Node& advance();
  /// Whether the innermost open region has neither traced anything nor asked about the target.
  bool region_is_idle() const;
  /// The target, for code that may trace nothing because of the answer.
  const Target& ask_target();
  void close();
  /// Adds `break_if`, `continue_if` or `return_if`, having checked that it can stand here.
  void emit_exit(ir::Op op, const detail::Input& leaves);

  /// How many regions the kernel on this thread has begun; 0 outside any.
  static int regions_begun() noexcept;
  /// Throws if the innermost open region began after `regions_begun` gave `birth`.
  static void require_same_region(int birth);

  [[noreturn]] void fail_at(Location where, std::string_view problem) const;

 private:
  struct OpenNode {
    ir::Node node;
    std::size_t region;
    int scope;
    bool asked_target = false;
  };

  int new_scope();
  void append(ir::Node node);

  ir::Kernel kernel_;
  const Target& target_;
  std::uint64_t serial_;
  Builder* outer_;
  std::vector<OpenNode> open_;
  std::vector<int> scope_of_;        // For each value.
  std::vector<bool> scope_is_open_;  // Scope 0 is the kernel's.
  std::optional<Location> abandoned_;
};

/// The bits of a host number as `dtype`, or nothing where it does not fit.
std::optional<std::uint64_t> host_bits(const detail::Input& number, DType dtype);
/// Why `host_bits` gave nothing.
std::string misfit(const detail::Input& number, DType dtype);

/// Throws unless `how` is defined on `dtype`.
void check_combiner(DType dtype, Combine how, Location where);
/// The operation's number, as the attribute of a reduction.
std::int64_t combiner(Combine how);
ir::Op find_operation(std::string_view name);

}  // namespace heddle::kernel
