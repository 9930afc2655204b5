// WGSL has no pointers, no elements narrower than a word, and only integer atomics of one word.
#include <bit>
#include <map>

#include "base/math.h"
#include "codegen/wgsl/passes.h"
#include "ir/integer_facts.h"

namespace heddle::codegen::wgsl {
namespace {

using ir::Atomic;

constexpr int kQuadBytes = 16;

/// An array of the kernel's, within an array of words.
struct Place {
  ValueId words;
  DType dtype;
  bool aligned = true;
  ValueId offset = ir::kNoValue;  ///< In elements.
  ValueId size = ir::kNoValue;    ///< In elements, where it is not a constant.
  bool writable = true;
};

/// The bits of a value as they lie in memory.
Term stored_bits(Term value) {
  return value.dtype() == DType::boolean ? value.cast(DType::u8) : value.as_unsigned();
}

Term from_stored_bits(Term bits, Type type) {
  const DType stored = type.dtype == DType::boolean ? DType::u8 : type.dtype;
  return Term(bits.out(), bits.out().bitcast(bits.id(), {stored, type.lanes})).cast(type.dtype);
}

Term word_atomic(Atomic kind, ValueId memory, Term index, std::initializer_list<Term> values) {
  Values operands{memory, index.id()};
  for (const Term value : values) operands.push_back(value.id());
  return {index.out(),
          index.out().emit(Op::atomic, DType::u32, operands, {static_cast<int>(kind)})};
}

/// What an atomic leaves in place of `old`.
Term atomic_result(Atomic kind, Term old, const Terms& operands) {
  switch (kind) {
    case Atomic::load:
      return old;
    case Atomic::exchange:
      return operands[0];
    case Atomic::compare_exchange:
      return select(old.as_unsigned() == operands[1].as_unsigned(), operands[0], old);
    case Atomic::add:
      return old + operands[0];
    case Atomic::min:
      return min(old, operands[0]);
    case Atomic::max:
      return max(old, operands[0]);
    case Atomic::bit_and:
      return old & operands[0];
    case Atomic::bit_or:
      return old | operands[0];
    default:
      return old ^ operands[0];
  }
}

/// One element of a place, and those that follow it.
class Access {
 public:
  Access(const Place& place, Term index)
      : place_(place),
        out_(index.out()),
        size_(size_of(place.dtype)),
        element_(place.offset == ir::kNoValue ? index.cast(DType::u32)
                                              : index.cast(DType::u32) + Term(out_, place.offset)),
        word_(size_ == 8 ? element_ << 1
                         : element_ >> std::countr_zero(static_cast<unsigned>(4 / size_))) {}

  /// Either whole words, or one element.
  Term load(int lanes, bool aligned) const {
    const int count = size_ * lanes / 4;
    if (count == 0) return field_of(load_words(0, 1));
    const int step = aligned && count >= 4 ? 4 : 1;
    Values parts;
    for (int i = 0; i < count; i += step) parts.push_back(load_words(i, step).id());
    return from_stored_bits({out_, out_.concatenate(parts)}, {place_.dtype, lanes});
  }

  void store(Term value, bool aligned, bool is_private) const {
    const int count = value.type().bytes() / 4;
    if (count == 0 && is_private) return store_words(0, with_field(load_words(0, 1), value).id());
    if (count == 0) {
      // Other threads may be storing the rest of the word.
      word_atomic(Atomic::bit_and, place_.words, word_, {~field_mask()});
      word_atomic(Atomic::bit_or, place_.words, word_, {as_field(value)});
      return;
    }
    const ValueId words = out_.bitcast(stored_bits(value).id(), {DType::u32, count});
    const int step = aligned && count >= 4 ? 4 : 1;
    for (int i = 0; i < count; i += step) store_words(i, out_.slice(words, i, step));
  }

  /// For elements of one word or less.
  Term atomic(Atomic kind, const Terms& operands) const {
    const DType dtype = place_.dtype;
    if (kind == Atomic::load) return field_of(word_atomic(kind, place_.words, word_, {}));
    const bool orders = kind == Atomic::min || kind == Atomic::max;
    const bool on_bits = orders ? dtype == DType::u32 : kind != Atomic::add || is_integer(dtype);
    if (size_ == 4 && on_bits) {
      const Term value = operands[0].as_unsigned();
      return field_of(
          kind == Atomic::compare_exchange
              ? word_atomic(kind, place_.words, word_, {value, operands[1].as_unsigned()})
              : word_atomic(kind, place_.words, word_, {value}));
    }
    const Term first = word_atomic(Atomic::load, place_.words, word_, {});
    return field_of(repeat_until({first}, [&](const Terms& now) -> Terms {
      const Term next = with_field(now[0], atomic_result(kind, field_of(now[0]), operands));
      const Term found = word_atomic(Atomic::compare_exchange, place_.words, word_, {next, now[0]});
      return {found, found == now[0]};
    })[0]);
  }

  /// Sets bits in the lower word of two, which needs no lock.
  Term set_low_bits(Term bits) const {
    const Term low = word_atomic(Atomic::bit_or, place_.words, word_, {bits.cast(DType::u32)});
    return joined(low, word_atomic(Atomic::load, place_.words, word_ + 1, {}));
  }

  /// An atomic of two words. A thread frees the lock in the trip that takes it, so the rest of its
  /// subgroup cannot hold it up.
  Term locked(Atomic kind, const Terms& operands, ValueId status, Term zero) const {
    const Term lock = (element_ & (WgslStatus::kLocks - 1)) + WgslStatus::kFirstLock;
    const auto update = [&] {
      const Term low = word_atomic(Atomic::load, place_.words, word_, {});
      const Term old = joined(low, word_atomic(Atomic::load, place_.words, word_ + 1, {}));
      const Term next = atomic_result(kind, old, operands).as_unsigned();
      const Term first =
          word_atomic(Atomic::exchange, place_.words, word_, {next.cast(DType::u32)});
      const Term second =
          word_atomic(Atomic::exchange, place_.words, word_ + 1, {(next >> 32).cast(DType::u32)});
      // WGSL has no fence, so the release depends on what the stores return.
      word_atomic(Atomic::exchange, status, lock, {(first | second) & zero});
      return Values{old.id()};
    };
    return repeat_until({Term(out_, out_.constant(place_.dtype, 0))}, [&](const Terms&) -> Terms {
      const Term taken = word_atomic(Atomic::exchange, status, lock, {lock.like(1)}) == 0;
      return {Term(out_, out_.when(taken.id(), update)[0]), taken};
    })[0];
  }

 private:
  Term load_words(int first, int count) const {
    return {out_,
            out_.emit(Op::load, {DType::u32, count}, {place_.words, (word_ + first).id()}, {0})};
  }
  void store_words(int first, ValueId words) const {
    out_.effect(Op::store, {place_.words, (word_ + first).id(), words}, {0});
  }
  Term joined(Term low, Term high) const {
    return from_stored_bits({out_, out_.concatenate({low.id(), high.id()})}, place_.dtype);
  }

  Term shift() const { return (element_ & (4 / size_ - 1)) * (8 * size_); }
  Term field_mask() const { return word_.like((std::int64_t{1} << 8 * size_) - 1) << shift(); }
  Term as_field(Term value) const { return stored_bits(value).cast(DType::u32) << shift(); }
  Term with_field(Term word, Term value) const { return (word & ~field_mask()) | as_field(value); }
  Term field_of(Term word) const {
    return from_stored_bits((word >> shift()).cast(ir::bits_of(place_.dtype)), place_.dtype);
  }

  const Place& place_;
  Emitter& out_;
  int size_;
  Term element_;
  Term word_;
};

class MemoryLowering {
 public:
  MemoryLowering(ir::Kernel& kernel, const WgslLayout& layout) : kernel_(kernel), layout_(layout) {}

  Interface run() {
    find_orders();
    for (int i = 0; i < WgslArguments::words(kernel_.parameters.size()); ++i)
      interface_.words.push_back(kernel_.add_value(DType::u32));
    interface_.status = kernel_.add_value(DType::u32, Kind::global);
    ir::Region prologue;
    Emitter out(kernel_, prologue);
    for (std::size_t i = 0; i < kernel_.parameters.size(); ++i) declare_parameter(i, out);
    kernel_.parameters.clear();
    for (ir::SharedArray& array : kernel_.shared) declare_array(array.value, array.count, out);
    for (ir::LocalArray& array : kernel_.local) declare_array(array.value, array.count, out);
    ir::replace_nodes(kernel_, [&](const Node& node, Emitter& at) { return lower(node, at); });
    kernel_.body.nodes.insert(kernel_.body.nodes.begin(), prologue.nodes.begin(),
                              prologue.nodes.end());
    return std::move(interface_);
  }

 private:
  void find_orders() {
    const std::vector<ir::IntegerFacts> facts = ir::find_integer_facts(kernel_);
    ir::walk(kernel_.body, [&](const Node& node) {
      if (node.op == Op::fence) interface_.ordered = true;
      if (node.op != Op::atomic) return;
      if (node.attributes[1] != static_cast<int>(MemoryOrder::relaxed)) interface_.ordered = true;
      const bool sets_low_bits = node.attributes[0] == static_cast<int>(Atomic::bit_or) &&
                                 facts[node.operands[2]].limit.value_or(UINT64_MAX) <= UINT32_MAX;
      if (kernel_.type(node.result()).bytes() == 8 && !sets_low_bits) locks_ = true;
    });
  }

  void declare_parameter(std::size_t index, Emitter& out) {
    const ir::Parameter& parameter = kernel_.parameters[index];
    const DType dtype = kernel_.type(parameter.value).dtype;
    const ValueId first = interface_.words[WgslArguments::kParameters + 2 * index];
    const ValueId second = interface_.words[WgslArguments::kParameters + 2 * index + 1];
    if (kernel_.kind(parameter.value) == Kind::data) {
      const ValueId bits = size_of(dtype) == 8 ? out.concatenate({first, second})
                                               : out.cast(first, ir::bits_of(dtype));
      out.keep({dtype == DType::boolean ? Op::cast : Op::bitcast, {bits}, {}, {parameter.value}});
      return;
    }
    const WgslLayout::Buffer& buffer = layout_.buffers.at(index);
    const auto [entry, added] = owners_.try_emplace(buffer.owner);
    if (added) {
      entry->second = kernel_.add_value(DType::u32, Kind::global);
      interface_.bindings.push_back({entry->second, buffer});
    }
    places_[parameter.value] = {entry->second, dtype,  parameter.aligned,
                                first,         second, buffer.writable};
  }

  void declare_array(ValueId& array, std::int64_t& count, Emitter& out) {
    const DType dtype = kernel_.type(array).dtype;
    Place& place = places_[array] = {kernel_.add_value(DType::u32, kernel_.kind(array)), dtype};
    std::int64_t bytes = count * size_of(dtype);
    if (count == ir::SharedArray::kDynamic) {
      bytes = layout_.dynamic_shared_bytes;
      const Term given(out, interface_.words[WgslArguments::kDynamicSharedBytes]);
      place.size = (given >> std::countr_zero(static_cast<unsigned>(size_of(dtype)))).id();
    }
    array = place.words;
    count = round_up(std::max<std::int64_t>(bytes, 1), kQuadBytes) / 4;
  }

  std::optional<Values> lower(const Node& node, Emitter& out) const {
    switch (node.op) {
      case Op::size:
        return Values{out.cast(places_.at(node.operands[0]).size, DType::i64)};
      case Op::block_count:
        return Values{out.cast(interface_.words[WgslArguments::kBlockCount + node.attributes[0]],
                               DType::i32)};
      case Op::load:
      case Op::store:
        return load_or_store(node, out);
      case Op::atomic:
        return Values{atomic(node, out).id()};
      case Op::prefetch:
      case Op::fence:
        return Values{};
      default:
        return std::nullopt;
    }
  }

  Values load_or_store(const Node& node, Emitter& out) const {
    const Place& place = places_.at(node.operands[0]);
    const bool loads = node.op == Op::load;
    const Type type = out.type(loads ? node.result() : node.operands[2]);
    const ValueId index = node.operands[1];
    const std::optional<ValueId> mask = node.operands.size() > (loads ? 2U : 3U)
                                            ? std::optional(node.operands.back())
                                            : std::nullopt;
    const bool lane_masks = mask && out.type(*mask).is_vector();
    const bool gathers = out.type(index).is_vector();
    const bool aligned = place.aligned && (node.attributes[0] & ir::kAligned) != 0;
    const bool whole_words = size_of(type.dtype) >= 4 || (aligned && type.bytes() >= 4);
    const int run = whole_words && !gathers && !lane_masks ? type.lanes : 1;

    const auto access_run = [&](int first) {
      const Access access(place,
                          {out, gathers ? out.slice(index, first, 1) : out.offset(index, first)});
      if (loads) return Values{access.load(run, aligned).id()};
      access.store({out, out.slice(node.operands[2], first, run)}, aligned,
                   kernel_.kind(place.words) == Kind::local);
      return Values{};
    };
    const auto access_all = [&] {
      Values parts;
      for (int first = 0; first < type.lanes; first += run) {
        ir::append(parts, lane_masks ? out.when(out.slice(*mask, first, 1),
                                                [&] { return access_run(first); })
                                     : access_run(first));
      }
      return loads ? Values{out.concatenate(parts)} : parts;
    };
    return mask && !lane_masks ? out.when(*mask, access_all) : access_all();
  }

  Term atomic(const Node& node, Emitter& out) const {
    const Place& place = places_.at(node.operands[0]);
    const Access access(place, {out, node.operands[1]});
    if (!place.writable) return access.load(1, false);  // Nothing can change it.
    const auto kind = static_cast<Atomic>(node.attributes[0]);
    const Terms operands = terms_of(out, {node.operands.begin() + 2, node.operands.end()});
    if (size_of(place.dtype) < 8) return access.atomic(kind, operands);
    if (!locks_) return access.set_low_bits(operands[0]);
    return access.locked(kind, operands, interface_.status,
                         {out, interface_.words[WgslArguments::kZero]});
  }

  ir::Kernel& kernel_;
  const WgslLayout& layout_;
  Interface interface_{};
  std::map<ValueId, Place> places_;
  std::map<int, ValueId> owners_;
  bool locks_ = false;
};

}  // namespace

Interface lower_memory(ir::Kernel& kernel, const WgslLayout& layout) {
  return MemoryLowering(kernel, layout).run();
}

}  // namespace heddle::codegen::wgsl
