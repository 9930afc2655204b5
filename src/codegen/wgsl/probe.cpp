// WGSL leaves the rounding of fma, division and conversions open, so we ask the adapter.
#include <algorithm>
#include <array>
#include <bit>
#include <random>

#include "base/fail.h"
#include "codegen/wgsl/arithmetic.h"
#include "ir/evaluate.h"

namespace heddle::codegen {
namespace {

// Each thread has a row of 64-bit cells: three operands for each trial, the first of which the
// result replaces. Three words follow: its subgroup's size, the trips of its loop, and a subnormal
// number that it doubles.
constexpr int kProbeThreads = 256;
constexpr std::uint32_t kProbeTrips = 70'000;

struct Trial {
  bool WgslTraits::* trait;
  ir::Op op;
  DType input;
  DType result;
  int operands;
};

constexpr auto kTrials = std::to_array<Trial>({
    {&WgslTraits::f16, ir::Op::cast, DType::f32, DType::f16, 1},
    {&WgslTraits::f16, ir::Op::cast, DType::f16, DType::f32, 1},
    {&WgslTraits::fma32, ir::Op::fma, DType::f32, DType::f32, 3},
    {&WgslTraits::divide32, ir::Op::divide, DType::f32, DType::f32, 2},
    {&WgslTraits::divide32, ir::Op::sqrt, DType::f32, DType::f32, 1},
    {&WgslTraits::fma64, ir::Op::fma, DType::f64, DType::f64, 3},
    {&WgslTraits::divide64, ir::Op::divide, DType::f64, DType::f64, 2},
    {&WgslTraits::divide64, ir::Op::sqrt, DType::f64, DType::f64, 1},
});
constexpr std::size_t kTrialWords = 6;
constexpr std::size_t kLastWords = kTrialWords * kTrials.size();
constexpr std::size_t kRowWords = kLastWords + 3;

std::uint64_t trial_operand(const Trial& trial, int thread, std::mt19937_64& random) {
  const std::uint64_t bits = random();
  if (trial.input == DType::f16) return thread == 0 ? 0x7c00 : bits % 0x7c00;
  if (trial.result != DType::f16) return ir::real_bits(trial.input, 1 + (bits >> 11) * 0x1p-52);
  // From 2^-27 to 2^17, which is past both ends of f16. Many are ties.
  return (((100 + thread % 44) << 23) | (bits & 0x7fffff)) & (thread % 3 == 0 ? ~0U : ~0xfffU);
}

bool can_try(const Trial& trial, const WgslTraits& claimed) {
  return trial.input != DType::f64 || (claimed.f64 && claimed.i64);
}

}  // namespace

WgslProbe::WgslProbe(const WgslTraits& claimed) : claimed_(claimed) {
  std::mt19937_64 random(1);
  for (int thread = 0; thread < kProbeThreads; ++thread) {
    for (const Trial& trial : kTrials) {
      for (int i = 0; i < 3; ++i) {
        const std::uint64_t bits = trial_operand(trial, thread, random);
        input_.insert(input_.end(),
                      {static_cast<std::uint32_t>(bits), static_cast<std::uint32_t>(bits >> 32)});
      }
    }
    input_.insert(input_.end(), {1, thread == 0 ? kProbeTrips : 0, 1});
  }
}

WgslProgram WgslProbe::program() const {
  WgslTraits hopeful = claimed_;
  for (const Trial& trial : kTrials) hopeful.*trial.trait = true;
  std::string body;
  for (std::size_t t = 0; t < kTrials.size(); ++t) {
    const Trial& trial = kTrials.at(t);
    if (!can_try(trial, claimed_)) continue;
    const auto word = [&](int i) { return fmt::format("words[row + {}u]", t * kTrialWords + i); };
    const bool wide = trial.input == DType::f64;
    std::vector<std::string> operands(trial.operands);
    for (int i = 0; i < trial.operands; ++i) {
      operands[i] = wide
                        ? fmt::format("join({}, {})", word(2 * i), word(2 * i + 1))
                        : fmt::format("bitcast<{}>({})", wgsl::type_name(trial.input), word(2 * i));
    }
    body += fmt::format("  let x{} = {};\n", t,
                        wgsl::arithmetic(trial.op, trial.input, trial.result, operands, hopeful));
    body += fmt::format("  {} = {}(x{});\n", word(0), wide ? "low_word" : "bitcast<u32>", t);
    if (wide) body += fmt::format("  {} = high_word(x{});\n", word(1), t);
  }
  const bool subgroups = claimed_.subgroup_size > 1;
  constexpr const char* kShader = R"({0}
@group(0) @binding(0) var<uniform> arguments: vec4<u32>;
@group(0) @binding(1) var<storage, read_write> words: array<u32>;
@compute @workgroup_size({1})
fn main(@builtin(local_invocation_index) thread: u32{2}) {{
  zero = arguments.x;
  let row = thread * {3}u;
{4}  words[row + {5}u] = {6};
  let wanted = words[row + {5}u + 1u];
  var trips = 0u;
  while (trips ^ zero) < wanted {{ trips++; }}
  words[row + {5}u + 1u] = trips;
  let tiny = bitcast<f32>(words[row + {5}u + 2u]);
  words[row + {5}u + 2u] = bitcast<u32>(tiny + tiny);
}}
)";
  return {fmt::format(kShader, wgsl::prelude(claimed_), kProbeThreads,
                      subgroups ? ", @builtin(subgroup_size) size: u32" : "", kRowWords, body,
                      kLastWords, subgroups ? "size" : "1u"),
          {{0, true}}};
}

WgslTraits WgslProbe::traits(std::span<const std::uint32_t> output) const {
  WgslTraits found = claimed_;
  const auto cell = [](std::span<const std::uint32_t> words, std::size_t at) {
    return words[at] | std::uint64_t{words[at + 1]} << 32;
  };
  for (std::size_t thread = 0; thread < kProbeThreads; ++thread) {
    for (std::size_t t = 0; t < kTrials.size(); ++t) {
      const Trial& trial = kTrials.at(t);
      const std::size_t at = thread * kRowWords + t * kTrialWords;
      const std::array operands{cell(input_, at), cell(input_, at + 2), cell(input_, at + 4)};
      if (!can_try(trial, claimed_) ||
          cell(output, at) != ir::evaluate(trial.op, trial.input, trial.result, operands))
        found.*trial.trait = false;
    }
  }
  const auto size = static_cast<int>(std::bit_floor(std::max(output[kLastWords], 1U)));
  found.subgroup_size = std::min(claimed_.subgroup_size, size);
  found.loop_limit = output[kLastWords + 1] != kProbeTrips;
  found.flushes32 = output[kLastWords + 2] != 2;
  return found;
}

}  // namespace heddle::codegen
