// The innermost loop gives the columns, and the others the rows. Positions can name one element
// only where they differ along a loop that the table does not follow. A CPU runs such loops in
// order within one task. A GPU adds by atomics, and elects one position to write.
#include "libs/prim/indexed.h"

#include <algorithm>

#include "base/math.h"
#include "libs/prim/places.h"

namespace heddle::prim {

using namespace kernel;

namespace {

constexpr int kThreads = 256;
// Enough elements to pay for handing a task to another core.
constexpr std::int64_t kTaskElements = 16384;
constexpr std::int64_t kFewestTaskColumns = 256;

enum class Action : std::uint8_t { read, write, add, atomic_add, logical_or };

/// A strand's stride along the columns.
enum class Pace : std::uint8_t { still, unit, other };

struct Config {
  Action action;
  std::string_view operation;
  std::vector<Pace> paces = {};
  DType counter = DType::i64;
  int lanes = 1;  // The columns that a GPU thread takes.
  friend bool operator==(const Config&, const Config&) = default;
};

void move_column(const Config& config, const libs::Inputs& inputs, std::span<const Value> starts,
                 const Value& column) {
  const std::vector<Value> strides = inputs.scalars("column_stride");
  std::vector<Value> offsets;
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const Pace pace = config.paces[i];
    offsets.push_back(pace == Pace::still  ? starts[i]
                      : pace == Pace::unit ? starts[i] + column
                                           : starts[i] + column * strides[i]);
  }
  const Places::Place place = Places(inputs).find(offsets, config.operation);
  const Value at = inputs.scalar("start") + place.offset;
  const auto table = inputs.array("table").memory();
  const auto values = inputs.array("values").memory();
  const Access whole{.aligned = true};
  if (config.action == Action::read) {
    const Value element = table.load(at, config.lanes, {.when = place.exists, .aligned = true});
    return values.store(offsets[kValues], element, whole);
  }
  const Value writes = inputs.has("losers")
                           ? place.exists & (inputs.array("losers").load({offsets[kLosers]}) == 0)
                           : place.exists;
  if_(writes, [&] {
    const Value value = values.load(offsets[kValues], config.lanes, whole);
    if (config.action == Action::write) table.store(at, value, whole);
    if (config.action == Action::add) table[at] += value;
    if (config.action == Action::atomic_add) table.atomic_add(at, value);
    if (config.action == Action::logical_or) table[at] |= value;
  });
}

void trace_for_gpu(const Config& config, const libs::Inputs& inputs) {
  return_if(global_index() >= inputs.scalar("pieces"));
  const Value piece = cast(global_index(), config.counter);
  const Value pieces_a_row = cast(inputs.scalar("pieces_a_row"), config.counter);
  const Value row = inputs.has("rows") ? piece / pieces_a_row : constant(config.counter, 0);
  move_column(config, inputs, libs::offsets_at(inputs, "rows", config.paces.size(), row),
              cast(piece - row * pieces_a_row, DType::i64) * config.lanes);
}

/// A block is a vector of threads. It takes some columns of some rows, through every step.
void trace_for_cpu(const Config& config, const libs::Inputs& inputs) {
  const std::size_t strands = config.paces.size();
  const Value task_rows = inputs.scalar("task_rows");
  const Value task_columns = inputs.scalar("task_columns");
  const Value top = block_index() / inputs.scalar("tasks_a_row") * task_rows;
  const Value left = block_index() % inputs.scalar("tasks_a_row") * task_columns;
  const Value right = min(left + task_columns, inputs.scalar("columns"));
  for (const Value row : range(top, min(top + task_rows, inputs.scalar("row_count")))) {
    const std::vector<Value> of_row = libs::offsets_at(inputs, "rows", strands, row);
    for (const Value step : range(inputs.scalar("step_count"))) {
      const std::vector<Value> of_step = libs::offsets_at(inputs, "steps", strands, step);
      std::vector<Value> starts;
      starts.reserve(strands);
      for (std::size_t i = 0; i < strands; ++i) starts.push_back(of_row[i] + of_step[i]);
      for (const Value first : range(left, right, block_size())) {
        const Value column = first + thread_index();
        if_(column < right, [&] { move_column(config, inputs, starts, column); });
      }
    }
  }
}

/// One call, from its views to its launch.
class Move {
 public:
  Move(const Stream& stream, const View& table, const View& values, const Lookup& lookup,
       Action action)
      : stream_(stream),
        table_(table),
        values_(values),
        lookup_(lookup),
        config_{action, lookup.operation} {}

  void run() {
    if (values_.buffer().size() == 0) return;
    const bool reads = config_.action == Action::read;
    const bool adds = config_.action == Action::add || config_.action == Action::atomic_add;
    const DType dtype = adds ? table_.dtype() : libs::bits_dtype(table_.dtype());
    arguments_.out(reads ? "values" : "table", libs::memory_as(reads ? values_ : table_, dtype))
        .in(reads ? "table" : "values", libs::memory_as(reads ? table_ : values_, dtype));
    Places::bind(arguments_, table_, lookup_);
    make_nest();
    if (stream_.device().target().has(Feature::serial_blocks)) return run_on_cpu();
    if (config_.action == Action::write && !lookup_.distinct) elect();
    run_on_gpu();
  }

 private:
  void make_nest() {
    std::vector<Strides> strands{{table_.strides().end() - values_.rank(), table_.strides().end()},
                                 values_.strides(),
                                 Strides(values_.rank(), 0)};
    for (const View& index : lookup_.indices) strands.push_back(index.strides());
    std::int64_t start = 0;
    for (const int axis : lookup_.reversed) {
      start += (values_.size(axis) - 1) * strands[kTable][axis];
      strands[kTable][axis] *= -1;
    }
    arguments_.size("start", start);
    nest_ = libs::Nest::over(values_.shape(), strands);
  }

  bool may_collide(const libs::Loop& loop) const {
    return config_.action != Action::read && !lookup_.distinct && loop.strides[kTable] == 0;
  }

  /// Takes the innermost loop out of the nest, or else gives one of a single column.
  libs::Loop take_columns(bool wanted) {
    libs::Loop columns{1, Strides(kFirstIndex + lookup_.indices.size(), 0)};
    if (wanted && !nest_.loops.empty()) {
      columns = nest_.loops.back();
      nest_.loops.pop_back();
    }
    for (const std::int64_t stride : columns.strides) {
      config_.paces.push_back(stride == 0 ? Pace::still : stride == 1 ? Pace::unit : Pace::other);
      arguments_.size("column_stride", stride);
    }
    return columns;
  }

  void run_on_cpu() {
    const bool has_columns = nest_.loops.empty() || !may_collide(nest_.loops.back());
    const std::int64_t columns = take_columns(has_columns).size;
    libs::Nest rows;
    libs::Nest steps;
    for (const libs::Loop& loop : nest_.loops)
      (may_collide(loop) ? steps : rows).loops.push_back(loop);
    const std::int64_t task_columns =
        round_up(ceil_div(kTaskElements, steps.count()), kFewestTaskColumns);
    const std::int64_t task_rows = ceil_div(kTaskElements, steps.count() * columns);
    const std::int64_t tasks_a_row = ceil_div(columns, task_columns);
    rows.bind(arguments_, "rows");
    steps.bind(arguments_, "steps");
    arguments_.size("row_count", rows.count())
        .size("step_count", steps.count())
        .size("columns", columns)
        .size("task_rows", task_rows)
        .size("task_columns", task_columns)
        .size("tasks_a_row", tasks_a_row);
    static libs::Family<Config> family("indexed_cpu", trace_for_cpu);
    family.launch(stream_, config_,
                  {.block = columns > 1 ? stream_.device().target().subgroup_size : 1},
                  {.blocks = ceil_div(rows.count(), task_rows) * tasks_a_row}, arguments_);
  }

  /// A loop along which only the table and the values move shares one election, so a whole row
  /// has one writer, as do both parts of a complex number.
  void elect() {
    if (std::ranges::none_of(nest_.loops, [&](const auto& loop) { return may_collide(loop); }))
      return;
    libs::Nest candidates;
    for (auto loop = nest_.loops.rbegin(); loop != nest_.loops.rend(); ++loop) {
      const bool indices_move =
          std::any_of(loop->strides.begin() + kFirstIndex, loop->strides.end(),
                      [](std::int64_t stride) { return stride != 0; });
      if (!indices_move && !may_collide(*loop)) continue;
      loop->strides[kLosers] = candidates.count();
      candidates.loops.insert(candidates.loops.begin(), *loop);
    }
    arguments_.in("losers", find_losers(stream_, candidates, table_, lookup_));
  }

  void run_on_gpu() {
    const std::int64_t columns = take_columns(true).size;
    const bool moves_rows = std::all_of(config_.paces.begin() + kLosers, config_.paces.end(),
                                        [](Pace pace) { return pace == Pace::still; });
    if (config_.action != Action::atomic_add && moves_rows && config_.paces[kTable] == Pace::unit &&
        libs::has_whole_vectors(table_) && libs::has_whole_vectors(values_)) {
      config_.lanes = 16 / size_of(table_.dtype());
    }
    const std::int64_t pieces = nest_.count() * columns / config_.lanes;
    config_.counter = libs::counter_for(pieces);
    nest_.bind(arguments_, "rows");
    arguments_.size("pieces", pieces).size("pieces_a_row", columns / config_.lanes);
    static libs::Family<Config> family("indexed", trace_for_gpu);
    family.launch(stream_, config_, {.block = kThreads}, {.threads = pieces}, arguments_);
  }

  const Stream& stream_;
  const View& table_;
  const View& values_;
  const Lookup& lookup_;
  Config config_;
  libs::Arguments arguments_;
  libs::Nest nest_;
};

}  // namespace

void gather(const Stream& stream, const View& out, const View& table, const Lookup& lookup) {
  Move(stream, table, out, lookup, Action::read).run();
}

void scatter(const Stream& stream, const View& table, const View& values, const Lookup& lookup) {
  Move(stream, table, values, lookup, Action::write).run();
}

void scatter_add(const Stream& stream, const View& table, const View& values,
                 const Lookup& lookup) {
  Action action = table.dtype() == DType::boolean ? Action::logical_or : Action::add;
  if (!stream.device().target().has(Feature::serial_blocks)) action = Action::atomic_add;
  Move(stream, table, values, lookup, action).run();
}

bool can_scatter_add(const Target& target, DType dtype) {
  return target.has(Feature::serial_blocks) || size_of(dtype) >= (is_floating(dtype) ? 2 : 4);
}

}  // namespace heddle::prim
