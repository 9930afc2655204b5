// The passes over the streams. A block takes a token, and each thread the same few channels of
// every stream.
#include <algorithm>
#include <bit>

#include "base/math.h"
#include "libs/blocks.h"
#include "libs/dnn/hyper/logits.h"

namespace heddle::dnn::hyper {

using namespace kernel;

namespace {

struct StreamConfig {
  int streams;
  int channels;
  int lanes;
  friend bool operator==(const StreamConfig&, const StreamConfig&) = default;
};

class TokenStreams {
 public:
  /// It opens the kernel.
  TokenStreams(const StreamConfig& config, const libs::Inputs& inputs)
      : c_(config), inputs_(inputs) {
    release_next();
    await_previous();
  }

  void read() const {
    Variable squares = 0.0F;
    each_piece([&](const Value& column) {
      for (const Value& piece : load_all("x", column)) squares += dot(piece, piece);
    });
    const float share = 1 / (static_cast<float>(c_.streams) * static_cast<float>(c_.channels));
    const Value factor = rsqrt(block_reduce(squares) * share + inputs_.scalar("norm_epsilon"));
    inputs_.array("factors").store({token_}, factor, {.when = thread_index() == 0});
    const TokenLogits logits(inputs_, token_, factor);
    std::vector<Value> gates;
    gates.reserve(c_.streams);
    for (int i = 0; i < c_.streams; ++i) gates.push_back(logits.reading_gate(i));
    each_piece([&](const Value& column) {
      inputs_.array("out").store({token_, column}, weigh(load_all("x", column), gates),
                                 {.aligned = true});
    });
  }

  void mix() const {
    const std::vector<Value> gates = gates_of(of_token("vector_gates"));
    std::vector<std::vector<Value>> matrix;
    for (int i = 0; i < c_.streams && inputs_.has("mixed"); ++i)
      matrix.push_back(gates_of(of_token("matrix").select(std::array{Value(i)})));
    each_piece([&](const Value& column) {
      // Every load comes before the first store, so that they are all in flight together.
      const Value vector = load(of_token("vector"), column);
      const std::vector<Value> mixed = load_all("mixed", column);
      const std::vector<Value> own = load_all("own", column);
      const std::vector<Value> added = load_all("added", column);
      const Value along = own.empty() ? Value(0.0F) : of_token("along").load({});
      for (int i = 0; i < c_.streams; ++i) {
        Variable sum = vector * gates[i];
        if (!mixed.empty()) sum += weigh(mixed, matrix[i]);
        if (!own.empty()) sum += own[i] * along;
        if (!added.empty()) sum += added[i];
        inputs_.array("out").store({token_, i, column}, sum, {.aligned = true});
      }
    });
  }

  void dots() const {
    const int each = inputs_.has("others") ? c_.streams + 1 : 1;
    std::vector<Variable> sums(static_cast<std::size_t>(c_.streams) * each, Variable(0.0F));
    each_piece([&](const Value& column) {
      const std::vector<Value> streams = load_all("x", column);
      std::vector<Value> others = load_all("others", column);
      others.push_back(load(of_token("vector"), column));
      for (int i = 0; i < std::ssize(sums); ++i)
        sums[i] += dot(streams[i / each], others[i % each]);
      if (inputs_.has("gated_sum")) {
        inputs_.array("gated_sum")
            .store({token_, column}, weigh(streams, gates_of(of_token("gates"))),
                   {.aligned = true});
      }
    });
    const int count = c_.streams * each;
    const int subgroups = block_size() / target().subgroup_size;
    const Shared<float> partial(std::int64_t{subgroups} * count);
    libs::sum_each({sums.begin(), sums.end()},
                   [&](const Value& place, const Value& sum, const Value& counts) {
                     partial.store(subgroup_index() * count + place, sum, {.when = counts});
                   });
    barrier();
    for (const Value place : range(thread_index(), count, block_size())) {
      Variable total = 0.0F;
      for (const Value i : range(subgroups)) total += partial[i * count + place];
      const Value is_vectors = place % each == each - 1;
      of_token("with_vector").store({place / each}, total, {.when = is_vectors});
      if (each > 1)
        of_token("with_others").store({place / each, place % each}, total, {!is_vectors});
    }
  }

 private:
  libs::Array of_token(std::string_view name) const {
    return inputs_.array(name).select(std::array{token_});
  }

  void each_piece(const std::function<void(const Value&)>& body) const {
    const int step = block_size() * c_.lanes;
    for (const Value first : range(0, c_.channels, step).unroll(1)) {
      const Value column = first + thread_index() * c_.lanes;
      if_(c_.channels % step == 0 ? Value(true) : column < c_.channels, [&] { body(column); });
    }
  }

  Value load(const libs::Array& row, const Value& column) const {
    return row.load_f32({column}, c_.lanes, {.aligned = true});
  }

  /// None for an array that is not there.
  std::vector<Value> load_all(std::string_view name, const Value& column) const {
    std::vector<Value> pieces;
    for (int i = 0; i < c_.streams && inputs_.has(name); ++i)
      pieces.push_back(load(of_token(name).select(std::array{Value(i)}), column));
    return pieces;
  }

  std::vector<Value> gates_of(const libs::Array& array) const {
    std::vector<Value> gates;
    gates.reserve(c_.streams);
    for (int i = 0; i < c_.streams; ++i) gates.push_back(array.load({i}));
    return gates;
  }

  static Value dot(const Value& a, const Value& b) {
    if (a.lanes() == 1) return a * b;
    Variable sum = lane(a, 0) * lane(b, 0);
    for (int i = 1; i < a.lanes(); ++i) sum = fma(lane(a, i), lane(b, i), sum);
    return sum;
  }

  static Value weigh(const std::vector<Value>& pieces, const std::vector<Value>& gates) {
    Variable sum = pieces[0] * gates[0];
    for (std::size_t i = 1; i < pieces.size(); ++i) sum += pieces[i] * gates[i];
    return sum;
  }

  const StreamConfig& c_;
  const libs::Inputs& inputs_;
  const Value token_ = block_index();
};

template <void (TokenStreams::*body)() const>
void trace_streams(const StreamConfig& config, const libs::Inputs& inputs) {
  (TokenStreams(config, inputs).*body)();
}

void launch_tokens(libs::Family<StreamConfig>& family, const Stream& stream, const View& streams,
                   const libs::Arguments& arguments) {
  const Target& target = stream.device().target();
  const bool is_serial = target.has(Feature::serial_blocks);
  const auto count = static_cast<int>(streams.size(1));
  const auto channels = static_cast<int>(streams.size(2));
  // More streams leave registers for fewer channels.
  const int widest = count > 4 ? 4 : 16 / size_of(streams.dtype());
  const int lanes = !is_serial && channels % widest == 0 ? widest : 1;
  const auto pieces = static_cast<int>(std::bit_ceil<unsigned>(channels / lanes));
  const int threads = is_serial ? target.subgroup_size : std::clamp(pieces, 64, 256);
  family.launch(stream, {count, channels, lanes}, {.block = threads, .resident_blocks = 1},
                {.blocks = streams.size(0)}, arguments);
}

}  // namespace

void read(const Stream& stream, const View& out, const View& streams, const Logits& logits,
          float norm_epsilon) {
  static libs::Family<StreamConfig> family("hyper_read", trace_streams<&TokenStreams::read>);
  libs::Arguments arguments;
  TokenLogits::bind(arguments, logits);
  arguments.out("out", out).out("factors", logits.factors).in("x", streams);
  launch_tokens(family, stream, streams,
                arguments.scalar("norm_epsilon", DType::f32, norm_epsilon));
}

void mix(const Stream& stream, const View& out, const Mixture& mixture) {
  static libs::Family<StreamConfig> family("hyper_mix", trace_streams<&TokenStreams::mix>);
  libs::Arguments arguments;
  arguments.out("out", out).in("vector", mixture.vector).in("vector_gates", mixture.vector_gates);
  arguments.in("mixed", mixture.mixed).in("matrix", mixture.matrix).in("added", mixture.added);
  launch_tokens(family, stream, out, arguments.in("own", mixture.own).in("along", mixture.along));
}

void find_dots(const Stream& stream, const Dots& dots, const View& streams) {
  static libs::Family<StreamConfig> family("hyper_dots", trace_streams<&TokenStreams::dots>);
  libs::Arguments arguments;
  arguments.in("x", streams).out("with_vector", dots.with_vector).in("vector", dots.vector);
  arguments.out("with_others", dots.with_others).in("others", dots.others);
  launch_tokens(family, stream, streams,
                arguments.out("gated_sum", dots.gated_sum).in("gates", dots.gates));
}

}  // namespace heddle::dnn::hyper
