// Chooses, for each operation on floats, between the adapter's and a formula.
#include "codegen/wgsl/passes.h"
#include "codegen/wgsl/soft_float.h"

namespace heddle::codegen::wgsl {
namespace {

class FloatLowering {
 public:
  explicit FloatLowering(const WgslTraits& traits) : traits_(traits) {}

  std::optional<Term> lower(Op op, std::span<const Term> in, DType result) const {
    const Term x = in[0];
    if (op == Op::cast) return cast(x, result);
    if (!is_floating(x.dtype())) return std::nullopt;
    const std::uint64_t sign = std::uint64_t{1} << (x.width() - 1);
    const bool single = x.dtype() == DType::f32;
    switch (op) {
      case Op::negate:
        return (x.as_unsigned() ^ sign).as_float();
      case Op::abs:
        return (x.as_unsigned() & ~sign).as_float();
      case Op::min:
        return select(compare(Op::less, x, in[1]) | is_nan(in[1]), x, in[1]);
      case Op::max:
        return select(compare(Op::less, in[1], x) | is_nan(in[1]), x, in[1]);
      case Op::floor:
      case Op::ceil:
      case Op::round:
        if (single) break;
        // Without AVX-512, lavapipe rounds an f64 by steps that are meant for f32.
        return soft::to_whole(op, x);
      case Op::fma:
        // The printer computes these two of f32 in f64, where it must and can.
        if (single ? traits_.fma32 || traits_.f64 : has(x.dtype()) && traits_.fma64) break;
        return soft::fused_multiply_add(x, in[1], in[2]);
      case Op::divide:
      case Op::sqrt:
        if (single ? traits_.divide32 || traits_.f64 : has(x.dtype()) && traits_.divide64) break;
        return op == Op::sqrt ? soft::square_root(x) : soft::quotient(x, in[1]);
      default:
        if (!has(x.dtype())) return in_integers(op, in);
    }
    return std::nullopt;
  }

 private:
  /// Whether the adapter converts to and from it, and for f32 and f64 computes with it.
  bool has(DType dtype) const {
    if (size_of(dtype) == 8) return traits_.i64 && (dtype != DType::f64 || traits_.f64);
    return dtype == DType::f16 ? traits_.f16 : !ir::is_small_float(dtype);
  }

  Term compare(Op op, Term a, Term b) const {
    return has(a.dtype()) ? apply(op, {a, b}) : soft::compare(op, a, b);
  }
  Term is_nan(Term x) const { return compare(Op::not_equal, x, x); }

  static Term in_integers(Op op, std::span<const Term> in) {
    const Term x = in[0];
    if (op == Op::add) return soft::fused_multiply_add(x, x.like(1.0), in[1]);
    if (op == Op::subtract) return soft::fused_multiply_add(in[1], x.like(-1.0), x);
    if (op == Op::multiply) return soft::fused_multiply_add(x, in[1], x.like(-0.0));
    return soft::compare(op, x, in[1]);
  }

  std::optional<Term> cast(Term x, DType to) const {
    const DType from = x.dtype();
    if (from == to) return x;
    if (!is_floating(from) && !is_floating(to)) return std::nullopt;
    if (to == DType::boolean) return (x.as_unsigned() << 1) != 0;
    if (from == DType::boolean) {
      const Term zero(x.out(), x.out().constant({to, x.type().lanes}, 0));
      return select(x, zero.like(1.0), zero);
    }
    if (from == DType::bf16) return (x.as_unsigned().cast(DType::u32) << 16).as_float();
    if (to == DType::bf16) {
      const Term bits = x.as_unsigned();
      const Term nearest = bits + 0x7fff + ((bits >> 16) & 1);
      const Term rounded = select((bits & 0x7fffffff) > 0x7f800000, bits | 0x400000, nearest);
      return (rounded >> 16).cast(DType::u16).bitcast(to);
    }
    if (has(from) && has(to)) return std::nullopt;
    return soft::convert(x, to);
  }

  WgslTraits traits_;
};

}  // namespace

void lower_approximations(ir::Kernel& kernel) {
  ir::substitute(kernel, [](const Node& node, std::span<const Term> in) -> std::optional<Term> {
    constexpr std::pair<Op, Op> kExact[] = {{Op::fast_sqrt, Op::sqrt}, {Op::fast_exp2, Op::exp2},
                                            {Op::fast_log2, Op::log2}, {Op::fast_sin, Op::sin},
                                            {Op::fast_cos, Op::cos},   {Op::fast_tanh, Op::tanh}};
    for (const auto& [fast, exact] : kExact) {
      if (node.op == fast) return apply(exact, {in[0]});
    }
    if (node.op == Op::fast_reciprocal) return 1.0 / in[0];
    return std::nullopt;
  });
}

void lower_floats(ir::Kernel& kernel, const WgslTraits& traits) {
  const FloatLowering lowering(traits);
  ir::substitute(kernel, [&](const Node& node, std::span<const Term> in) {
    return lowering.lower(node.op, in, kernel.type(node.result()).dtype);
  });
}

}  // namespace heddle::codegen::wgsl
