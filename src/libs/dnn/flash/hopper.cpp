#include "libs/dnn/flash/hopper.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/math.h"
#include "libs/pack.h"

namespace heddle::dnn::flash {

using namespace kernel;
using libs::Staging;

namespace {

int tile_bytes(const View& matrix, int rows) {
  return matrix.defined() ? 2 * rows * padded_size(matrix.size(3)) : 0;
}

/// With the producer's, these are the registers that a block starts with.
int consumer_registers(const HopperTiling& tiling) { return tiling.warpgroups == 3 ? 160 : 232; }
int producer_registers(const HopperTiling& tiling) { return tiling.warpgroups == 3 ? 32 : 40; }

}  // namespace

std::string HopperTiling::name() const { return fmt::format("{}x{}", rows(), columns); }

int padded_size(std::int64_t size) { return static_cast<int>(round_up(size, 64)); }

std::optional<HopperConfig> fit_stages(const Target& target, const Pass& pass,
                                       const HopperTiling& tiling, int registers) {
  constexpr int kOtherRegisters = 24;
  if (registers + kOtherRegisters > consumer_registers(tiling)) return std::nullopt;
  // The small arrays, each padded to the alignment of the tiles after it.
  constexpr int kBarrierBytes = 3072;
  const int rows = tile_bytes(pass.x, tiling.rows()) + tile_bytes(pass.x2, tiling.rows());
  const int columns = tile_bytes(pass.y, tiling.columns) + tile_bytes(pass.y2, tiling.columns) +
                      (pass.role == Role::keys ? 8 * tiling.columns : 0);
  const int buffer = Staging::bytes(tiling.consumers(), 1);
  HopperConfig config{tiling, 1, 2, 1};
  int room = target.shared_bytes - kBarrierBytes - rows - 2 * columns - buffer;
  if (room < 0) return std::nullopt;
  const auto grow = [&](int& count, int bytes) {
    if (room < bytes) return;
    room -= bytes;
    ++count;
  };
  grow(config.row_stages, rows);
  grow(config.output_buffers, buffer);
  grow(config.column_stages, columns);
  return config;
}

void launch_hopper(libs::Family<HopperConfig>& family, const Stream& stream, const Pass& pass,
                   const HopperConfig& config, libs::Arguments& arguments) {
  const Target& target = stream.device().target();
  const HopperTiling& tiling = config.tiling;
  const auto bind = [&](std::string_view name, const View& matrix, int rows) {
    if (matrix.defined())
      arguments.batch_map(name, {matrix, {matrix.dtype(), rows, padded_size(matrix.size(3))}});
  };
  bind("x", pass.x, tiling.rows());
  bind("x2", pass.x2, tiling.rows());
  bind("y", pass.y, tiling.columns);
  bind("y2", pass.y2, tiling.columns);
  for (const auto& [name, out] : {std::pair{"out_tiles", pass.out}, {"out2_tiles", pass.out2}}) {
    if (out.defined() && libs::has_whole_vectors(out) && TiledView::accepts(out))
      arguments.tensor_map(name, {out, Staging::layout(out.dtype())}, true);
  }
  const std::int64_t tasks = Scores::bind(arguments, target, pass, tiling.rows());
  const View counter = libs::scratch(stream, DType::i32, {1});
  if (pass.band.table.defined()) {
    arguments.in("order", order_tiles(stream, pass, tiling.rows(), counter));
  } else {
    stream.zero(counter.buffer());
  }
  family.launch(stream, config,
                {.block = (tiling.warpgroups + 1) * libs::kWarpgroupThreads, .resident_blocks = 1},
                {.blocks = std::min<std::int64_t>(tasks, target.processors)},
                arguments.out("counter", counter));
}

HopperBlock::HopperBlock(const HopperConfig& config, const libs::Inputs& inputs)
    : config_(config),
      inputs_(inputs),
      tiling_(config.tiling),
      scores_(inputs, tiling_.rows()),
      x_(make_stages("x", config.row_stages)),
      x2_(inputs.has("x2") ? std::optional(make_stages("x2", config.row_stages)) : std::nullopt),
      staging_(x_.layout().dtype, tiling_.consumers(), config.output_buffers),
      next_task_(1),
      tasks_(1, tiling_.consumers(), 1),
      rows_(config.row_stages, tiling_.consumers(), 1) {}

SharedTile HopperBlock::make_stages(std::string_view name, int stages) const {
  return SharedTile(inputs_.tensor_map(name).layout(), stages);
}

void HopperBlock::fetch(std::string_view name, const SharedTile& tile, const Value& batch,
                        const Value& head, const Value& row, const MBarrier& full) const {
  inputs_.tensor_map(name).load(tile, inputs_.corner(name, std::vector{batch, head}, {row, 0}),
                                full);
}

HopperBlock::Steps HopperBlock::steps_of(const Task& task) const {
  const Span seen = scores_.seen_by(task, tiling_.columns);
  return {seen.begin, max((seen.end - seen.begin + (tiling_.columns - 1)) / tiling_.columns, 1)};
}

/// The whole subgroup finds each task, which keeps that arithmetic out of the threads' few
/// registers. It claims one only when it has fetched the last, or a block with a long task would
/// be as likely as any to get another.
void HopperBlock::run_producer(const Produce& produce) {
  Variable index = block_index();
  const auto fetch_task = [&] {
    const Task task = scores_.task(index);
    const Steps steps = steps_of(task);
    Variable next = 0;
    if_(lane_index() == 0, [&] {
      produce(task, steps, [&] {
        const MBarrier full =
            rows_.acquire(x_.layout().bytes() + (x2_ ? x2_->layout().bytes() : 0));
        fetch("x", x_.stage(rows_.stage()), task.batch, task.head, task.first_row, full);
        if (x2_)
          fetch("x2", x2_->stage(rows_.stage()), task.batch, task.head, task.first_row, full);
        rows_.advance();
      });
      next = block_count() + inputs_.array("counter").memory().atomic_add(0, 1);
      tasks_.acquire(0, [&] { next_task_[0] = next; });
      tasks_.advance();
    });
    index = shuffle(next, 0);
  };
  while_([&] { return index < scores_.count(); }, fetch_task);
}

void HopperBlock::run_consumer(const Consume& consume) {
  Variable index = block_index();
  while_([&] { return index < scores_.count(); },
         [&] {
           const Task task = scores_.task(index);
           const Steps steps = steps_of(task);
           rows_.wait_until_full();
           consume(task, steps);
           tasks_.wait_until_full();
           // The shuffle tells the compiler that the subgroup agrees.
           index = shuffle(next_task_[0], 0);
           subgroup_barrier();
           tasks_.release();
           tasks_.advance();
         });
  Staging::finish();
}

void HopperBlock::trace(const Produce& produce, const Consume& consume) {
  release_next();
  await_previous();
  if_(
      subgroup_index() >= tiling_.consumers(),
      [&] {
        shrink_registers(producer_registers(tiling_));
        if_(subgroup_index() == tiling_.consumers(), [&] { run_producer(produce); });
      },
      [&] {
        grow_registers(consumer_registers(tiling_));
        run_consumer(consume);
      });
}

void HopperBlock::start_scores(const Accumulator& scores, std::string_view rows,
                               const SharedTile& columns) const {
  const SharedTile all = (rows == "x" ? x_ : x2_.value()).stage(rows_.stage());
  scores.fence();
  scores.wgmma(all.rows((subgroup_index() >> 2) * 64, 64), columns, false);
  Accumulator::commit();
}

void HopperBlock::release_rows() {
  rows_.release();
  rows_.advance();
}

Value HopperBlock::first_row_of_subgroup(const Task& task) const {
  return task.first_row + subgroup_index() * libs::kWarpRows;
}

void HopperBlock::store(std::string_view name, const Task& task, int registers,
                        const Staging::Pair& pair) const {
  const std::string_view tiles = name == "out" ? "out_tiles" : "out2_tiles";
  const Value row = first_row_of_subgroup(task);
  if (!inputs_.has(tiles)) return scores_.store_fragments(name, task, row, registers, pair);
  // Two results of different widths do not take the buffers in one rotation.
  if (inputs_.has("out") && inputs_.has("out2") && x_.layout() != x2_.value().layout())
    Staging::finish();
  const auto send = [&](const SharedTile& piece, int column) {
    Staging::copy(
        [&] { inputs_.tensor_map(tiles).store(piece, {task.batch, task.head, row, column}); });
  };
  // There are no registers in which to keep these addresses between tasks, as ptxas would. It
  // cannot move a shuffle out of the loop.
  const Value lane = lane_index();
  staging_.write(2 * registers, pair, send, shuffle(lane, lane));
}

}  // namespace heddle::dnn::flash
