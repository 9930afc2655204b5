// The generator and its state.
#include "base/fail.h"
#include "libs/map.h"
#include "libs/rng/variates.h"

namespace heddle::rng {

using namespace kernel;

namespace {

// The generator's constants, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
constexpr std::array<std::uint32_t, 2> kMultipliers{0xD2511F53, 0xCD9E8D57};
constexpr std::array<std::uint32_t, 2> kKeySteps{0x9E3779B9, 0xBB67AE85};
constexpr int kRounds = 10;

Value low_word(const Value& x) { return cast(x, DType::u32); }
Value high_word(const Value& x) { return low_word(cast(x, DType::u64) >> 32); }

void trace_philox(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const Philox philox(inputs.scalar("seed"), inputs.scalar("subsequence"));
  const Words words = philox.words(inputs.scalar("first") + cast(at[0], DType::u64));
  inputs.array("out").store({at[0], 0}, concatenate({words.begin(), words.end()}),
                            {.aligned = true});
}

void trace_next(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const libs::Array state = inputs.array("state");
  const Value draws = state.load({1});
  inputs.array("draw").store({0}, state.load({0}));
  inputs.array("draw").store({1}, draws);
  state.store({1}, draws + 1);
}

View checked_state(const libs::Checks& check, std::string_view name, const Draw& draw) {
  View view = draw.defined() ? View(draw, {draw.size()}) : View();
  check.array(name, view, {2}, {DType::i64});
  return view;
}

}  // namespace

Philox::Philox(const In<std::int64_t>& draw) : Philox(draw[0], draw[1]) {}

Words Philox::words(const Value& index) const {
  std::array<Variable, 4> words{low_word(index), high_word(index), low_word(draws_),
                                high_word(draws_)};
  std::array<Variable, 2> keys{low_word(seed_), high_word(seed_)};
  for (int round = 0; round < kRounds; ++round) {
    const Value first = words[0];
    const Value second = words[2];
    words[0] = multiply_high(second, kMultipliers[1]) ^ words[1] ^ keys[0];
    words[1] = second * kMultipliers[1];
    words[2] = multiply_high(first, kMultipliers[0]) ^ words[3] ^ keys[1];
    words[3] = first * kMultipliers[0];
    keys[0] += kKeySteps[0];
    keys[1] += kKeySteps[1];
  }
  using Word = Val<std::uint32_t>;
  return {Word(words[0]), Word(words[1]), Word(words[2]), Word(words[3])};
}

libs::Arguments drawing(const libs::Checks& check, const Draw& draw, const View& out) {
  const View state = checked_state(check, "the draw", draw);
  check.reals("the output", out);
  check.writable("the output", out, {&state});
  return libs::Arguments().in("draw", state);
}

Philox philox_of(const libs::Inputs& inputs) {
  return {inputs.array("draw").load({0}), inputs.array("draw").load({1})};
}

Generator::Generator(const Device& device, std::uint64_t seed) {
  // The device's own stream may be in a capture, whose replays would all restart the count.
  const Stream side(device);
  state_ = Draw(side.allocate(DType::i64, 2));
  set_state(side, {seed});
  side.synchronize();
}

Generator::Generator(Draw state) : state_(std::move(state)) {
  HEDDLE_REQUIRE(state_.size() == 2, "generator: a state is 2 numbers, not {}", state_.size());
}

Draw Generator::next(const Stream& stream) const {
  Draw draw(stream.allocate(DType::i64, 2));
  next(stream, draw);
  return draw;
}

void Generator::next(const Stream& stream, const Draw& draw) const {
  static libs::Family<> family("random_next", trace_next);
  const libs::Checks check("generator", stream);
  const View state = checked_state(check, "its state", state_);
  const View copy = checked_state(check, "the draw", draw);
  check.writable("the draw", copy, {&state});
  family.launch(stream, {}, {.block = 1}, {.blocks = 1},
                libs::Arguments().out("state", state).out("draw", copy));
}

State Generator::state() const {
  const std::vector<std::int64_t> numbers = state_.download();
  return {static_cast<std::uint64_t>(numbers[0]), static_cast<std::uint64_t>(numbers[1])};
}

void Generator::set_state(const Stream& stream, const State& state) const {
  const std::array numbers{state.seed, state.draws};
  stream.write(state_, numbers.data());
}

void philox(const Stream& stream, const View& out, std::uint64_t seed, std::uint64_t subsequence,
            std::uint64_t first) {
  const libs::Checks check("philox", stream);
  check.array("the output", out, {libs::kAny, 4}, {DType::u32});
  check.writable("the output", out, {});
  static libs::Map map("philox", trace_philox);
  libs::Arguments arguments;
  arguments.out("out", out)
      .scalar("seed", DType::u64, seed)
      .scalar("subsequence", DType::u64, subsequence)
      .scalar("first", DType::u64, first);
  map.launch(stream, {out.size(0)}, arguments);
}

}  // namespace heddle::rng
