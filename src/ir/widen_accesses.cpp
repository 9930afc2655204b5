#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <utility>

#include "ir/emitter.h"
#include "ir/index_forms.h"
#include "ir/passes.h"

namespace heddle::ir {
namespace {

/// The alignment that buffers and shared arrays promise.
constexpr int kAlignedBytes = 16;
/// How many accesses apart two may be and still merge. It keeps the pass linear.
constexpr std::size_t kReach = 256;

/// A load or a store; or several, which are to become one that stands where this does.
struct Access {
  std::size_t position;
  bool stores;
  ValueId memory;
  ValueId mask;
  std::int64_t flags;
  int base;  ///< These three are the `IndexForm`.
  int zero_bits;
  std::int64_t first;
  int lanes;
  std::vector<Access> parts;  ///< In the order of their elements.
};

int lanes_of(const Kernel& kernel, const Node& node) {
  return kernel.type(node.op == Op::load ? node.result() : node.operands[2]).lanes;
}

class Widener {
 public:
  Widener(Kernel& kernel, const Target& target)
      : kernel_(kernel),
        target_(target),
        facts_(find_integer_facts(kernel)),
        forms_(kernel, facts_) {
    if (target.has(Feature::serial_blocks)) {
      stride_ = analyze_uniformity(kernel, target.subgroup_size).stride;
    }
  }

  /// Returns whether it merged anything.
  bool rewrite(Region& region) {
    bool changed = false;
    std::map<std::size_t, Access> merged;
    std::vector<Access> run;
    for (std::size_t position = 0; position < region.nodes.size(); ++position) {
      Node& node = region.nodes[position];
      for (Region& inner : node.regions) changed = rewrite(inner) || changed;
      if (node.op == Op::load || node.op == Op::store) {
        if (kernel_.kind(node.operands[0]) == Kind::local) continue;
        mark_if_aligned(node);
        run.push_back(describe(node, position));
      } else if (orders_memory(node)) {
        merge(region, std::exchange(run, {}), merged);
      }
    }
    merge(region, std::move(run), merged);
    if (!merged.empty()) emit(region, merged);
    return changed || !merged.empty();
  }

 private:
  static bool orders_memory(const Node& node) {
    if (node.op == Op::registers || node.op == Op::read_register || node.op == Op::write_register) {
      return false;
    }
    return info(node.op).effect != Effect::pure ||
           std::ranges::any_of(node.regions, [](const Region& inner) {
             return std::ranges::any_of(inner.nodes, orders_memory);
           });
  }

  void mark_if_aligned(Node& node) const {
    const ValueId index = node.operands[1];
    const auto lanes = static_cast<unsigned>(lanes_of(kernel_, node));
    if (lanes > 1 && !kernel_.type(index).is_vector() &&
        facts_[index].zero_bits >= std::countr_zero(lanes)) {
      node.attributes[0] |= kAligned;
    }
  }

  Access describe(const Node& node, std::size_t position) {
    const bool stores = node.op == Op::store;
    const ValueId index = node.operands[1];
    const bool masked = node.operands.size() == (stores ? 4 : 3);
    const IndexForm form = forms_.find(index);
    return {.position = position,
            .stores = stores,
            .memory = node.operands[0],
            .mask = masked ? node.operands.back() : kNoValue,
            .flags = node.attributes[0] | kAligned,
            .base = form.base,
            .zero_bits = form.zero_bits,
            .first = form.offset,
            .lanes = lanes_of(kernel_, node)};
  }

  /// The most lanes that an access at this one's index may have.
  int widest(const Node& node, const Access& access) const {
    const DType dtype = kernel_.type(access.memory).dtype;
    const auto buffer = std::ranges::find(kernel_.parameters, access.memory, &Parameter::value);
    const bool aligned = buffer == kernel_.parameters.end() || buffer->aligned;
    const bool lane_masks = access.mask != kNoValue && kernel_.type(access.mask).is_vector();
    if (target_.checks_bounds || !aligned || lane_masks || dtype == DType::boolean) return 1;
    const int lanes = std::min(target_.vector_bytes, kAlignedBytes) / size_of(dtype);
    if (stride_.empty()) return std::min(lanes, 1 << access.zero_bits);
    // Where threads are the lanes of vectors, only threads whose elements adjoin gain.
    const std::int64_t stride = stride_[node.operands[1]].value_or(0);
    return stride > 0 && stride <= lanes && stride == 1 << access.zero_bits
               ? static_cast<int>(stride)
               : 1;
  }

  /// A bit for each element of `whole` that `other` may touch. Buffers may overlap.
  unsigned overlap(const Access& whole, const Access& other) const {
    const unsigned all = (1U << whole.lanes) - 1;
    if (other.memory != whole.memory) {
      const auto global = [&](const Access& each) {
        return kernel_.kind(each.memory) == Kind::global;
      };
      return global(whole) && global(other) ? all : 0;
    }
    if (other.base != whole.base) return all;
    const auto below = [&](std::int64_t end) {
      return (1U << std::clamp<std::int64_t>(end - whole.first, 0, whole.lanes)) - 1;
    };
    return below(other.first + other.lanes) & ~below(other.first);
  }

  /// Tries to fill the aligned `lanes` around `run[start]` with it and later accesses. Loads move
  /// up to the first of them and stores down to the last, past nothing that they depend on.
  bool merge_around(std::vector<Access>& run, std::size_t start, int lanes) const {
    Access whole = run[start];
    whole.first &= -static_cast<std::int64_t>(lanes);
    whole.lanes = lanes;
    const unsigned all = (1U << lanes) - 1;
    unsigned covered = 0;
    std::vector<std::size_t> members;
    for (std::size_t i = start; covered != all; ++i) {
      if (i == run.size() || i == start + kReach) return false;
      const Access& next = run[i];
      const unsigned touched = overlap(whole, next);
      const bool alike = next.stores == whole.stores && next.memory == whole.memory &&
                         next.base == whole.base && next.mask == whole.mask &&
                         next.flags == whole.flags && next.parts.empty();
      if (alike && std::popcount(touched) == next.lanes && (touched & covered) == 0) {
        covered |= touched;
        members.push_back(i);
      } else if (i == start || (whole.stores ? (touched & covered) != 0
                                             : next.stores && (touched & ~covered) != 0)) {
        return false;
      }
    }
    for (const std::size_t i : members) whole.parts.push_back(run[i]);
    std::ranges::sort(whole.parts, {}, &Access::first);
    const std::size_t place = whole.stores ? members.back() : members.front();
    whole.position = run[place].position;
    run[place] = std::move(whole);
    for (auto i = members.rbegin(); i != members.rend(); ++i) {
      if (*i != place) run.erase(run.begin() + static_cast<std::ptrdiff_t>(*i));
    }
    return true;
  }

  /// Adds to `merged`, under the position of each of its parts, every access that it can form.
  void merge(const Region& region, std::vector<Access> run, std::map<std::size_t, Access>& merged) {
    for (std::size_t i = 0; i < run.size();) {
      if (!run[i].parts.empty()) {
        for (const Access& part : run[i].parts) merged.emplace(part.position, run[i]);
        ++i;
        continue;
      }
      int lanes = run[i].base < 0 ? 1 : widest(region.nodes[run[i].position], run[i]);
      const int own = run[i].lanes;
      // A CPU gains from the whole stride or not at all.
      while (lanes > own && !merge_around(run, i, lanes)) lanes = stride_.empty() ? lanes / 2 : 1;
      if (lanes <= own) ++i;
    }
  }

  void emit(Region& region, const std::map<std::size_t, Access>& merged) {
    std::vector<Node> nodes = std::exchange(region.nodes, {});
    Emitter out(kernel_, region);
    for (std::size_t position = 0; position < nodes.size(); ++position) {
      const auto found = merged.find(position);
      if (found == merged.end()) {
        out.keep(std::move(nodes[position]));
      } else if (found->second.position == position) {
        emit_whole(out, found->second, nodes);
      }
    }
  }

  static void emit_whole(Emitter& out, const Access& whole, const std::vector<Node>& nodes) {
    const Node& node = nodes[whole.position];
    const Access& own = *std::ranges::find(whole.parts, whole.position, &Access::position);
    out.locate(node.location);
    Values operands = node.operands;
    // The first part's index is at hand for stores, which all come before the merged one.
    operands[1] = whole.stores ? nodes[whole.parts[0].position].operands[1]
                               : out.offset(operands[1], whole.first - own.first);
    if (whole.stores) {
      Values values;
      for (const Access& part : whole.parts) values.push_back(nodes[part.position].operands[2]);
      operands[2] = out.concatenate(values);
      return out.effect(Op::store, operands, {whole.flags});
    }
    const Type type{out.type(whole.memory).dtype, whole.lanes};
    const ValueId vector = out.emit(Op::load, type, operands, {whole.flags});
    for (const Access& part : whole.parts) {
      const Node& load = nodes[part.position];
      Attributes lanes(part.lanes);
      std::iota(lanes.begin(), lanes.end(), part.first - whole.first);
      out.keep({Op::pick_lanes, {vector}, std::move(lanes), load.results, {}, load.location});
    }
  }

  Kernel& kernel_;
  const Target& target_;
  const std::vector<IntegerFacts> facts_;
  IndexForms forms_;
  std::vector<std::optional<std::int64_t>> stride_;  // Only with `serial_blocks`.
};

}  // namespace

void widen_accesses(Kernel& kernel, const Target& target) {
  if (!Widener(kernel, target).rewrite(kernel.body)) return;
  simplify(kernel);
  remove_dead_code(kernel);
}

}  // namespace heddle::ir
