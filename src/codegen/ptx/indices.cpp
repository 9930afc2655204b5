#include <algorithm>
#include <map>

#include "codegen/ptx/passes.h"
#include "ir/emitter.h"
#include "ir/evaluate.h"

namespace heddle::codegen::ptx {

using ir::Kind;
using ir::kNoValue;
using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

/// `rest + constant`, where there may be no rest.
struct Sum {
  ValueId rest;
  std::uint64_t constant;
};

/// Finds each integer's `Sum` in one dtype, i32 or i64. Adding and multiplying commute with
/// wrapping, so the sum is exact modulo that dtype's width, whatever overflows on the way.
class Sums {
 public:
  explicit Sums(DType dtype) : dtype_(dtype) {}

  void note(const Node& node, ir::Emitter& out) {
    if (node.results.size() != 1 || !is_wide_enough(out.type(node.result()))) return;
    if (const auto sum = split(node, out)) sums_.emplace(node.result(), *sum);
  }

  ValueId rebuild(ValueId value, ir::Emitter& out) const {
    const Sum sum = of(value, out);
    const ValueId last = constant(sum.constant, out);
    return sum.rest == kNoValue ? last : out.binary(Op::add, sum.rest, last);
  }

 private:
  bool is_wide_enough(Type type) const {
    return !type.is_vector() && is_integer(type.dtype) && type.bytes() >= size_of(dtype_);
  }

  ValueId constant(std::uint64_t bits, ir::Emitter& out) const {
    return out.constant(dtype_, ir::integer_bits(dtype_, bits));
  }

  Sum of(ValueId value, ir::Emitter& out) const {
    const auto known = sums_.find(value);
    return known != sums_.end() ? known->second : Sum{out.cast(value, dtype_), 0};
  }

  Sum scaled(const Sum& sum, std::uint64_t factor, ir::Emitter& out) const {
    return {
        sum.rest == kNoValue ? kNoValue : out.binary(Op::multiply, sum.rest, constant(factor, out)),
        sum.constant * factor};
  }

  std::optional<Sum> split(const Node& node, ir::Emitter& out) const {
    const auto& in = node.operands;
    const Type type = out.type(node.result());
    if (node.op == Op::constant)
      return Sum{kNoValue, static_cast<std::uint64_t>(node.attributes[0])};
    if (node.op == Op::cast && is_wide_enough(out.type(in[0]))) return of(in[0], out);
    if (node.op != Op::add && node.op != Op::subtract && node.op != Op::multiply &&
        node.op != Op::shift_left) {
      return std::nullopt;
    }
    const Sum a = of(in[0], out);
    Sum b = of(in[1], out);
    if (node.op == Op::shift_left) {
      if (b.rest != kNoValue) return std::nullopt;
      return scaled(a, std::uint64_t{1} << b.constant % (8 * type.bytes()), out);
    }
    if (node.op == Op::multiply) {
      if (b.rest == kNoValue) return scaled(a, b.constant, out);
      if (a.rest == kNoValue) return scaled(b, a.constant, out);
      const ValueId left = rebuild(in[0], out);
      return Sum{out.binary(Op::multiply, left, rebuild(in[1], out)), 0};
    }
    if (node.op == Op::subtract) b = scaled(b, ~std::uint64_t{0}, out);
    const bool both = a.rest != kNoValue && b.rest != kNoValue;
    return Sum{both ? out.binary(Op::add, a.rest, b.rest) : std::max(a.rest, b.rest),
               a.constant + b.constant};
  }

  DType dtype_;
  std::map<ValueId, Sum> sums_;
};

}  // namespace

void split_indices(ir::Kernel& kernel) {
  Sums narrow(DType::i32);
  Sums wide(DType::i64);
  ir::replace_nodes(kernel, [&](Node& node, ir::Emitter& out) -> std::optional<ir::Values> {
    narrow.note(node, out);
    wide.note(node, out);
    // In every operation, an index follows its memory.
    for (std::size_t i = 1; i < node.operands.size(); ++i) {
      const ValueId memory = node.operands[i - 1];
      const Kind kind = kernel.kind(memory);
      ValueId& index = node.operands[i];
      if (kind != Kind::global && kind != Kind::shared && kind != Kind::local) continue;
      if (kernel.type(index).is_vector()) continue;
      const bool fits = kind != Kind::global || kernel.type(index) == DType::i32 ||
                        std::ranges::find(kernel.parameters, memory, &ir::Parameter::value)->small;
      index = (fits ? narrow : wide).rebuild(index, out);
    }
    return std::nullopt;
  });
}

}  // namespace heddle::codegen::ptx
