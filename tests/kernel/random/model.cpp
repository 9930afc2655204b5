#include "kernel/random/model.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/evaluate.h"

namespace heddle::test {
namespace {

using ir::Op;
using kernel::Value;

Value trace_unary(Op op, const Value& a) {
  switch (op) {
    case Op::negate:
      return -a;
    case Op::abs:
      return abs(a);
    case Op::bit_not:
      return ~a;
    case Op::count_ones:
      return popcount(a);
    case Op::leading_zeros:
      return countl_zero(a);
    case Op::reverse_bits:
      return reverse_bits(a);
    case Op::sqrt:
      return sqrt(a);
    case Op::floor:
      return floor(a);
    case Op::ceil:
      return ceil(a);
    default:
      return round(a);
  }
}

Value trace_binary(Op op, const Value& a, const Value& b) {
  switch (op) {
    case Op::add:
      return a + b;
    case Op::subtract:
      return a - b;
    case Op::multiply:
      return a * b;
    case Op::divide:
      return a / b;
    case Op::remainder:
      return a % b;
    case Op::min:
      return min(a, b);
    case Op::max:
      return max(a, b);
    case Op::bit_and:
      return a & b;
    case Op::bit_or:
      return a | b;
    case Op::bit_xor:
      return a ^ b;
    case Op::shift_left:
      return a << b;
    case Op::shift_right:
      return a >> b;
    case Op::multiply_high:
      return multiply_high(a, b);
    case Op::equal:
      return a == b;
    case Op::not_equal:
      return a != b;
    case Op::less:
      return a < b;
    default:
      return a <= b;
  }
}

Value trace(Op op, const std::vector<Term>& in) {
  if (in.size() == 1) return trace_unary(op, in[0]->traced);
  if (in.size() == 2) return trace_binary(op, in[0]->traced, in[1]->traced);
  if (op == Op::fma) return fma(in[0]->traced, in[1]->traced, in[2]->traced);
  return select(in[0]->traced, in[1]->traced, in[2]->traced);
}

Bits each_lane(Op op, DType input, Type result, const std::vector<Term>& operands, int thread) {
  Bits lanes(result.lanes);
  Bits scalars(operands.size());
  for (int lane = 0; lane < result.lanes; ++lane) {
    for (std::size_t i = 0; i < operands.size(); ++i) scalars[i] = operands[i]->host[thread][lane];
    lanes[lane] = ir::evaluate(op, input, result.dtype, scalars);
  }
  return lanes;
}

/// The element that a lane of an access touches, or null where it is masked off.
std::uint64_t* element(const Array& array, const Term& index, const Term& mask, int thread,
                       std::size_t lane) {
  if (mask && mask->host[thread][lane % mask->host[thread].size()] == 0) return nullptr;
  const Bits& places = index->host[thread];
  return &array.at(thread, places.size() > 1 ? places[lane] : places[0] + lane);
}

kernel::Access access(const Term& mask) {
  return mask ? kernel::Access{.when = mask->traced} : kernel::Access{};
}

}  // namespace

std::uint64_t combine(kernel::Combine how, DType dtype, std::uint64_t a, std::uint64_t b) {
  constexpr Op kOps[] = {Op::add,     Op::multiply, Op::min,    Op::max,
                         Op::bit_and, Op::bit_or,   Op::bit_xor};
  return ir::evaluate(kOps[static_cast<int>(how)], dtype, dtype, std::array{a, b});
}

void Model::run() const {
  Threads active(threads_);
  std::iota(active.begin(), active.end(), 0);
  for (const Step& step : steps_) step(active);
}

Step Model::collect(const std::function<void()>& body) {
  std::vector<Step> outer = std::exchange(steps_, {});
  body();
  return [steps = std::exchange(steps_, std::move(outer))](Threads& active) {
    for (const Step& step : steps) step(active);
  };
}

Term Model::slot(const Value& traced, std::string_view origin) const {
  return std::make_shared<Twin>(Twin{traced, std::vector<Bits>(threads_), false, origin});
}

Term Model::compute(const Value& traced, std::string_view origin, bool uniform,
                    std::function<Bits(int)> host) {
  Term term = slot(traced, origin);
  term->uniform = uniform;
  add([term, host = std::move(host)](const Threads& active) {
    for (const int thread : active) term->host[thread] = host(thread);
  });
  return term;
}

Term Model::constant(Type type, std::uint64_t bits) {
  const DType dtype = type.dtype;
  const Value traced = is_floating(dtype) ? kernel::constant(type, ir::as_real(dtype, bits))
                       : is_signed_integer(dtype)
                           ? kernel::constant(type, ir::as_integer(dtype, bits))
                           : kernel::constant(type, bits);
  Term term = slot(traced, "constant");
  term->uniform = true;
  std::ranges::fill(term->host, Bits(type.lanes, bits));
  return term;
}

Term Model::number(Type type, double value) {
  return constant(type, is_floating(type.dtype)
                            ? ir::real_bits(type.dtype, value)
                            : ir::integer_bits(type.dtype, static_cast<std::int64_t>(value)));
}

Term Model::apply(Op op, const std::vector<Term>& operands) {
  const Value traced = trace(op, operands);
  const DType input = operands.back()->traced.dtype();
  const Type result = traced.type();
  return compute(traced, ir::info(op).name, std::ranges::all_of(operands, &Twin::uniform),
                 [=](int thread) { return each_lane(op, input, result, operands, thread); });
}

Term Model::cast(const Term& x, DType dtype) {
  const Type from = x->traced.type();
  return compute(kernel::cast(x->traced, dtype), "cast", x->uniform, [=](int thread) {
    return each_lane(Op::cast, from.dtype, {dtype, from.lanes}, {x}, thread);
  });
}

Term Model::bitcast(const Term& x, Type type) {
  const int from = size_of(x->traced.dtype());
  const int to = size_of(type.dtype);
  return compute(kernel::bitcast(x->traced, type), "bitcast", x->uniform, [=](int thread) {
    Bits lanes(type.lanes);
    for (int byte = 0; byte < type.bytes(); ++byte) {
      lanes[byte / to] |= (x->host[thread][byte / from] >> byte % from * 8 & 0xff) << byte % to * 8;
    }
    return lanes;
  });
}

Term Model::pick(const Term& x, const std::vector<int>& lanes) {
  const Value traced = x->traced.type().is_vector()
                           ? pick_lanes(x->traced, lanes)
                           : splat(x->traced, static_cast<int>(lanes.size()));
  return compute(traced, "pick_lanes", x->uniform, [=](int thread) {
    Bits picked;
    for (const int lane : lanes) picked.push_back(x->host[thread][lane]);
    return picked;
  });
}

Term Model::concatenate(const Term& a, const Term& b) {
  return compute(kernel::concatenate({a->traced, b->traced}), "concatenate",
                 a->uniform && b->uniform, [=](int thread) {
                   Bits lanes = a->host[thread];
                   lanes.insert(lanes.end(), b->host[thread].begin(), b->host[thread].end());
                   return lanes;
                 });
}

Term Model::reduce(const Term& x, kernel::Combine how) {
  const DType dtype = x->traced.dtype();
  return compute(reduce_lanes(x->traced, how), "reduce_lanes", x->uniform, [=](int thread) {
    const Bits& lanes = x->host[thread];
    return Bits{std::accumulate(lanes.begin() + 1, lanes.end(), lanes[0],
                                [&](auto a, auto b) { return combine(how, dtype, a, b); })};
  });
}

Term Model::load(const Array& array, const Term& index, int lanes, const Term& mask) {
  return compute(array.traced.load(index->traced, lanes, access(mask)), "load", false,
                 [=](int thread) {
                   Bits values(lanes);
                   for (int lane = 0; lane < lanes; ++lane) {
                     if (const std::uint64_t* at = element(array, index, mask, thread, lane))
                       values[lane] = *at;
                   }
                   return values;
                 });
}

void Model::store(const Array& array, const Term& index, const Term& value, const Term& mask) {
  array.traced.store(index->traced, value->traced, access(mask));
  add([=](const Threads& active) {
    for (const int thread : active) {
      const Bits& lanes = value->host[thread];
      for (std::size_t lane = 0; lane < lanes.size(); ++lane) {
        if (std::uint64_t* at = element(array, index, mask, thread, lane)) *at = lanes[lane];
      }
    }
  });
}

}  // namespace heddle::test
