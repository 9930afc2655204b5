// Random statements: variables, branches, loops and the ways out of them.
#include <algorithm>
#include <utility>

#include "ir/evaluate.h"
#include "kernel/random/generator.h"

namespace heddle::test {
namespace {

using namespace kernel;

/// Moves out of `active` the threads in which `condition` is `wanted`.
Threads take(Threads& active, const Term& condition, bool wanted) {
  Threads taken;
  std::erase_if(active, [&](int thread) {
    const bool takes = (condition->host[thread][0] != 0) == wanted;
    if (takes) taken.push_back(thread);
    return takes;
  });
  return taken;
}

void join(Threads& threads, const Threads& more) {
  threads.insert(threads.end(), more.begin(), more.end());
}

}  // namespace

Plan::Plan(unsigned seed) : seed(seed) {
  constexpr std::array<int, 3> kShapes[] = {{64, 1, 1}, {37, 1, 1}, {16, 3, 1},
                                            {5, 3, 2},  {3, 1, 1},  {1, 1, 1},
                                            {32, 1, 2}, {72, 1, 1}, {1, 9, 1}};
  constexpr DType kTotalTypes[] = {DType::i32, DType::u32, DType::i64, DType::u64};
  std::mt19937_64 random(~std::uint64_t{seed});
  block = kShapes[random() % std::size(kShapes)];
  owned = 2 << random() % 3;
  uses_subgroups = random() % 2 == 0;
  scratch_dtype = static_cast<DType>(random() % (static_cast<int>(DType::f64) + 1));
  totals_dtype = kTotalTypes[random() % std::size(kTotalTypes)];
  words.resize(kWords);
  for (std::uint64_t& word : words) {
    // A third are at or beside the top bit of some width, or zero.
    const std::uint64_t edges[] = {0, 0x80, 0x8000, 0x80000000, 1ULL << 63};
    const std::uint64_t bits = random();
    word = bits % 3 == 0 ? edges[bits / 3 % 5] + bits / 15 % 3 - 1
                         : random() >> (bits % 3 == 1 ? 0 : bits >> 58);
  }
}

Generator::Generator(const Plan& plan, Buffers buffers, Model& model)
    : plan_(plan), buffers_(std::move(buffers)), model_(model), random_(plan.seed) {}

std::vector<std::string_view> Generator::generate() {
  locate_threads();
  make_arrays();
  for (int i = 0; i < 3; ++i) {
    visible_.push_back(fresh({any_dtype(), any_lanes()}));
    variables_.push_back(declare(visible_.back()));
  }
  statements({.depth = 0, .together = true}, 9);
  for (const Variable& variable : variables_) observe(read(variable));
  for (const Array& array : {arrays_[2], arrays_[3]}) {
    observe(model_.load(array, first_owned(array, in_block_), plan_.owned));
  }
  statements({.depth = 1, .last = true}, 3);
  return rows_;
}

void Generator::locate_threads() {
  const int threads = plan_.block_threads();
  block_ = model_.compute(block_index(), "block_index", true,
                          [=](int thread) { return Bits(1, thread / threads); });
  for (int axis = 0, below = 1; axis < 3; below *= plan_.block.at(axis++)) {
    const int size = plan_.block.at(axis);
    if (size == 1 && axis > 0) continue;
    const Term index = model_.compute(thread_index(axis), "thread_index", false,
                                      [=](int thread) { return Bits(1, thread / below % size); });
    in_block_ = axis == 0
                    ? index
                    : model_.apply(Op::add, {in_block_, model_.apply(Op::multiply, index, below)});
    visible_.push_back(index);
  }
  const int row = plan_.block[0];
  visible_.push_back(model_.compute(global_index(), "global_index", false, [=](int thread) {
    return Bits(1, thread / threads * row + thread % row);
  }));
  visible_.push_back(block_);
}

Generator::Variable Generator::declare(const Term& initial) {
  Variable variable{std::make_shared<kernel::Variable>(initial->traced),
                    std::make_shared<std::vector<Bits>>(plan_.threads())};
  write(variable, initial);
  return variable;
}

Term Generator::read(const Variable& variable) {
  return model_.compute(Value(*variable.traced), "variable", false,
                        [host = variable.host](int thread) { return (*host)[thread]; });
}

void Generator::write(const Variable& variable, const Term& value) {
  *variable.traced = value->traced;
  model_.add([value, host = variable.host](const Threads& active) {
    for (const int thread : active) (*host)[thread] = value->host[thread];
  });
}

void Generator::branch(const Place& place) {
  const Term test = condition(one_in(2));
  Place inner = place;
  ++inner.depth;
  inner.together = place.together && test->uniform;
  Step then;
  Step otherwise;
  if_(
      test->traced, [&] { then = model_.collect([&] { statements(inner, 1 + below(3)); }); },
      [&] { otherwise = model_.collect([&] { statements(inner, below(3)); }); });
  model_.add([=](Threads& active) {
    Threads others = take(active, test, false);
    then(active);
    otherwise(others);
    join(active, others);
  });
}

void Generator::loop(const Place& place) {
  const bool uniform = !one_in(3);
  const DType dtype = any_of({DType::i32, DType::i32, DType::i64});
  const Term begin =
      model_.cast(model_.apply(Op::subtract, small(3, uniform), one_in(3) ? 1 : 0), dtype);
  const Term end = model_.cast(one_in(3) ? model_.number(DType::i32, 4) : small(7, uniform), dtype);
  const int stride = 1 + below(2);
  const auto state =
      std::make_shared<Loop>(Loop{.together = place.together && uniform && !one_in(3)});
  const Place inner{place.depth + 1, state->together, place.last, state};

  // On the host, both kinds of loop are a test and then a body.
  Term goes_on;
  Step test;
  Step body;
  const auto trace_body = [&](const Term& counter) {
    counter->uniform = uniform;
    visible_.push_back(counter);
    statements(inner, 2 + below(3));
    visible_.pop_back();
  };
  if (one_in(2)) {
    const Variable next = declare(begin);
    while_(
        [&] {
          test = model_.collect([&] { goes_on = model_.apply(Op::less, {read(next), end}); });
          return goes_on->traced;
        },
        [&] {
          body = model_.collect([&] {
            const Term counter = read(next);
            write(next, model_.apply(Op::add, counter, stride));
            trace_body(counter);
          });
        });
  } else {
    const auto next = std::make_shared<std::vector<std::int64_t>>(plan_.threads());
    model_.add([=](const Threads& active) {
      for (const int thread : active)
        (*next)[thread] = ir::as_integer(dtype, begin->host[thread][0]);
    });
    for (const Value counter : range(begin->traced, end->traced, stride).unroll(below(3))) {
      test = model_.collect([&] {
        goes_on = model_.compute(counter, "range", false, [=](int thread) {
          return Bits(1, (*next)[thread] < ir::as_integer(dtype, end->host[thread][0]));
        });
      });
      body = model_.collect([&] {
        trace_body(model_.compute(counter, "counter", uniform, [=](int thread) {
          return Bits{
              ir::integer_bits(dtype, std::exchange((*next)[thread], (*next)[thread] + stride))};
        }));
      });
    }
  }
  model_.add([=](Threads& active) {
    while (!active.empty()) {
      test(active);
      join(state->broken, take(active, goes_on, false));
      body(active);
      join(active, std::exchange(state->continued, {}));
    }
    active = std::exchange(state->broken, {});
  });
}

void Generator::leave(const Place& place) {
  const bool returns = !place.loop || one_in(4);
  // Where a barrier follows, all threads of the block leave or none.
  const bool all_or_none = returns ? !place.last : place.loop->together;
  if (all_or_none && (!place.together || (returns && !one_in(3)))) return;
  const Term x = small(4, all_or_none || one_in(3));
  const Term test = model_.apply(Op::equal, x, 0);
  Threads* destination = nullptr;
  if (returns) {
    return_if(test->traced);
  } else if (one_in(2)) {
    break_if(test->traced);
    destination = &place.loop->broken;
  } else {
    continue_if(test->traced);
    destination = &place.loop->continued;
  }
  model_.add([=](Threads& active) {
    const Threads leaving = take(active, test, true);
    if (destination != nullptr) join(*destination, leaving);
  });
}

void Generator::statement(const Place& place) {
  constexpr int kDeepest = 3;
  const int kind = below(20);
  if (kind < 2 && place.depth < kDeepest) return branch(place);
  if (kind < 4 && place.depth < kDeepest) return loop(place);
  if (kind == 4 || (kind == 5 && place.loop)) return leave(place);
  if (kind == 6) return access_own();
  if (kind == 7) return access_neighbours();
  if (kind == 8) return atomic();
  if (kind == 9 && place.together) return exchange();
  if (kind == 10 && place.together && plan_.uses_subgroups) return subgroup_operation();
  if (kind == 11 || kind == 12) {
    const Variable variable = any_of(variables_);
    visible_.push_back(read(variable));
    const Term next = with_lanes(operation(), variable.traced->lanes());
    return write(variable, convert(next, variable.traced->dtype()));
  }
  for (int count = 1 + below(3); count > 0; --count) visible_.push_back(operation());
}

void Generator::statements(const Place& place, int count) {
  const std::size_t outer = visible_.size();
  for (int i = 0; i < count; ++i) {
    const std::size_t before = visible_.size();
    statement(place);
    // The rest count through what is computed from them.
    for (std::size_t made = before; made < visible_.size(); ++made) {
      if (made + 1 == visible_.size() || one_in(4)) observe(visible_[made]);
    }
  }
  visible_.resize(outer);
}

}  // namespace heddle::test
