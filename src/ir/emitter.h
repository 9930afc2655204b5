// How passes write IR.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/kernel.h"

namespace heddle::ir {

using Values = std::vector<ValueId>;
using Attributes = std::vector<std::int64_t>;

inline constexpr ValueId kNoValue = -1;

/// The unsigned integer type of the same size.
DType bits_of(DType dtype);

inline void append(Values& values, const Values& more) {
  values.insert(values.end(), more.begin(), more.end());
}

/// Appends nodes to a region of a kernel.
class Emitter {
 public:
  Emitter(Kernel& kernel, Region& region) : kernel_(kernel), region_(&region) {}
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;

  Type type(ValueId value) const { return kernel_.type(value); }
  std::vector<Type> types(const Values& values) const;

  /// New nodes name this place in messages.
  void locate(Location location) { location_ = location; }

  ValueId emit(Op op, Type type, Values operands, Attributes attributes = {});
  Values emit(Op op, const std::vector<Type>& types, Values operands, Attributes attributes,
              std::vector<Region> regions);
  void effect(Op op, Values operands, Attributes attributes = {});
  /// A node like `node`, which has no regions, on other operands.
  Values clone(const Node& node, Values operands);
  /// The node itself, with its results and its location.
  void keep(Node node) { region_->nodes.push_back(std::move(node)); }
  /// A region whose nodes `body` emits. It gets the arguments and returns the yields.
  Region region(const std::vector<Type>& arguments,
                const std::function<Values(const Values&)>& body);

  ValueId constant(Type type, std::int64_t bits);
  ValueId i32(std::int64_t value) { return constant(DType::i32, value); }
  /// 0, 1, 2 and so on.
  ValueId iota(Type type);
  ValueId binary(Op op, ValueId a, ValueId b) { return emit(op, type(a), {a, b}); }
  ValueId compare(Op op, ValueId a, ValueId b);
  ValueId select(ValueId condition, ValueId a, ValueId b);
  ValueId cast(ValueId value, DType dtype);
  ValueId bitcast(ValueId value, Type type);
  ValueId splat(ValueId scalar, int lanes);
  ValueId concatenate(const Values& values);
  ValueId pick(ValueId value, Attributes lanes);
  /// `count` lanes from `first` on, `step` apart.
  ValueId slice(ValueId value, int first, int count, int step = 1);
  ValueId reduce(Op op, ValueId vector);
  /// `index + count`, for a scalar or vector index.
  ValueId offset(ValueId index, std::int64_t count);

  /// `body` under a scalar condition. The results are what it returns, else zeros.
  Values when(ValueId condition, const std::function<Values()>& body);
  /// A loop whose i32 counter runs from 0 to `count - 1`.
  void repeat(int count, const std::function<void(ValueId)>& body);
  /// A new shared array.
  ValueId scratch(DType dtype, std::int64_t count);

 private:
  Kernel& kernel_;
  Region* region_;
  Location location_;
};

/// Offers each node to `replace`, after those in its regions, with an emitter at its place. Where
/// `replace` gives nothing the node stays, with any changes. Otherwise the node goes, and the
/// values given stand for its results.
void replace_nodes(Kernel& kernel,
                   const std::function<std::optional<Values>(Node&, Emitter&)>& replace);

}  // namespace heddle::ir
