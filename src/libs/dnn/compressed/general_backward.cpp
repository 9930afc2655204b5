// The backward passes on tensor cores, of attention and of an indexer's scores.
//
// In each step, subgroups first share out the keys, and leave the weights and the products'
// gradients in shared memory. Then they share out the channels, for the queries' gradient, which
// stays in registers, and for the keys', which is added to memory at once.
#include <algorithm>

#include "base/math.h"
#include "libs/blocks.h"
#include "libs/dnn/compressed/tiles.h"
#include "libs/dnn/softmax.h"

namespace heddle::dnn::compressed {

using namespace kernel;
using libs::FactorTile;
using libs::kWarp;
using libs::kWarpRows;

namespace {

class TileBackward {
 public:
  TileBackward(const Tiling& tiling, const libs::Inputs& inputs) : t_(tiling), inputs_(inputs) {
    if (!inputs.has("out_gradient")) return;
    outs_.emplace(fetch_heads(inputs, "out_gradient", t_.value_size, first_head_, t_.heads));
    weights_.emplace(slopes_.layout());
  }

  void trace() {
    const Registers sums(DType::f32, columns_ / 2);
    tiles_.each_step(0, tiles_.list().steps(), [&](const Value& step, const SharedTile& keys) {
      differentiate(step, keys.rows(own_key_, kWarpRows));
      barrier();
      for (int k = 0; k < t_.keys; k += 16) {
        const Value left = FactorTile{slopes_}.left(own_row_, k);
        for (int column = 0; column < columns_; column += 16)
          add_pair(sums, column, left, FactorTile{keys, true}.right(own_column_ + column, k));
      }
      const int warps = block_size() / kWarp;
      for (const Value channel : range(subgroup_index() * 16, t_.size, warps * 16).unroll(1))
        add_to_keys(step, channel);
    });
    for (int half = 0; half < 2; ++half) store(sums, half);
  }

 private:
  static void add_pair(const Registers& sums, int column, const Value& left,
                       const std::array<Value, 2>& right) {
    libs::add_product(sums, column, left, right[0]);
    libs::add_product(sums, column + 8, left, right[1]);
  }

  Value head_of(int half) const { return first_head_ + own_row_ + libs::fragment_row(2 * half); }

  /// For the subgroup's heads, and its 16 of the step's keys.
  void differentiate(const Value& step, const SharedTile& keys) {
    const Registers products(DType::f32, 8);
    const Registers slopes(DType::f32, 8);
    // An indexer's come from memory, during the product.
    for (int i = 0; i < 8 && !outs_; i += 2) {
      const Value slot = own_key_ + Accumulator::column(i);
      libs::set_vector(slopes, i,
                       inputs_.array("slopes").load({block_index(), step * t_.keys + slot}, 2,
                                                    {tiles_.rows(step, slot, 2) >= 0}));
    }
    multiply_rows({products}, queries_, own_row_, keys);
    if (outs_) multiply_rows({slopes}, *outs_, own_row_, keys);
    for (int i = 0; i < 8; i += 2) {
      const Value slot = own_key_ + Accumulator::column(i);
      const Value present = tiles_.rows(step, slot, 2) >= 0;
      const Value product = libs::get_vector(products, i, 2);
      const Value slope = libs::get_vector(slopes, i, 2);
      const auto put = [&](const SharedTile& tile, const Value& pair) {
        tile.memory().store(tile.index(own_row_ + libs::fragment_row(i), slot),
                            cast(select(present, pair, 0), tile.layout().dtype), {.aligned = true});
      };
      const HeadWeight& weight = heads_.at(row_of(i));
      put(slopes_, weight.gradient(product, slope));
      if (weights_) put(*weights_, weight.of(product));
      if (!outs_) weight_sums_.at(row_of(i)) += reduce_lanes(slope * max(product, 0));
    }
  }

  /// The channels are the rows here, so that a subgroup's atomics fill whole sectors.
  void add_to_keys(const Value& step, const Value& first_channel) const {
    const Registers sums(DType::f32, t_.keys / 2);
    const auto add = [&](const SharedTile& rows, const SharedTile& factors) {
      for (const Value k : range(0, t_.heads, 16).unroll(2)) {
        const Value left = FactorTile{rows, true}.left(first_channel, k);
        for (int key = 0; key < t_.keys; key += 16)
          add_pair(sums, key, left, FactorTile{factors, true}.right(key, k));
      }
    };
    add(queries_, slopes_);
    if (outs_) if_(first_channel < t_.value_size, [&] { add(*outs_, weights_.value()); });
    const libs::Array out = inputs_.array("key_gradient");
    const Value start = tiles_.list().gradient_start(step);
    for (int i = 0; i < sums.size(); i += 4) {
      const Value rows = tiles_.rows(step, Accumulator::column(i), 2);
      for (int key = 0; key < 2; ++key) {
        if_(lane(rows, key) >= 0, [&] {
          const Value place =
              out.index({0, start + lane(rows, key), first_channel + libs::fragment_row(0)});
          out.memory().atomic_add(place, sums.get(i + key));
          if_(t_.size % 16 == 0 ? Value(true) : first_channel + 8 < t_.size,
              [&] { out.memory().atomic_add(place + 8, sums.get(i + key + 2)); });
        });
      }
    }
  }

  void store(const Registers& sums, int half) const {
    const Value head = head_of(half);
    const Value exists = head < inputs_.scalar("heads");
    for (int i = 2 * half; i < sums.size(); i += 4) {
      const Value column = own_column_ + Accumulator::column(i);
      inputs_.array("query_gradient")
          .store({block_index(), head, column}, libs::get_vector(sums, i, 2),
                 {.when = exists & (column < t_.size), .aligned = true});
    }
    if (outs_) return;
    const libs::Array out = inputs_.array("weight_gradient");
    const Value sum = libs::across_team(4, weight_sums_.at(half), Combine::add);
    if_(exists & ((lane_index() & 3) == 0),
        [&] { out.memory().atomic_add(out.index({block_index(), head}), sum); });
  }

  const Tiling& t_;
  const libs::Inputs& inputs_;
  const int columns_ = Tiling::padded(t_.size) / t_.sharers;
  const Value first_head_ = block_index(1) * t_.heads;
  const Value own_row_ = subgroup_index() % t_.strips() * kWarpRows;
  const Value own_key_ = subgroup_index() / t_.strips() * kWarpRows;
  const Value own_column_ = subgroup_index() / t_.strips() * columns_;
  const SharedTile queries_ = fetch_heads(inputs_, "queries", t_.size, first_head_, t_.heads);
  const KeyTiles tiles_{t_, inputs_};
  const SharedTile slopes_{FactorTile::layout(queries_.layout().dtype, t_.heads, t_.keys, false)};
  const std::array<HeadWeight, 2> heads_{HeadWeight(inputs_, block_index(), head_of(0)),
                                         HeadWeight(inputs_, block_index(), head_of(1))};
  std::optional<SharedTile> outs_;
  std::optional<SharedTile> weights_;
  std::array<Variable, 2> weight_sums_{0.0F, 0.0F};
};

/// The more heads a block has, the fewer atomics each key takes. Hopper runs the same.
std::optional<Tiling> tile_backward(const Job& job) {
  constexpr int kMostWarps = 8;
  constexpr int kMostColumns = 288;
  if (job.parts > 1) return std::nullopt;
  const int size = job.pass.size();
  const auto needed = static_cast<int>(ceil_div(job.pass.heads(), kWarpRows));
  for (int strips = std::min(needed, 4); strips > 0; --strips) {
    for (const int sharers : {4, 2}) {
      const Tiling tiling{size, job.value_size, strips * kWarpRows, sharers * kWarpRows,
                          2,    sharers};
      const int further = 2 * tiling.heads * (Tiling::padded(job.value_size) + 2 * tiling.keys);
      if (strips * sharers <= kMostWarps && Tiling::padded(size) / sharers <= kMostColumns &&
          tiling.shared_bytes() + further <= job.target().shared_bytes)
        return tiling;
    }
  }
  return std::nullopt;
}

void launch_general_backward(const Job& job, libs::Arguments& arguments) {
  static libs::Family<Tiling> family("gathered_general_backward",
                                     [](const Tiling& tiling, const libs::Inputs& inputs) {
                                       release_next();
                                       await_previous();
                                       TileBackward(tiling, inputs).trace();
                                     });
  const Tiling tiling = tile_backward(job).value();
  const int threads = tiling.strips() * tiling.sharers * kWarp;
  // With few sums, 128 registers are enough, and one block's barriers fall during another's work.
  const int resident = Tiling::padded(tiling.size) <= 64 * tiling.sharers ? 512 / threads : 1;
  family.launch(job.stream, tiling, {.block = threads, .resident_blocks = resident},
                {.blocks = {job.queries(), ceil_div(job.pass.heads(), tiling.heads)}}, arguments);
}

}  // namespace

const GatheringKernel kGeneralBackward{
    [](const Job& job) { return tile_backward(job).has_value(); }, launch_general_backward};

}  // namespace heddle::dnn::compressed
