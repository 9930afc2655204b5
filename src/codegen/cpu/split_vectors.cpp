// C compilers keep a vector wider than a register in memory, and compare it lane by lane.
#include <algorithm>

#include "base/math.h"
#include "codegen/cpu/emitter.h"
#include "codegen/cpu/passes.h"

namespace heddle::codegen::cpu {
namespace {

class Splitter {
 public:
  Splitter(const ir::Kernel& source, int bytes)
      : source_(source), bytes_(bytes), out_(source), pieces_(source.values.size()) {
    for (const ir::Parameter& parameter : source.parameters) {
      pieces_[parameter.value] = {parameter.value};
    }
    for (const ir::SharedArray& array : source.shared) pieces_[array.value] = {array.value};
  }

  ir::Kernel run() {
    for (const ir::Node& node : source_.body.nodes) split(node);
    return out_.finish();
  }

 private:
  int lanes(ValueId value) const { return source_.type(value).lanes; }

  /// The lanes of the widest piece that `value` can have.
  int piece_lanes(ValueId value) const {
    const Type type = source_.type(value);
    return std::min(type.lanes, bytes_ / (type.dtype == DType::boolean ? 4 : size_of(type.dtype)));
  }

  ValueId slice(ValueId value, int first, int count) {
    Values found;
    int start = 0;
    for (const ValueId piece : pieces_[value]) {
      const int size = out_.type(piece).lanes;
      const int low = std::max(first - start, 0);
      const int high = std::min(first + count - start, size);
      if (is_power_of_two(high - low)) {
        found.push_back(out_.slice(piece, low, high - low));
      } else {
        for (int lane = low; lane < high; ++lane) found.push_back(out_.slice(piece, lane, 1));
      }
      start += size;
    }
    return out_.concatenate(found);
  }

  /// The widest pieces of each value, which is how regions carry them.
  Values flatten(const Values& values) {
    Values flat;
    for (const ValueId value : values) {
      const int step = piece_lanes(value);
      for (int first = 0; first < lanes(value); first += step) {
        flat.push_back(slice(value, first, step));
      }
    }
    return flat;
  }

  std::vector<Type> flat_types(const Values& values) const {
    std::vector<Type> types;
    for (const ValueId value : values) {
      const int step = piece_lanes(value);
      types.insert(types.end(), lanes(value) / step, {source_.type(value).dtype, step});
    }
    return types;
  }

  void unflatten(const Values& values, const Values& flat) {
    auto next = flat.begin();
    for (const ValueId value : values) {
      const int count = lanes(value) / piece_lanes(value);
      pieces_[value].assign(next, next + count);
      next += count;
    }
  }

  void control(const ir::Node& node) {
    const Values operands = flatten(node.operands);
    std::vector<ir::Region> regions;
    regions.reserve(node.regions.size());
    for (const ir::Region& region : node.regions) {
      regions.push_back(out_.region(flat_types(region.arguments), [&](const Values& arguments) {
        unflatten(region.arguments, arguments);
        for (const ir::Node& inner : region.nodes) split(inner);
        return flatten(region.yields);
      }));
    }
    unflatten(node.results, out_.emit(node.op, flat_types(node.results), operands, node.attributes,
                                      std::move(regions)));
  }

  Values bitcast(const ir::Node& node) {
    const Type from = source_.type(node.operands[0]);
    const Type to = source_.type(node.result());
    const int step = std::min(from.bytes(), bytes_);
    const int size = size_of(from.dtype);
    Values pieces;
    for (int byte = 0; byte < from.bytes(); byte += step) {
      pieces.push_back(out_.bitcast(slice(node.operands[0], byte / size, step / size),
                                    {to.dtype, step / size_of(to.dtype)}));
    }
    return pieces;
  }

  Values pick_lanes(const ir::Node& node) {
    const Values sources = flatten(node.operands);
    const int size = piece_lanes(node.operands[0]);
    const int step = piece_lanes(node.result());
    Values pieces;
    for (auto next = node.attributes.begin(); next != node.attributes.end(); next += step) {
      const Attributes wanted(next, next + step);
      Values used;
      Attributes renumbered;
      for (const std::int64_t lane : wanted) {
        const auto place = std::ranges::find(used, sources[lane / size]) - used.begin();
        if (place == std::ssize(used)) used.push_back(sources[lane / size]);
        renumbered.push_back(place * size + lane % size);
      }
      if (used.size() <= 2) {
        pieces.push_back(out_.pick(out_.concatenate(used), renumbered));
        continue;
      }
      Values scalars;
      for (const std::int64_t lane : wanted) {
        scalars.push_back(out_.pick(sources[lane / size], {lane % size}));
      }
      pieces.push_back(out_.concatenate(scalars));
    }
    return pieces;
  }

  ValueId reduce_lanes(const ir::Node& node) {
    const auto op = static_cast<Op>(node.attributes[0]);
    const Values pieces = flatten(node.operands);
    ValueId total = pieces[0];
    for (std::size_t i = 1; i < pieces.size(); ++i) total = out_.binary(op, total, pieces[i]);
    const Type type = out_.type(total);
    if (type.dtype == DType::boolean && op == Op::bit_or) return out_.reduce(op, total);
    for (int half = type.lanes / 2; half > 0; half /= 2) {
      const ValueId low = out_.slice(total, 0, half);
      total = out_.binary(op, low, out_.slice(total, half, half));
    }
    return total;
  }

  /// An operation whose vectors all have the same lanes, and whose scalars serve every lane.
  Values piecewise(const ir::Node& node) {
    int total = 1;
    int step = 64;
    for (const Values& values : {node.operands, node.results}) {
      for (const ValueId value : values) {
        if (lanes(value) == 1) continue;
        total = lanes(value);
        step = std::min(step, piece_lanes(value));
      }
    }
    step = std::min(step, total);
    std::vector<Type> types;
    types.reserve(node.results.size());
    for (const ValueId result : node.results) types.emplace_back(source_.type(result).dtype, step);
    const bool access = node.op == Op::load || node.op == Op::store;
    Values pieces;
    for (int first = 0; first < total; first += step) {
      Values operands;
      for (const ValueId operand : node.operands) {
        operands.push_back(lanes(operand) == 1 ? pieces_[operand][0] : slice(operand, first, step));
      }
      if (access && lanes(node.operands[1]) == 1) operands[1] = out_.offset(operands[1], first);
      append(pieces, out_.emit(node.op, types, operands, node.attributes, {}));
    }
    return pieces;
  }

  void split(const ir::Node& node) {
    out_.locate(node.location);
    if (!node.regions.empty()) return control(node);
    Values pieces;
    if (node.op == Op::concatenate) {
      for (const ValueId operand : node.operands) append(pieces, pieces_[operand]);
    } else if (node.op == Op::bitcast) {
      pieces = bitcast(node);
    } else if (node.op == Op::pick_lanes) {
      pieces = pick_lanes(node);
    } else if (node.op == Op::reduce_lanes) {
      pieces = {reduce_lanes(node)};
    } else {
      pieces = piecewise(node);
    }
    if (node.results.empty()) return;
    const ValueId result = node.result();
    pieces_[result] = std::move(pieces);
    if (piece_lanes(result) == lanes(result)) pieces_[result] = flatten({result});
  }

  const ir::Kernel& source_;
  const int bytes_;
  Emitter out_;
  /// For each source value: scalars and vectors, of any sizes, that give it end to end.
  std::vector<Values> pieces_;
};

}  // namespace

ir::Kernel split_vectors(const ir::Kernel& kernel, int bytes) {
  return Splitter(kernel, bytes).run();
}

}  // namespace heddle::codegen::cpu
