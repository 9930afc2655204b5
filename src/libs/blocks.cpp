#include "libs/blocks.h"

#include "base/math.h"

namespace heddle::libs {

using namespace kernel;

LaunchOptions Cells::bind(Arguments& arguments, std::int64_t rows, std::int64_t columns) {
  const std::int64_t blocks_per_row = ceil_div(columns, kThreads);
  arguments.scalar("blocks_per_row", DType::i32, blocks_per_row).size("cells_per_row", columns);
  return {.blocks = rows * blocks_per_row, .block = kThreads};
}

void Cells::each(const Inputs& inputs,
                 const std::function<void(const Value&, const Value&)>& body) {
  release_next();
  await_previous();
  const Value blocks_per_row = inputs.scalar("blocks_per_row");
  const Value row = block_index() / blocks_per_row;
  const Value column = cast(block_index() % blocks_per_row, DType::i64) * kThreads + thread_index();
  if_(column < inputs.scalar("cells_per_row"), [&] { body(row, column); });
}

Value across_team(int team, const Value& own, Combine how) {
  Variable all = own;
  for (int step = 1; step < team; step *= 2) {
    const Value other = shuffle_xor(all, step);
    all = how == Combine::min   ? min(all, other)
          : how == Combine::max ? max(all, other)
                                : all + other;
  }
  return all;
}

void sum_each(std::vector<Value> own,
              const std::function<void(const Value&, const Value&, const Value&)>& take) {
  const auto count = static_cast<int>(own.size());
  Variable first = 0;
  Variable leads = true;
  int spacing = 1;
  for (int step = 1; step < target().subgroup_size; step *= 2) {
    // Two lanes share out each two neighbouring values.
    const Value upper = (lane_index() & step) != 0;
    std::vector<Value> next;
    if (own.size() == 1) {
      next.push_back(own[0] + shuffle_xor(own[0], step));
      leads &= !upper;
    } else {
      if (own.size() % 2 != 0) own.push_back(constant(own[0].type(), 0));
      for (std::size_t i = 0; i < own.size(); i += 2) {
        const Value sent = shuffle_xor(select(upper, own[i], own[i + 1]), step);
        next.push_back(select(upper, own[i + 1], own[i]) + sent);
      }
      first += lane_index() & step;
      spacing *= 2;
    }
    own.swap(next);
  }
  for (int i = 0; i < std::ssize(own); ++i)
    take(first + i * spacing, own[i], leads & (first + i * spacing < count));
}

}  // namespace heddle::libs
