#include "libs/rng/philox.h"

#include <heddle/rng.h>

#include "libs/blocks.h"
#include "libs/checks.h"

namespace heddle::rng {

using namespace kernel;

namespace {

// The generator's constants, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
constexpr std::array<std::uint32_t, 2> kMultipliers{0xD2511F53, 0xCD9E8D57};
constexpr std::array<std::uint32_t, 2> kKeySteps{0x9E3779B9, 0xBB67AE85};
constexpr int kRounds = 10;

Value low_word(const Value& x) { return cast(x, DType::u32); }
Value high_word(const Value& x) { return low_word(cast(x, DType::u64) >> 32); }

void trace_philox(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  libs::Cells::each(inputs, [&](const Value& /*row*/, const Value& n) {
    const Value counter = inputs.scalar("first") + cast(n, DType::u64);
    const std::array words =
        philox_words(inputs.scalar("seed"), counter, inputs.scalar("subsequence"));
    inputs.array("out").store({n, 0}, concatenate({words.begin(), words.end()}), {.aligned = true});
  });
}

}  // namespace

std::array<Value, 4> philox_words(const Value& key, const Value& low, const Value& high) {
  std::array<Variable, 4> words{low_word(low), high_word(low), low_word(high), high_word(high)};
  std::array<Variable, 2> keys{low_word(key), high_word(key)};
  for (int round = 0; round < kRounds; ++round) {
    const Value first = cast(words[0], DType::u64) * kMultipliers[0];
    const Value second = cast(words[2], DType::u64) * kMultipliers[1];
    words[0] = high_word(second) ^ words[1] ^ keys[0];
    words[1] = low_word(second);
    words[2] = high_word(first) ^ words[3] ^ keys[1];
    words[3] = low_word(first);
    keys[0] += kKeySteps[0];
    keys[1] += kKeySteps[1];
  }
  return {words[0], words[1], words[2], words[3]};
}

void philox(const Stream& stream, const View& out, std::uint64_t seed, std::uint64_t subsequence,
            std::uint64_t first) {
  const libs::Checks check("philox", stream);
  check.array("the output", out, {libs::kAny, 4}, {DType::u32});
  check.writable("the output", out, {});
  static libs::Family<> family("philox", trace_philox);
  libs::Arguments arguments;
  arguments.out("out", out)
      .scalar("seed", DType::u64, seed)
      .scalar("subsequence", DType::u64, subsequence)
      .scalar("first", DType::u64, first);
  const LaunchOptions size = libs::Cells::bind(arguments, 1, out.size(0));
  family.launch(stream, {}, {}, size, arguments);
}

}  // namespace heddle::rng
