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

}  // namespace heddle::libs
