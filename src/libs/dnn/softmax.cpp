#include "libs/dnn/softmax.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

/// Combines a row's registers in a few chains, so that the instructions do not wait for one
/// another.
template <class Combine>
Value fold_row(const Registers& scores, int row, const Combine& combine) {
  constexpr std::size_t kChains = 2;
  std::vector<Value> values;
  for (int i = 0; i < scores.size(); ++i) {
    if (row_of(i) != row) continue;
    const std::size_t count = values.size();
    values.push_back(count < kChains ? scores.get(i)
                                     : combine(values[count - kChains], scores.get(i)));
  }
  return combine(values.end()[-1], values.end()[-2]);
}

template <class Combine>
Value across_neighbours(const Value& own, const Combine& combine) {
  const Value pair = combine(own, shuffle_xor(own, 1));
  return combine(pair, shuffle_xor(pair, 2));
}

Value larger(const Value& a, const Value& b) { return max(a, b); }
Value added(const Value& a, const Value& b) { return a + b; }

/// The parts of an operand that the tensor cores take whole: for f32 the first 11 bits, and the
/// rest.
std::vector<Value> parts_of(const Value& operand) {
  if (operand.dtype() != DType::f32) return {operand};
  const Value high =
      bitcast(bitcast(operand, {DType::u32, operand.lanes()}) & ~0x1fffU, operand.type());
  return {high, operand - high};
}

/// The product of two low parts is too small to count.
Value multiply_parts(const std::vector<Value>& a, const std::vector<Value>& b, const Value& sums) {
  return mma(a[0], b[0], a.size() == 1 ? sums : mma(a[0], b[1], mma(a[1], b[0], sums)));
}

/// `add_weighted` for f32. A thread's two neighbouring weights stand four apart in an operand, and
/// so do the rows of `y` that they meet.
void add_weighted_f32(const Registers& sums, const Registers& weights, const SharedTile& y,
                      const Value& first_column) {
  std::vector<std::vector<Value>> left;
  for (int k = 0; k < y.layout().rows; k += 8)
    left.push_back(parts_of(pick_lanes(libs::get_vector(weights, k / 2, 4), {0, 2, 1, 3})));
  for (int column = 0; column < 2 * sums.size(); column += 8) {
    // The tensor cores truncate what they add, which would bias a sum over many tiles.
    Variable tile_sums = constant({DType::f32, 4}, 0);
    for (int k = 0; k < y.layout().rows; k += 8) {
      const auto element = [&](int i) -> Value {
        return y.memory()[y.rows(k, 8).index(Accumulator::column(i),
                                             first_column + column + libs::fragment_row(0))];
      };
      const Value even = element(0);
      tile_sums = multiply_parts(left[k / 8], parts_of(concatenate({even, element(1)})), tile_sums);
    }
    libs::set_vector(sums, column / 2, libs::get_vector(sums, column / 2, 4) + tile_sums);
  }
}

}  // namespace

void mask_unseen(const Registers& scores, const Value& first_column, const Span& by_all,
                 const std::function<Span(int row)>& seen_by) {
  if_((first_column < by_all.begin) | (first_column + 2 * scores.size() > by_all.end), [&] {
    const Value own = first_column + Accumulator::column(0);
    const std::array rows{seen_by(0), seen_by(1)};
    for (int i = 0; i < scores.size(); ++i) {
      const Span& span = rows.at(row_of(i));
      const int column = i / 4 * 8 + i % 2;
      const Value seen = (span.begin - own <= column) & (span.end - own > column);
      scores.set(i, select(seen, scores.get(i), -kInfinity));
    }
  });
}

RowPair RunningSoftmax::step(const Registers& scores) {
  std::vector<Value> offsets;
  std::vector<Value> factors;
  for (int row = 0; row < 2; ++row) {
    const Value before = peak_.at(row);
    const Value peak = max(before, across_neighbours(fold_row(scores, row, larger), larger));
    // Minus infinity less itself would be NaN.
    const Value reference = select(peak == -kInfinity, 0, peak);
    offsets.push_back(exponent_.offset(reference));
    factors.push_back(fast::exp2((before - reference) * exponent_.factor));
    peak_.at(row) = peak;
  }
  for (int i = 0; i < scores.size(); ++i)
    scores.set(i, exponent_.power(scores.get(i), offsets[row_of(i)]));
  for (int row = 0; row < 2; ++row)
    total_.at(row) = fma(total_.at(row), factors[row], fold_row(scores, row, added));
  return {factors[0], factors[1]};
}

std::pair<Value, LogTotal> normalise(const Value& peak, const Value& total,
                                     const std::optional<Value>& sink) {
  if (!sink) return {fast::reciprocal(total), {peak, log(total)}};
  const Value top = max(peak, *sink);
  const Value reference = select(top == -kInfinity, 0, top);
  const Value share = exp(peak - reference);
  const Value whole = total * share + exp(*sink - reference);
  return {share * fast::reciprocal(whole), {top, log(whole)}};
}

RunningSoftmax::Result RunningSoftmax::finish_rows(
    const std::array<std::optional<Value>, 2>& sinks) const {
  std::vector<std::pair<Value, LogTotal>> rows;
  std::vector<Value> empty;
  for (int row = 0; row < 2; ++row) {
    const Value total = across_neighbours(total_.at(row), added);
    const Value peak = peak_.at(row);
    rows.push_back(normalise(exponent_.huge ? peak : peak * exponent_.factor * (1 / kLog2E), total,
                             sinks.at(row)));
    empty.push_back((peak == -kInfinity) & (total == 0));
  }
  return {{rows[0].first, rows[1].first}, {rows[0].second, rows[1].second}, {empty[0], empty[1]}};
}

Value RunningSoftmax::Result::apply(const Registers& sums, int index) const {
  const int row = row_of(index);
  return select(empty.at(row), 0, libs::get_vector(sums, index, 2) * factor.at(row));
}

void scale_rows(const Registers& sums, const RowPair& factors) {
  for (int i = 0; i < sums.size(); ++i) sums.set(i, sums.get(i) * factors.at(row_of(i)));
}

std::vector<Value> as_operands(const Registers& weights, DType dtype) {
  std::vector<Value> operands;
  for (int first = 0; first < weights.size(); first += 8)
    operands.push_back(cast(libs::get_vector(weights, first, 8), dtype));
  return operands;
}

void multiply_rows(const std::vector<Registers>& sums, const SharedTile& x, const Value& first_row,
                   const SharedTile& y) {
  for (const Registers& strip : sums) {
    for (int i = 0; i < strip.size(); ++i) strip.set(i, 0);
  }
  for (int k = 0; k < x.layout().columns; k += libs::mma_depth(x.layout().dtype)) {
    std::vector<std::vector<Value>> left;
    left.reserve(sums.size());
    for (int strip = 0; strip < std::ssize(sums); ++strip)
      left.push_back(parts_of(libs::FactorTile{x}.left(first_row + strip * libs::kWarpRows, k)));
    for (int column = 0; column < y.layout().rows; column += 16) {
      const auto right = libs::FactorTile{y}.right(column, k);
      for (int i = 0; i < 2 * std::ssize(sums); ++i) {
        const int first = column / 2 + i % 2 * 4;
        const Value before = libs::get_vector(sums[i / 2], first, 4);
        libs::set_vector(sums[i / 2], first,
                         multiply_parts(left[i / 2], parts_of(right.at(i % 2)), before));
      }
    }
  }
}

void add_weighted(const std::vector<Registers>& sums, const std::vector<Registers>& weights,
                  const SharedTile& y, const Value& first_column) {
  if (y.layout().dtype == DType::f32) {
    for (std::size_t i = 0; i < sums.size(); ++i)
      add_weighted_f32(sums[i], weights[i], y, first_column);
    return;
  }
  std::vector<std::vector<Value>> left;
  left.reserve(weights.size());
  for (const Registers& strip : weights) left.push_back(as_operands(strip, y.layout().dtype));
  for (int k = 0; k < y.layout().rows; k += 16) {
    for (int column = 0; column < 2 * sums[0].size(); column += 16) {
      const auto right = libs::FactorTile{y, true}.right(first_column + column, k);
      for (std::size_t i = 0; i < 2 * sums.size(); ++i)
        libs::add_product(sums[i / 2], column + static_cast<int>(i % 2) * 8, left[i / 2][k / 16],
                          right.at(i % 2));
    }
  }
}

std::vector<Registers> make_strips(int count, int columns) {
  std::vector<Registers> strips;
  strips.reserve(count);
  for (int i = 0; i < count; ++i) strips.emplace_back(DType::f32, columns / 2);
  return strips;
}

}  // namespace heddle::dnn
