#include <algorithm>
#include <bit>

#include "codegen/ptx/passes.h"
#include "ir/emitter.h"
#include "ir/evaluate.h"

namespace heddle::codegen::ptx {

using ir::Node;
using ir::Op;
using ir::ValueId;

namespace {

__extension__ using Number = __int128;

/// Bounds, both included, on every lane of a value.
struct Range {
  Number low;
  Number high;

  bool is_single() const { return low == high; }
  bool within(const Range& outer) const { return low >= outer.low && high <= outer.high; }
};

Range whole_range(DType dtype) {
  const Number count = dtype == DType::boolean ? 2 : Number{1} << 8 * size_of(dtype);
  return is_signed_integer(dtype) ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
}

/// All ones, up to the highest bit of a number that is not negative.
Number spread(Number number) {
  return (Number{1} << std::bit_width(static_cast<std::uint64_t>(number))) - 1;
}

std::optional<Range> product(const Range& a, const Range& b) {
  const Range safe = whole_range(DType::i64);
  if (!a.within(safe) || !b.within(safe)) return std::nullopt;
  const auto [low, high] =
      std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return Range{low, high};
}

/// The bounds of an operation on two integers of `bits` bits, were it never to wrap.
std::optional<Range> combine(Op op, const Range& a, const Range& b, int bits) {
  const bool unsigned_alike = a.low >= 0 && b.low >= 0;
  const bool known_shift = b.is_single() && b.low >= 0 && b.low < bits;
  switch (op) {
    case Op::add:
      return Range{a.low + b.low, a.high + b.high};
    case Op::subtract:
      return Range{a.low - b.high, a.high - b.low};
    case Op::multiply:
      return product(a, b);
    case Op::divide:
      if (a.low >= 0 && b.low > 0) return Range{a.low / b.high, a.high / b.low};
      break;
    case Op::remainder:
      if (a.low >= 0 && b.low > 0) return Range{0, std::min(a.high, b.high - 1)};
      break;
    case Op::min:
      return Range{std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::max:
      return Range{std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::bit_and:
      if (unsigned_alike) return Range{0, std::min(a.high, b.high)};
      if (a.low >= 0 || b.low >= 0) return Range{0, a.low >= 0 ? a.high : b.high};
      break;
    case Op::bit_or:
    case Op::bit_xor:
      if (unsigned_alike) return Range{0, spread(std::max(a.high, b.high))};
      break;
    case Op::shift_left:
      if (known_shift) return product(a, {Number{1} << b.low, Number{1} << b.low});
      break;
    case Op::shift_right:
      if (known_shift) return Range{a.low >> b.low, a.high >> b.low};
      break;
    case Op::multiply_high:
      if (const auto full = product(a, b)) return Range{full->low >> bits, full->high >> bits};
      break;
    case Op::less:
      return Range{a.high < b.low, a.low < b.high};
    case Op::less_equal:
      return Range{a.high <= b.low, a.low <= b.high};
    case Op::equal:
    case Op::not_equal:
      if (a.high < b.low || b.high < a.low) return Range{op != Op::equal, op != Op::equal};
      break;
    default:
      break;
  }
  return std::nullopt;
}

class Ranges {
 public:
  explicit Ranges(const ir::Kernel& kernel) : kernel_(kernel), ranges_(kernel.values.size()) {
    ir::walk(kernel.body, [&](const Node& node) {
      if (node.op == Op::for_) bound_counter(node);
      if (!node.regions.empty() || node.results.empty()) return;
      const DType dtype = kernel.type(node.result()).dtype;
      const auto range = is_floating(dtype) ? std::nullopt : bound(node);
      if (range && range->within(whole_range(dtype))) ranges_[node.result()] = range;
    });
  }

  Range of(ValueId value) const {
    return ranges_[value].value_or(whole_range(kernel_.type(value).dtype));
  }

  /// Notes that `value`, which may be new, takes the place of `old`.
  void inherit(ValueId value, ValueId old) {
    ranges_.resize(kernel_.values.size());
    if (!ranges_[value]) ranges_[value] = ranges_[old];
  }

 private:
  /// A counter that overflows means nothing on any back end, so one that rises stays past its
  /// start.
  void bound_counter(const Node& loop) {
    const ValueId counter = loop.regions[0].arguments[0];
    const Number low = of(of(loop.operands[2]).low >= 0 ? loop.operands[0] : counter).low;
    ranges_[counter] = Range{low, std::max(low, of(loop.operands[1]).high - 1)};
  }

  std::optional<Range> bound(const Node& node) const {
    const auto& in = node.operands;
    const DType dtype = kernel_.type(node.result()).dtype;
    switch (node.op) {
      case Op::constant: {
        const auto bits = static_cast<std::uint64_t>(node.attributes[0]);
        const Number number = dtype == DType::u64 ? Number{bits} : ir::as_integer(dtype, bits);
        return Range{number, number};
      }
      case Op::thread_index:
        return Range{0, kernel_.block.at(node.attributes[0]) - 1};
      case Op::block_index:
        return Range{0, INT32_MAX - 1};
      case Op::block_count:
        return Range{1, INT32_MAX};
      case Op::subgroup_index:
        return Range{0, (kernel_.block_threads() - 1) / 32};
      case Op::lane_index:
        return Range{0, 31};
      case Op::cluster_rank:
        return Range{0, kernel_.cluster - 1};
      case Op::size: {
        const auto buffer = std::ranges::find(kernel_.parameters, in[0], &ir::Parameter::value);
        const bool small = buffer == kernel_.parameters.end() || buffer->small;
        return Range{0, small ? INT32_MAX : INT64_MAX};
      }
      case Op::select:
        return Range{std::min(of(in[1]).low, of(in[2]).low),
                     std::max(of(in[1]).high, of(in[2]).high)};
      case Op::cast:
      case Op::splat:
      case Op::pick_lanes:
        if (is_floating(kernel_.type(in[0]).dtype)) return std::nullopt;
        return of(in[0]);
      default:
        if (!ir::is_lanewise(node.op) || in.size() != 2 || is_floating(kernel_.type(in[0]).dtype))
          return std::nullopt;
        return combine(node.op, of(in[0]), of(in[1]), 8 * size_of(dtype));
    }
  }

  const ir::Kernel& kernel_;
  std::vector<std::optional<Range>> ranges_;
};

/// A remainder is left as a product, so that it shares the division with a quotient.
ValueId divide(const Node& node, const Range& a, const Range& b, ir::Emitter& out) {
  const ValueId dividend = node.operands[0];
  const ValueId divisor = node.operands[1];
  const Type type = out.type(dividend);
  const bool unsigned_alike = a.low >= 0 && b.low >= 0;
  const auto number = static_cast<std::uint64_t>(b.low);
  if (unsigned_alike && b.is_single() && std::has_single_bit(number)) {
    return node.op == Op::divide
               ? out.binary(Op::shift_right, dividend, out.constant(type, std::countr_zero(number)))
               : out.binary(Op::bit_and, dividend, out.constant(type, number - 1));
  }
  DType dtype = type.dtype;
  if (unsigned_alike) dtype = std::max(a.high, b.high) <= UINT32_MAX ? DType::u32 : DType::u64;
  const ValueId narrow = out.cast(dividend, dtype);
  const ValueId quotient =
      out.cast(out.binary(Op::divide, narrow, out.cast(divisor, dtype)), type.dtype);
  if (node.op == Op::divide) return quotient;
  return out.binary(Op::subtract, dividend, out.binary(Op::multiply, quotient, divisor));
}

std::optional<ValueId> simpler(const Node& node, const Ranges& ranges, ir::Emitter& out) {
  const auto& in = node.operands;
  const Type type = out.type(node.result());
  if (is_floating(type.dtype)) return std::nullopt;
  if (const Range own = ranges.of(node.result()); own.is_single())
    return out.constant(type, ir::integer_bits(type.dtype, static_cast<std::int64_t>(own.low)));
  if (in.size() != 2 || !is_integer(out.type(in[0]).dtype)) return std::nullopt;
  const Range a = ranges.of(in[0]);
  const Range b = ranges.of(in[1]);
  if (node.op == Op::divide || node.op == Op::remainder) return divide(node, a, b, out);
  if (node.op == Op::bit_and && a.low >= 0 && b.is_single() && (spread(a.high) & ~b.low) == 0)
    return in[0];
  const Range narrow = whole_range(DType::i32);
  if (ir::info(node.op).signature == ir::Signature::compare &&
      size_of(out.type(in[0]).dtype) == 8 && a.within(narrow) && b.within(narrow)) {
    const ValueId left = out.cast(in[0], DType::i32);
    return out.compare(node.op, left, out.cast(in[1], DType::i32));
  }
  return std::nullopt;
}

}  // namespace

void use_ranges(ir::Kernel& kernel) {
  Ranges ranges(kernel);
  ir::replace_nodes(kernel, [&](Node& node, ir::Emitter& out) -> std::optional<ir::Values> {
    if (!ir::is_lanewise(node.op)) return std::nullopt;
    const auto value = simpler(node, ranges, out);
    if (!value) return std::nullopt;
    ranges.inherit(*value, node.result());
    return ir::Values{*value};
  });
}

}  // namespace heddle::codegen::ptx
