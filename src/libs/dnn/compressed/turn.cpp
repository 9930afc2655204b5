// RoPE on neighbouring channels at the end of each head, with or without a norm before it.
#include <algorithm>
#include <bit>

#include "base/math.h"
#include "libs/blocks.h"
#include "libs/dnn/compressed/compressed.h"
#include "libs/dnn/rotary.h"
#include "libs/map.h"

namespace heddle::dnn::compressed {

using namespace kernel;

namespace {

struct TurnConfig {
  int size;
  int turned;
  int lanes;
  int team;  // The threads of a head.
  bool backwards;
  friend bool operator==(const TurnConfig&, const TurnConfig&) = default;
};

class TurnedHead {
 public:
  TurnedHead(const TurnConfig& config, const libs::Inputs& inputs) : c_(config), inputs_(inputs) {}

  /// With "source" it is the backward pass of the norm of that, and "x" is the gradient.
  void trace() const {
    const bool is_backward = inputs_.has("source");
    Variable factor = 1.0F;
    Variable along = 0.0F;
    if (inputs_.has("epsilon")) {
      Variable squares = 0.0F;
      each_piece([&](const Value& column) {
        const Value source = load(is_backward ? "source" : "x", column);
        squares += reduce_lanes(source * source);
        if (is_backward) along += reduce_lanes(source * turned(column));
      });
      const float share = 1.0F / static_cast<float>(c_.size);
      factor = rsqrt(libs::across_team(c_.team, squares, Combine::add) * share +
                     inputs_.scalar("epsilon"));
      along = libs::across_team(c_.team, along, Combine::add) * factor * factor * share;
    }
    each_piece([&](const Value& column) {
      const Value own =
          is_backward ? turned(column) - load("source", column) * along : turned(column);
      inputs_.array("out").select(at_).store({column}, own * factor, {.aligned = true});
    });
  }

 private:
  void each_piece(const std::function<void(const Value&)>& body) const {
    for (const Value first : range(0, c_.size, c_.team * c_.lanes)) {
      const Value column = first + member_ * c_.lanes;
      if_((head_ < inputs_.scalar("count")) & (column < c_.size), [&] { body(column); });
    }
  }

  Value load(std::string_view name, const Value& column) const {
    return inputs_.array(name).select(at_).load_f32({column}, c_.lanes, {.aligned = true});
  }

  Value turned(const Value& column) const {
    Variable piece = load("x", column);
    if_(column >= c_.size - c_.turned, [&] {
      const libs::Array angles = inputs_.array("angles");
      const Value first = (column - (c_.size - c_.turned)) >> 1;
      std::vector<Value> lanes;
      for (int i = 0; i < c_.lanes / 2; ++i) {
        const Value cosine = angles.load({at_[0], first + i});
        const Value sine = angles.load({at_[0], first + (c_.turned / 2 + i)});
        for (const Value& part :
             turn(lane(piece, 2 * i), lane(piece, 2 * i + 1), cosine, c_.backwards ? -sine : sine))
          lanes.push_back(part);
      }
      piece = concatenate(lanes);
    });
    return piece;
  }

  const TurnConfig& c_;
  const libs::Inputs& inputs_;
  const bool is_alone_ = c_.team == block_size();
  const Value member_ = is_alone_ ? Value(thread_index()) : thread_index() & (c_.team - 1);
  const Value head_ = is_alone_ ? cast(block_index(), DType::i64) : global_index() / c_.team;
  const libs::Coordinates at_ = libs::unravel(inputs_, "heads", head_);
};

void launch_turn(const Stream& stream, const View& out, const View& x, const View& source,
                 const Turning& turning) {
  static libs::Family<TurnConfig> family("turn_pairs",
                                         [](const TurnConfig& config, const libs::Inputs& inputs) {
                                           release_next();
                                           await_previous();
                                           TurnedHead(config, inputs).trace();
                                         });
  const Target& target = stream.device().target();
  const bool is_serial = target.has(Feature::serial_blocks);
  const auto size = static_cast<int>(x.size(2));
  const auto turned = static_cast<int>(turning.angles.size(1));
  const int lanes = !is_serial && size % 8 == 0 && turned % 8 == 0 ? 8 : 2;
  const auto pieces = static_cast<int>(std::bit_ceil<unsigned>(size / lanes));
  const int team = is_serial ? target.subgroup_size : std::min(pieces, target.subgroup_size);
  const std::int64_t count = x.size(0) * x.size(1);
  if (count == 0) return;
  libs::Arguments arguments;
  arguments.out("out", out).in("x", x).in("source", source).in("angles", turning.angles);
  libs::bind_shape(arguments.size("count", count), "heads", {x.size(0), x.size(1)});
  if (turning.epsilon) arguments.scalar("epsilon", DType::f32, *turning.epsilon);
  family.launch(stream, {size, turned, lanes, team, turning.backwards},
                {.block = is_serial ? team : 256}, {.threads = count * team}, arguments);
}

}  // namespace

void turn_pairs(const Stream& stream, const View& out, const View& x, const Turning& turning) {
  launch_turn(stream, out, x, {}, turning);
}

void turn_pairs_backward(const Stream& stream, const View& gradient, const View& out_gradient,
                         const View& x, Turning turning) {
  turning.backwards = !turning.backwards;
  launch_turn(stream, gradient, out_gradient, turning.epsilon ? x : View(), turning);
}

}  // namespace heddle::dnn::compressed
