// The shared pieces, and the kernel that readies every chunk. A block takes one head of a chunk.
#include "libs/dnn/delta/chunk.h"

#include "base/math.h"
#include "libs/views.h"

namespace heddle::dnn::delta {

using namespace kernel;
using libs::FactorTile;

namespace {

// Its exponential is 0 in any case, and differences of larger sums would lose their small terms.
constexpr float kLeastLogDecay = -100;

/// Column `j` of the inverse of `I + lower`, by substitution, eight rows at a time.
void invert_column(const Shared<float>& lower, const Value& j,
                   const std::function<void(const Value& row, const Value& element)>& give) {
  constexpr int kRows = 8;
  const Shared<float> inverse(std::int64_t{kChunk} * kChunk);
  for (const Value first : range(0, kChunk, kRows).unroll(1)) {
    const Registers sums(DType::f32, kRows);
    for (int i = 0; i < kRows; ++i) sums.set(i, select(j == first + i, 1.0F, 0.0F));
    for (const Value m : range(0, first, 4).unroll(2)) {
      const Value known = inverse.load((m + iota(DType::i32, 4)) * kChunk + j, 4);
      for (int i = 0; i < kRows; ++i) {
        const Value row = lower.load((first + i) * kChunk + m, 4, {.aligned = true});
        sums.set(i, sums.get(i) - reduce_lanes(row * known));
      }
    }
    for (int i = 0; i < kRows; ++i) {
      for (int m = 0; m < i; ++m)
        sums.set(i, sums.get(i) - lower[(first + i) * kChunk + first + m] * sums.get(m));
      inverse.store((first + i) * kChunk + j, sums.get(i));
      give(first + i, sums.get(i));
    }
  }
}

void prepare_chunk(const ChunkConfig& config, const libs::Inputs& inputs, const Value& slot,
                   const Value& head, const Value& first, const Value& end) {
  const DType dtype = inputs.array("keys").dtype();
  const SharedTile queries({dtype, kChunk, config.key_size});
  const SharedTile keys({dtype, kChunk, config.key_size});
  const libs::Corner limit{end, inputs.scalar("key_size")};
  fetch_tokens(queries, inputs.array("queries"), head / inputs.scalar("group"), {first, 0}, limit);
  fetch_tokens(keys, inputs.array("keys"), head / inputs.scalar("group"), {first, 0}, limit);
  copy_commit();

  const Value t = thread_index();
  const Access exists{.when = (t < kChunk) & (first + t < end)};
  const Value log_decay = inputs.array("log_decays").load_f32({first + t, head}, 1, exists);
  const Value rate = inputs.array("rates").load_f32({first + t, head}, 1, exists);
  const Scan<Dynamic> c = block_scan(select(log_decay < kLeastLogDecay, kLeastLogDecay, log_decay));
  const Shared<float> sums(kChunk);
  const Shared<float> rates(kChunk);
  if_(t < kChunk, [&] {
    sums.store(t, c.inclusive);
    rates.store(t, rate);
    const std::array row{c.inclusive, exp(c.inclusive), exp(c.total - c.inclusive), rate};
    for (int i = 0; i < kTableRows; ++i)
      inputs.array("tables").store({slot, head, i * kChunk + t}, row.at(i));
  });
  copy_wait();
  barrier();

  const Value own = subgroup_index() * libs::kWarpRows;
  const Registers qk = products(kChunk, left_operands({queries}, own), {keys});
  const Registers kk = products(kChunk, left_operands({keys}, own), {keys});
  const Shared<float> lower(std::int64_t{kChunk} * kChunk);
  const libs::Array matrices = inputs.array("matrices");
  for (int index = 0; index < qk.size(); index += 2) {
    const Value i = own + libs::fragment_row(index);
    const Value j = Accumulator::column(index);
    const Value both = j + iota(DType::i32, 2);
    const Value decay = exp(sums[i] - sums.load(j, 2, {.aligned = true}));
    const Value p = libs::get_vector(qk, index, 2) * decay * inputs.scalar("scale");
    matrices.store({slot, head, 1, i, j}, select(both <= i, p, 0), {.aligned = true});
    const Value by =
        inputs.has("backwards") ? rates.load(i, 1) : rates.load(j, 2, {.aligned = true});
    lower.store(i * kChunk + j, libs::get_vector(kk, index, 2) * decay * by, {.aligned = true});
  }
  barrier();
  if_(t < kChunk, [&] {
    invert_column(lower, t, [&](const Value& i, const Value& x) {
      matrices.store({slot, head, 0, i, t}, x);
    });
  });
}

void trace_prepare(const ChunkConfig& config, const libs::Inputs& inputs) {
  with_own_chunk(inputs, [&](const Value& slot, const Value& first, const Value& end) {
    prepare_chunk(config, inputs, slot, block_index() % inputs.scalar("heads"), first, end);
  });
}

}  // namespace

ChunkConfig ChunkConfig::of(const Problem& problem) {
  return {static_cast<int>(round_up(problem.key_size(), 64)),
          static_cast<int>(round_up(problem.value_size(), 64))};
}

void bind_chunks(libs::Arguments& arguments, const Problem& problem) {
  const DeltaInputs& inputs = problem.inputs;
  arguments.in("queries", by_head(inputs.queries)).in("keys", by_head(inputs.keys));
  problem.bind(arguments.in("values", by_head(inputs.values)));
  arguments.count("key_size", problem.key_size()).count("value_size", problem.value_size());
}

Prepared prepare_chunks(const Stream& stream, const Problem& problem, bool backwards) {
  static libs::Family<ChunkConfig> family("delta_prepare", trace_prepare);
  const std::int64_t slots = problem.slots();
  Prepared prepared{libs::scratch(stream, problem.inputs.keys.dtype(),
                                  {slots, problem.heads(), 2, kChunk, kChunk}),
                    libs::scratch(stream, DType::f32,
                                  {slots, problem.heads(), std::int64_t{kTableRows} * kChunk})};
  libs::Arguments arguments;
  arguments.out("matrices", prepared.matrices).out("tables", prepared.tables);
  bind_chunks(arguments.flag("backwards", backwards), problem);
  family.launch(stream, ChunkConfig::of(problem), {.block = kChunkThreads, .resident_blocks = 2},
                {.blocks = slots * problem.heads()}, arguments);
  return prepared;
}

void with_own_chunk(const libs::Inputs& inputs, const ChunkBody& body) {
  release_next();
  await_previous();
  const Value slot = block_index() / inputs.scalar("heads");
  const Stretch stretch = Stretch::of_slot(inputs, slot);
  const Value first = stretch.begin + (slot - stretch.slot(0)) * kChunk;
  if_((first >= stretch.begin) & (first < stretch.end), [&] { body(slot, first, stretch.end); });
}

void fetch_tokens(const SharedTile& tile, const libs::Array& array, const Value& head,
                  const libs::Corner& begin, const libs::Corner& end) {
  // Unrolled, its addresses would take registers for the whole of a sweep.
  for (const Value row : range(0, kChunk, 16).unroll(1))
    libs::copy_matrix(tile.rows(row, 16), array.select({&head, 1}), {begin[0] + row, begin[1]},
                      end);
}

void fetch_table(const InOut<Dynamic>& table, const Value& start, const libs::Inputs& inputs,
                 const Value& slot, const Value& head) {
  const libs::Array tables = inputs.array("tables");
  const Value place = thread_index() * 4;
  if_(place < kTableRows * kChunk, [&] {
    copy_async(table, start + place, tables.memory(), tables.index({slot, head, place}), 16);
  });
}

std::vector<Value> left_operands(const FactorTile& factor, const Value& first) {
  const TileLayout& layout = factor.tile.layout();
  std::vector<Value> operands;
  for (int k = 0; k < (factor.transposed ? layout.rows : layout.columns); k += 16)
    operands.push_back(factor.left(first, k));
  return operands;
}

void add_products(const Registers& sums, const std::vector<Value>& left, const FactorTile& right) {
  for (int k = 0; k < std::ssize(left); ++k) {
    for (int column = 0; column < 2 * sums.size(); column += 16) {
      const auto both = right.right(column, 16 * k);
      for (int i = 0; i < 2; ++i) libs::add_product(sums, column + 8 * i, left[k], both.at(i));
    }
  }
}

Registers products(int columns, const std::vector<Value>& left, const FactorTile& right) {
  Registers sums(DType::f32, columns / 2);
  add_products(sums, left, right);
  return sums;
}

}  // namespace heddle::dnn::delta
