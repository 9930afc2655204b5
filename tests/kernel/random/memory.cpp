// Random accesses, and exchanges between threads. A thread writes only the elements that it owns,
// and reads others' only between two barriers.
#include <algorithm>
#include <numeric>

#include "kernel/random/generator.h"

namespace heddle::test {

using namespace kernel;

void Generator::make_arrays() {
  arrays_ = {buffers_.scratch, buffers_.alias};
  for (const bool local : {false, true}) {
    const int sharers = local ? 1 : plan_.block_threads();
    const DType dtype = any_dtype();
    const int size = sharers * plan_.owned;
    using Memory = InOut<Dynamic>;
    const Array array{
        local ? Memory(Local<Dynamic>(dtype, size)) : Memory(Shared<Dynamic>(dtype, size)),
        std::make_shared<Bits>(plan_.threads() * plan_.owned), sharers, size};
    model_.store(array, first_owned(array, in_block_), with_lanes(fresh({dtype, 2}), plan_.owned));
    arrays_.push_back(array);
  }
}

Term Generator::first_owned(const Array& array, const Term& in_block) {
  if (array.sharers == 1) return model_.number(DType::i32, 0);
  Term thread = in_block;
  if (array.sharers == 0) {
    thread =
        model_.apply(Op::add, {model_.apply(Op::multiply, block_, plan_.block_threads()), thread});
  }
  if (one_in(2)) thread = model_.cast(thread, DType::i64);
  return model_.apply(Op::multiply, thread, plan_.owned);
}

void Generator::access_own() {
  const Array array = any_of(arrays_);
  const int lanes = std::min(any_lanes(), plan_.owned);
  const Term first = first_owned(array, in_block_);
  const Type index_type = first->traced.type();
  Term offset = one_in(2) ? model_.number(DType::i32, below(plan_.owned - lanes + 1))
                          : small(plan_.owned - lanes + 1, one_in(2));
  Term index = model_.apply(Op::add, {first, model_.cast(offset, index_type.dtype)});
  if (lanes > 1 && one_in(3)) {
    // An index for each lane, in reverse.
    offset = model_.number(index_type, 0);
    for (int have = 1; have < lanes; have *= 2) {
      offset = model_.concatenate(model_.apply(Op::add, offset, have), offset);
    }
    index = model_.apply(Op::add, {with_lanes(index, lanes), offset});
  }
  const Term mask = one_in(2) ? nullptr : operand({DType::boolean, any_of({1, lanes})});
  if (one_in(2)) return visible_.push_back(model_.load(array, index, lanes, mask));
  model_.store(array, index, operand({array.traced.dtype(), lanes}), mask);
}

/// What `widen_accesses` looks for, with accesses between that it must not cross.
void Generator::access_neighbours() {
  const Array array = any_of(arrays_);
  const Term first = first_owned(array, in_block_);
  const Term mask = one_in(3) ? condition() : nullptr;
  const int lanes = any_of({1, 1, 2});
  std::vector<int> offsets;
  for (int offset = 0; offset < plan_.owned; offset += lanes) offsets.push_back(offset);
  for (int& offset : offsets) std::swap(offset, offsets[below(static_cast<int>(offsets.size()))]);
  const int kind = below(3);
  for (const int offset : offsets) {
    const Term index = model_.apply(Op::add, first, offset);
    if (kind != 0) visible_.push_back(model_.load(array, index, lanes, mask));
    if (kind != 1) model_.store(array, index, operand({array.traced.dtype(), lanes}), mask);
    if (one_in(8)) access_own();
    if (one_in(4)) {
      const Array& same = array.sharers == 0 ? arrays_[below(2)] : array;
      const Term other = model_.apply(Op::add, first, below(plan_.owned));
      visible_.push_back(model_.load(same, other, 1));
      if (one_in(2)) model_.store(same, other, operand(array.traced.dtype()));
    }
  }
}

void Generator::exchange() {
  const Array array = arrays_[below(3)];
  const int threads = plan_.block_threads();
  const Term turned = model_.apply(Op::add, {in_block_, small(threads, one_in(2))});
  const Term index = first_owned(array, model_.apply(Op::remainder, turned, threads));
  barrier();
  visible_.push_back(model_.load(array, index, std::min(any_lanes(), plan_.owned)));
  barrier();
}

/// Each total takes one kind of operation, whose order does not matter. On its own element a thread
/// may use the result too.
void Generator::atomic() {
  Array array = arrays_[below(3)];
  const bool own = is_integer(array.traced.dtype()) && size_of(array.traced.dtype()) >= 4;
  const Combine how = any_of({Combine::add, Combine::min, Combine::max, Combine::bit_and,
                              Combine::bit_or, Combine::bit_xor});
  if (!own) array = buffers_.totals;
  const Term index = own ? first_owned(array, in_block_)
                         : model_.apply(Op::add, small(Plan::kTotals, one_in(3)),
                                        static_cast<int>(how) * Plan::kTotals);
  const DType dtype = array.traced.dtype();
  const Term value = operand(dtype);
  const Value traced = [&] {
    const InOut<Dynamic>& memory = array.traced;
    const Value& i = index->traced;
    const Value& x = value->traced;
    switch (how) {
      case Combine::add:
        return memory.atomic_add(i, x);
      case Combine::min:
        return memory.atomic_min(i, x);
      case Combine::max:
        return memory.atomic_max(i, x);
      case Combine::bit_and:
        return memory.atomic_and(i, x);
      case Combine::bit_or:
        return memory.atomic_or(i, x);
      default:
        return memory.atomic_xor(i, x);
    }
  }();
  const Term old = model_.compute(traced, "atomic", false, [=](int thread) {
    std::uint64_t& element = array.at(thread, index->host[thread][0]);
    return Bits{std::exchange(element, combine(how, dtype, element, value->host[thread][0]))};
  });
  if (own) visible_.push_back(old);
}

void Generator::subgroup_operation() {
  const int width = target().subgroup_size;
  const int block = plan_.block_threads();
  // The threads of a subgroup, which at the end of a block may be short.
  const auto members = [=](int thread) {
    const int lane = thread % block % width;
    Threads all(std::min(width, block - (thread % block - lane)));
    std::iota(all.begin(), all.end(), thread - lane);
    return all;
  };
  const auto add = [&](const Value& traced, std::string_view origin,
                       const std::function<std::uint64_t(int)>& host) {
    visible_.push_back(
        model_.compute(traced, origin, false, [=](int thread) { return Bits{host(thread)}; }));
  };
  const Term x = with_lanes(any_of(visible_), 1);
  const DType dtype = x->traced.dtype();
  const int kind = below(5);
  if (kind == 0) {
    add(lane_index(), "lane_index", [=](int thread) { return thread % block % width; });
    add(subgroup_index(), "subgroup_index", [=](int thread) { return thread % block / width; });
  } else if (kind == 1) {
    const Term vote = condition();
    add(ballot(vote->traced), "ballot", [=](int thread) {
      std::uint64_t bits = 0;
      for (int lane = 0; const int other : members(thread)) bits |= vote->host[other][0] << lane++;
      return bits;
    });
  } else if (kind == 2 && !is_floating(dtype)) {
    const Combine how = any_combiner(dtype);
    add(subgroup_reduce(x->traced, how), "subgroup_reduce", [=](int thread) {
      const Threads all = members(thread);
      return std::accumulate(all.begin() + 1, all.end(), x->host[all[0]][0],
                             [&](std::uint64_t sum, int other) {
                               return combine(how, dtype, sum, x->host[other][0]);
                             });
    });
  } else if (kind == 3 && block % width == 0) {
    const int mask = below(64) % width;
    add(shuffle_xor(x->traced, mask), "shuffle_xor",
        [=](int thread) { return x->host[thread ^ mask][0]; });
  } else {
    const Term lane = small(block % width == 0 ? width : block % width, one_in(2));
    add(shuffle(x->traced, lane->traced), "shuffle",
        [=](int thread) { return x->host[members(thread).at(lane->host[thread][0])][0]; });
  }
}

}  // namespace heddle::test
