// A bitonic network in shared memory. Equal keys are told apart by their indices, so it is stable.
// A block has slots for one line or several, each filled up to a power of two.
#include <bit>
#include <limits>

#include "base/math.h"
#include "libs/prim/keys.h"
#include "libs/views.h"

namespace heddle::prim {

using namespace kernel;

namespace {

constexpr int kFewestSlots = 256;

class Network {
 public:
  Network(int slots, const libs::Inputs& inputs) : slots_(slots), inputs_(inputs) {}

  void trace() const {
    each_slot([&](const Value& slot, const Value& place, const libs::Coordinates& line,
                  const Value& exists) { fill(slot, place, line, exists); });
    barrier();
    for (const Value merged : range(1, line_bits_ + 1).unroll(1)) {
      for (const Value step : range(merged).unroll(1)) {
        const Value distance = 1 << (merged - 1 - step);
        // A merge begins with the two runs facing one another, so every comparison is one way up.
        const Value mask = select(step == 0, 2 * distance - 1, distance);
        for (const Value first : range(0, slots_ / 2, block_size())) {
          const Value pair = first + thread_index();
          const Value low = pair + (pair & -distance);
          put_in_order(low, low ^ mask);
        }
        barrier();
      }
    }
    each_slot([&](const Value& slot, const Value& place, const libs::Coordinates& line,
                  const Value& exists) {
      if_(exists & (place < inputs_.scalar("kept")), [&] {
        const Value index = indices_[slot];
        if (inputs_.has("indices")) inputs_.array("indices").select(line).store({place}, index);
        if (inputs_.has("values"))
          inputs_.array("values").select(line).store({place}, keys_.select(line).load({index}));
      });
    });
  }

 private:
  template <class Visit>
  void each_slot(const Visit& visit) const {
    for (const Value first : range(0, slots_, block_size())) {
      const Value slot = first + thread_index();
      const Value line =
          cast(block_index(), DType::i64) * (slots_ >> line_bits_) + (slot >> line_bits_);
      visit(slot, slot & ((1 << line_bits_) - 1), libs::unravel(inputs_, "lines", line),
            line < inputs_.scalar("line_count"));
    }
  }

  void fill(const Value& slot, const Value& place, const libs::Coordinates& line,
            const Value& exists) const {
    const Value present = exists & (place < inputs_.scalar("length"));
    const Value rank = order_.rank(keys_.select(line).load({place}, 1, {.when = present}));
    ranks_[slot] = select(present, rank, ~constant(rank.dtype(), 0));
    indices_[slot] = select(present, place, std::numeric_limits<std::int32_t>::max());
  }

  void put_in_order(const Value& low, const Value& high) const {
    const std::array<Value, 2> rank{ranks_[low], ranks_[high]};
    const std::array<Value, 2> index{indices_[low], indices_[high]};
    if_((rank[1] < rank[0]) | ((rank[1] == rank[0]) & (index[1] < index[0])), [&] {
      ranks_[low] = rank[1];
      ranks_[high] = rank[0];
      indices_[low] = index[1];
      indices_[high] = index[0];
    });
  }

  int slots_;
  const libs::Inputs& inputs_;
  const KeyOrder order_ = KeyOrder::of(inputs_);
  const libs::Array keys_ = inputs_.array("keys");
  const Value line_bits_ = inputs_.scalar("line_bits");
  const Shared<Dynamic> ranks_{order_.rank_dtype(), slots_};
  const Shared<Dynamic> indices_{DType::i32, slots_};
};

}  // namespace

void sort_short(const Stream& stream, const Sorting& sorting) {
  static libs::Family<int> family("sort_short", [](const int& slots, const libs::Inputs& inputs) {
    release_next();
    await_previous();
    Network(slots, inputs).trace();
  });
  const auto& [values, indices, keys, order] = sorting;
  const std::int64_t length = keys.size(-1);
  const auto line_bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(length - 1)));
  const int slots = std::max(kFewestSlots, 1 << line_bits);
  const std::int64_t lines = element_count(libs::lines_shape(keys));
  libs::Arguments arguments;
  arguments.out("values", values).out("indices", indices).in("keys", keys);
  arguments.count("length", length).count("line_bits", line_bits);
  arguments.count("kept", (values.defined() ? values : indices).size(-1));
  arguments.size("line_count", lines);
  libs::bind_shape(arguments, "lines", libs::lines_shape(keys));
  order.bind(arguments);
  const Target& target = stream.device().target();
  const int threads =
      target.has(Feature::serial_blocks) ? 1 : std::min(slots / 2, target.max_block_threads);
  family.launch(stream, slots, {.block = threads}, {.blocks = ceil_div(lines, slots >> line_bits)},
                arguments);
}

}  // namespace heddle::prim
