#include <algorithm>

#include "ir/carried.h"
#include "ir/evaluate.h"
#include "ir/passes.h"

namespace heddle::ir {
namespace {

class Analysis {
 public:
  Analysis(const Kernel& kernel, int subgroup_size)
      : kernel_(kernel),
        subgroup_size_(subgroup_size),
        rows_hold_subgroups_(kernel.block[0] % subgroup_size == 0 ||
                             kernel.block[0] == kernel.block_threads()),
        definition_(kernel.values.size()) {
    walk(kernel.body, [&](const Node& node) {
      for (const ValueId result : node.results) definition_[result] = &node;
    });
  }

  Uniformity run() {
    result_.variance.assign(kernel_.values.size(), Variance::uniform);
    for (const LocalArray& array : kernel_.local) result_.variance[array.value] = Variance::thread;
    // Variance only rises, so this ends.
    do {
      changed_ = false;
      propagate(kernel_.body);
    } while (changed_);
    for (const Variance variance : result_.variance) {
      result_.stride.push_back(variance == Variance::thread ? std::nullopt : Stride(0));
    }
    walk(kernel_.body, [&](const Node& node) { find_stride(node); });
    return std::move(result_);
  }

 private:
  using Stride = std::optional<std::int64_t>;

  Variance of(ValueId value) const { return result_.variance[value]; }

  void raise(ValueId value, Variance variance) {
    if (variance <= of(value)) return;
    result_.variance[value] = variance;
    changed_ = true;
  }

  std::optional<std::int64_t> constant(ValueId value) const {
    const Node* node = definition_[value];
    const DType dtype = kernel_.type(value).dtype;
    if (node == nullptr || node->op != Op::constant || !is_integer(dtype)) return std::nullopt;
    return as_integer(dtype, node->attributes[0]);
  }

  bool is_thread_x(ValueId value) const {
    const Node* node = definition_[value];
    return node != nullptr && node->op == Op::thread_index && node->attributes[0] == 0;
  }

  Variance own_variance(const Node& node) const {
    Variance variance = info(node.op).variance;
    if (variance == Variance::subgroup) return variance;
    if (rows_hold_subgroups_) {
      if (node.op == Op::thread_index && node.attributes[0] > 0) return Variance::subgroup;
      if ((node.op == Op::divide || node.op == Op::shift_right) && is_thread_x(node.operands[0])) {
        const std::int64_t by = constant(node.operands[1]).value_or(0);
        const std::int64_t divisor = node.op == Op::divide ? by : std::int64_t{1} << (by & 31);
        if (divisor > 0 && divisor % subgroup_size_ == 0) return Variance::subgroup;
      }
    }
    for (const ValueId operand : node.operands) variance = std::max(variance, of(operand));
    return variance;
  }

  void propagate(const Region& region) {
    for (const Node& node : region.nodes) {
      if (node.regions.empty()) {
        for (const ValueId result : node.results) raise(result, own_variance(node));
        continue;
      }
      const auto& in = node.operands;
      if (node.op == Op::for_) raise(node.regions[0].arguments[0], std::max(of(in[0]), of(in[2])));
      for (const Region& inner : node.regions) propagate(inner);
      // Threads that take different paths end with different values.
      Variance control = of(node.op == Op::while_ ? node.regions[0].yields[0] : in[0]);
      if (node.op == Op::for_) control = std::max({control, of(in[1]), of(in[2])});
      for (std::size_t i = 0; i < node.results.size(); ++i) {
        Variance variance = control;
        for_each_carried_list(node, [&](const auto& list, std::size_t first, bool defines) {
          if (!defines) variance = std::max(variance, of(list[first + i]));
        });
        for_each_carried_list(node, [&](const auto& list, std::size_t first, bool defines) {
          if (defines) raise(list[first + i], variance);
        });
      }
    }
  }

  void find_stride(const Node& node) {
    if (node.op == Op::for_) {
      if (of(node.operands[2]) != Variance::thread) {
        result_.stride[node.regions[0].arguments[0]] = result_.stride[node.operands[0]];
      }
    } else if (node.results.size() == 1 && of(node.result()) == Variance::thread &&
               is_index(node.result())) {
      result_.stride[node.result()] = stride_of(node);
    }
  }

  bool is_index(ValueId value) const {
    const Type type = kernel_.type(value);
    return is_integer(type.dtype) && size_of(type.dtype) >= 4 && !type.is_vector();
  }

  static Stride scaled(Stride stride, std::optional<std::int64_t> factor) {
    std::int64_t product = 0;
    if (!stride || !factor || __builtin_mul_overflow(*stride, *factor, &product))
      return std::nullopt;
    // Keeps sums of strides far from overflow.
    return product > -(1LL << 31) && product < 1LL << 31 ? Stride(product) : std::nullopt;
  }

  Stride stride_of(const Node& node) const {
    const auto& in = node.operands;
    const auto stride = [&](int i) { return result_.stride[in[i]]; };
    switch (node.op) {
      case Op::lane_index:
        return 1;
      case Op::thread_index:
        return rows_hold_subgroups_ ? Stride(1) : std::nullopt;
      case Op::cast:
        // A u32 wraps at zero, where `thread - 1` goes, and widening it makes a leap of that.
        if (kernel_.type(in[0]) == DType::u32 && kernel_.type(node.result()).bytes() == 8) {
          return std::nullopt;
        }
        return is_index(in[0]) ? stride(0) : std::nullopt;
      case Op::negate:
        return scaled(stride(0), -1);
      case Op::add:
      case Op::subtract: {
        const Stride left = stride(0);
        const Stride right = scaled(stride(1), node.op == Op::add ? 1 : -1);
        return left && right ? scaled(*left + *right, 1) : std::nullopt;
      }
      case Op::multiply:
        return constant(in[0]) ? scaled(stride(1), constant(in[0]))
                               : scaled(stride(0), constant(in[1]));
      case Op::shift_left: {
        const std::int64_t count = constant(in[1]).value_or(-1);
        return count >= 0 && count < 31 ? scaled(stride(0), 1LL << count) : std::nullopt;
      }
      default:
        return std::nullopt;
    }
  }

  const Kernel& kernel_;
  int subgroup_size_;
  bool rows_hold_subgroups_;  // No subgroup spans two rows of the block.
  std::vector<const Node*> definition_;
  Uniformity result_;
  bool changed_ = false;
};

}  // namespace

Uniformity analyze_uniformity(const Kernel& kernel, int subgroup_size) {
  return Analysis(kernel, subgroup_size).run();
}

}  // namespace heddle::ir
