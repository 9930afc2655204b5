#include "runtime/instrument.h"

#include <algorithm>

#include "ir/emitter.h"
#include "ir/passes.h"
#include "runtime/fault.h"

namespace heddle::runtime {
namespace {

using ir::Emitter;
using ir::kNoValue;
using ir::Node;
using ir::Op;
using ir::ValueId;
using ir::Values;

class Instrumenter {
 public:
  Instrumenter(ir::Kernel& kernel, bool check_bounds)
      : kernel_(kernel),
        check_bounds_(check_bounds),
        log_(kernel.add_value(DType::u64, ir::Kind::global)),
        tag_(kernel.add_value(DType::u64)) {}

  std::vector<Site> run() {
    ir::replace_nodes(kernel_, [&](Node& node, Emitter& out) { return replace(node, out); });
    kernel_.parameters.push_back({.value = log_, .writable = true, .aligned = true, .small = true});
    kernel_.parameters.push_back({.value = tag_});
    ir::simplify(kernel_);
    ir::remove_dead_code(kernel_);
    ir::verify(kernel_);
    return std::move(sites_);
  }

 private:
  /// `count` elements from each lane of the index in operand `first + 1`, where `mask` holds.
  struct Access {
    const char* verb;
    std::size_t first;
    int count;
    ValueId mask = kNoValue;
    bool aligned = false;  ///< Whether the index has to be a multiple of `count`.
  };

  std::optional<Values> replace(Node& node, Emitter& out) {
    if (node.op == Op::print) {
      print(out, message_record(Site::Kind::print, node, 0, out));
    } else if (node.op == Op::assert_) {
      out.when(negation(out, node.operands[0]), [&] {
        report(out, assertion_record(node, out));
        return Values{};
      });
    } else if (node.op != Op::await_previous && node.op != Op::release_next) {
      // Those two go, since any launch may write the log: none may overlap another.
      return check_bounds_ ? guard(node, out) : std::nullopt;
    }
    return Values{};
  }

  static ValueId negation(Emitter& out, ValueId condition) {
    return out.emit(Op::bit_not, out.type(condition), {condition});
  }

  Values record(Emitter& out, Site site) {
    sites_.push_back(std::move(site));
    return {tag_, out.constant(DType::u64, std::ssize(sites_) - 1)};
  }

  Values message_record(Site::Kind kind, const Node& node, std::size_t first, Emitter& out) {
    const Values values(node.operands.begin() + static_cast<std::ptrdiff_t>(first),
                        node.operands.end());
    Values words = record(
        out, {kind, node.location, {kernel_.messages.at(node.attributes[0]), out.types(values)}});
    for (const ValueId value : values) {
      const Type type = out.type(value);
      for (int lane = 0; lane < type.lanes; ++lane) {
        ValueId bits = out.slice(value, lane, 1);
        if (type.dtype != DType::boolean) bits = out.bitcast(bits, ir::bits_of(type.dtype));
        words.push_back(out.cast(bits, DType::u64));
      }
    }
    return words;
  }

  Values assertion_record(const Node& node, Emitter& out) {
    if (node.operands.size() < 2 || kernel_.kind(node.operands[1]) != ir::Kind::global)
      return message_record(Site::Kind::assertion, node, 1, out);
    Values words = message_record(Site::Kind::stray, node, 3, out);
    words.push_back(out.cast(node.operands[2], DType::u64));
    name_memory(sites_.back(), node.operands[1]);
    return words;
  }

  ValueId atomic(Emitter& out, ir::Atomic kind, int word, std::int64_t number) const {
    const ValueId index = out.i32(word);
    return out.emit(Op::atomic, DType::u64, {log_, index, out.constant(DType::u64, number)},
                    {static_cast<int>(kind), static_cast<int>(MemoryOrder::relaxed),
                     static_cast<int>(Scope::device)});
  }

  void store(Emitter& out, ValueId first, const Values& words) const {
    for (std::int64_t i = 0; i < std::ssize(words); ++i)
      out.effect(Op::store, {log_, out.offset(first, i), words[i]}, {0});
  }

  void print(Emitter& out, const Values& words) const {
    const ValueId start = atomic(out, ir::Atomic::add, LogLayout::kPrinted, std::ssize(words));
    out.when(out.compare(Op::less, start, out.constant(DType::u64, LogLayout::kPrintRoom)), [&] {
      store(out, out.offset(out.cast(start, DType::i32), LogLayout::kFirstPrint), words);
      return Values{};
    });
  }

  void report(Emitter& out, const Values& words) const {
    const ValueId taken = atomic(out, ir::Atomic::bit_or, LogLayout::kFaulted, 1);
    out.when(out.compare(Op::equal, taken, out.constant(DType::u64, 0)), [&] {
      Values all;
      for (const Op position : {Op::thread_index, Op::block_index}) {
        for (int axis = 0; axis < 3; ++axis)
          all.push_back(out.cast(out.emit(position, DType::i32, {}, {axis}), DType::u64));
      }
      ir::append(all, words);
      store(out, out.i32(LogLayout::kFaultPlace), all);
      return Values{};
    });
  }

  void name_memory(Site& site, ValueId memory) const {
    site.memory = describe_memory(kernel_, memory);
    site.element_bytes = kernel_.type(memory).bytes();
    if (kernel_.kind(memory) == ir::Kind::global) {
      site.parameter =
          static_cast<int>(std::ranges::find(kernel_.parameters, memory, &ir::Parameter::value) -
                           kernel_.parameters.begin());
    } else if (kernel_.kind(memory) == ir::Kind::shared) {
      site.offset = ir::shared_layout(kernel_).offsets.at(
          std::ranges::find(kernel_.shared, memory, &ir::SharedArray::value) -
          kernel_.shared.begin());
    }
  }

  /// Reports an access that must not be done, and gives the mask of what may be.
  ValueId check(const Node& node, const Access& access, Emitter& out) {
    const ValueId index = out.cast(node.operands[access.first + 1], DType::i64);
    const Type type = out.type(index);
    const ValueId size = out.emit(Op::size, DType::i64, {node.operands[access.first]});
    const ValueId zero = out.constant(type, 0);
    ValueId allowed = access.mask == kNoValue ? out.constant(DType::boolean, 1) : access.mask;
    if (out.type(allowed).lanes != type.lanes) allowed = out.splat(allowed, type.lanes);

    const auto require = [&](Site::Kind kind, ValueId holds, ValueId shown) {
      const ValueId broken = out.binary(Op::bit_and, allowed, negation(out, holds));
      out.when(out.reduce(Op::bit_or, broken), [&] {
        Values words = record(out, {kind, node.location, {access.verb}});
        name_memory(sites_.back(), node.operands[access.first]);
        const ValueId lowest = out.select(broken, shown, out.constant(type, INT64_MAX));
        words.push_back(out.cast(out.reduce(Op::min, lowest), DType::u64));
        words.push_back(out.cast(size, DType::u64));
        report(out, words);
        return Values{};
      });
      allowed = out.binary(Op::bit_and, allowed, holds);
    };
    const ValueId sizes = out.splat(size, type.lanes);
    const ValueId starts = out.compare(Op::less_equal, zero, index);
    const ValueId ends = out.compare(Op::less_equal, index, out.offset(sizes, -access.count));
    // Of a run that leaves the memory, the first element outside it is named.
    const ValueId outside = out.select(starts, out.binary(Op::max, index, sizes), index);
    require(Site::Kind::out_of_bounds, out.binary(Op::bit_and, starts, ends), outside);
    if (access.aligned && access.count > 1) {
      const ValueId rest = out.binary(Op::bit_and, index, out.constant(type, access.count - 1));
      require(Site::Kind::misaligned, out.compare(Op::equal, rest, zero), index);
    }
    return allowed;
  }

  void guard_load_or_store(Node& node, Emitter& out) {
    const bool loads = node.op == Op::load;
    const std::size_t unmasked = loads ? 2 : 3;
    const int lanes = out.type(loads ? node.result() : node.operands[2]).lanes;
    Access access{loads ? "reads" : "writes", 0, lanes};
    if (node.operands.size() > unmasked) access.mask = node.operands.back();
    ValueId& index = node.operands[1];
    if (access.mask != kNoValue && out.type(access.mask).is_vector() &&
        !out.type(index).is_vector()) {
      index = out.splat(index, lanes);
      index = out.binary(Op::add, index, out.iota(out.type(index)));
      node.attributes[0] = 0;
    }
    if (out.type(index).is_vector()) access.count = 1;
    access.aligned = (node.attributes[0] & ir::kAligned) != 0;
    const ValueId allowed = check(node, access, out);
    node.operands.resize(unmasked);
    node.operands.push_back(allowed);
  }

  /// Every thread has to take part, so one whose row is outside gets the first row.
  void guard_matrices(Node& node, Emitter& out) {
    const bool loads = node.op == Op::load_matrix;
    const Type matrices = out.type(loads ? node.result() : node.operands[2]);
    const int rows = 2 * matrices.bytes();
    const int row_elements = 16 / size_of(matrices.dtype);
    const ValueId lane = out.emit(Op::lane_index, DType::i32, {});
    const ValueId gives_row = out.compare(Op::less, lane, out.i32(rows));
    const ValueId allowed =
        check(node, {loads ? "reads" : "writes", 0, row_elements, gives_row, true}, out);
    ValueId& index = node.operands[1];
    index = out.select(allowed, index, out.constant(out.type(index), 0));
  }

  std::optional<Values> guard(Node& node, Emitter& out) {
    const auto only_where = [&](ValueId allowed) {
      return out.when(allowed, [&] { return out.clone(node, node.operands); });
    };
    switch (node.op) {
      case Op::load:
      case Op::store:
        guard_load_or_store(node, out);
        break;
      case Op::load_matrix:
      case Op::store_matrix:
        guard_matrices(node, out);
        break;
      case Op::atomic: {
        const bool loads = node.attributes[0] == static_cast<int>(ir::Atomic::load);
        return only_where(check(node, {loads ? "reads" : "writes", 0, 1}, out));
      }
      case Op::copy_async: {
        const int count = static_cast<int>(node.attributes[0]) / out.type(node.operands[0]).bytes();
        node.operands[4] = check(node, {"reads", 2, count, node.operands[4], true}, out);
        return only_where(check(node, {"writes", 0, count, kNoValue, true}, out));
      }
      default:
        break;
    }
    return std::nullopt;
  }

  ir::Kernel& kernel_;
  bool check_bounds_;
  ValueId log_;
  ValueId tag_;
  std::vector<Site> sites_;
};

}  // namespace

bool needs_log(const ir::Kernel& kernel, bool check_bounds) {
  return check_bounds || contains(kernel.body, Op::print) || contains(kernel.body, Op::assert_);
}

std::vector<Site> instrument(ir::Kernel& kernel, bool check_bounds) {
  return Instrumenter(kernel, check_bounds).run();
}

}  // namespace heddle::runtime
