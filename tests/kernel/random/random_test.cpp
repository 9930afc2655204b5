// Random kernels on every back end, against what the host makes of the same statements. All
// devices of one subgroup size, `check` among them, are so held to the same results.
//
// HEDDLE_TEST_SEEDS=FIRST:COUNT runs other seeds.
#include <gtest/gtest-spi.h>

#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "base/settings.h"
#include "drivers/check/driver.h"
#include "drivers/cpu/toolchains.h"
#include "ir/evaluate.h"
#include "ir/passes.h"
#include "kernel/random/generator.h"
#include "support/devices.h"
#include "support/rewriting_driver.h"
#ifdef HEDDLE_TEST_CUDA
#include "support/compile_only.h"
#endif

namespace heddle::test {
namespace {

using namespace kernel;

AnyBuffer upload(const Device& device, DType dtype, const Bits& elements) {
  const std::size_t size = size_of(dtype);
  std::vector<std::uint8_t> bytes(elements.size() * size);
  for (std::size_t i = 0; i < elements.size(); ++i)
    std::memcpy(&bytes[i * size], &elements[i], size);
  return device.upload(bytes).reinterpret(dtype);
}

/// The first element that differs, if any. All NaNs are alike.
std::optional<std::size_t> mismatch(const AnyBuffer& buffer, const Bits& expected) {
  const DType dtype = buffer.dtype();
  const std::size_t size = size_of(dtype);
  const auto bytes = Buffer<std::uint8_t>(buffer.reinterpret(DType::u8)).download();
  const auto is_nan = [&](std::uint64_t bits) {
    return is_floating(dtype) && std::isnan(ir::as_real(dtype, bits));
  };
  for (std::size_t i = 0; i < expected.size(); ++i) {
    std::uint64_t actual = 0;
    std::memcpy(&actual, &bytes[i * size], size);
    if (actual != expected[i] && !(is_nan(actual) && is_nan(expected[i]))) return i;
  }
  return std::nullopt;
}

class RandomKernel {
 public:
  explicit RandomKernel(unsigned seed) : plan_(seed) {}

  /// What went wrong, or nothing.
  std::string run(const Device& device, bool compare) {
    const AnyBuffer scratch = upload(device, plan_.scratch_dtype, *scratch_);
    const AnyBuffer totals = upload(device, plan_.totals_dtype, *totals_);
    const Buffer<std::uint32_t> log(upload(device, DType::u32, *log_));
    const Buffer<std::uint64_t> words = device.upload(plan_.words);
    const Kernel kernel{"random",
                        {.block = {plan_.block[0], plan_.block[1], plan_.block[2]}},
                        [this](Memory a, Memory b, Memory c, Memory d, Memory e) {
                          model_.emplace(plan_.threads());
                          const Buffers buffers{{a, std::make_shared<Bits>(plan_.words)},
                                                {b, scratch_},
                                                {c, scratch_},
                                                {d, totals_},
                                                {e, log_}};
                          rows_ = Generator(plan_, buffers, *model_).generate();
                        }};
    std::string problem;
    try {
      // A compile-only device fails the test on a spill, which only tuned kernels must avoid.
      testing::TestPartResultArray ignored;
      const testing::ScopedFakeTestPartResultReporter quiet(&ignored);
      kernel.launch(device.stream(), {.blocks = Plan::kBlocks}, words, scratch, scratch, totals,
                    log);
      if (compare) problem = differences(scratch, totals, log);
    } catch (const Error& error) {
      problem = error.what();
    }
    if (problem.empty()) return problem;
    return problem + '\n' + kernel.ir(device.target(), words, scratch, scratch, totals, log);
  }

 private:
  using Memory = InOut<Dynamic>;

  std::string differences(const AnyBuffer& scratch, const AnyBuffer& totals,
                          const Buffer<std::uint32_t>& log) const {
    model_->run();
    if (const auto at = mismatch(log, *log_)) {
      const std::size_t row = *at / plan_.threads();
      return fmt::format("thread {} logged {:#x} for {:#x} at element {} of the log, from a {}",
                         *at % plan_.threads(), log.download()[*at], (*log_)[*at],
                         row * plan_.threads(), rows_.at(row));
    }
    if (const auto at = mismatch(scratch, *scratch_))
      return fmt::format("scratch[{}] differs", *at);
    if (const auto at = mismatch(totals, *totals_)) return fmt::format("totals[{}] differs", *at);
    return "";
  }

  Plan plan_;
  std::shared_ptr<Bits> scratch_ = std::make_shared<Bits>(plan_.threads() * plan_.owned);
  std::shared_ptr<Bits> totals_ = std::make_shared<Bits>(7 * Plan::kTotals, 0x5a5a5a5a);
  std::shared_ptr<Bits> log_ = std::make_shared<Bits>(plan_.threads() * Plan::kRows);
  std::optional<Model> model_;
  std::vector<std::string_view> rows_;
};

void run_seeds(const Device& device, unsigned first, unsigned count, bool compare = true) {
  if (const auto asked = setting("HEDDLE_TEST_SEEDS")) {
    first = std::stoul(*asked);
    count = std::stoul(asked->substr(asked->find(':') + 1));
  }
  for (unsigned seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(fmt::format("HEDDLE_TEST_SEEDS={}:1", seed));
    const std::string problem = RandomKernel(seed).run(device, compare);
    if (!problem.empty()) ADD_FAILURE() << "seed " << seed << ": " << problem;
  }
}

/// Gives each variant of a test seeds of its own.
unsigned first_seed(const std::string& name) {
  unsigned hash = 0;
  for (const unsigned char letter : name) hash = hash * 31 + letter;
  return hash % 100000 * 100;
}

using RandomKernels = OnEachDevice;

TEST_P(RandomKernels, MatchTheHost) {
  run_seeds(device(), 0, device().target().backend == "check" ? 60 : 8);
}

HEDDLE_ON_EACH_DEVICE(RandomKernels);

/// `check` gets no merged accesses by itself, and `cpu` gets few.
TEST(RandomKernelsWithMergedAccesses, MatchTheHost) {
  const auto merge = [](ir::Kernel& kernel) { ir::widen_accesses(kernel, Target{}); };
  auto driver = std::make_unique<RewritingDriver>(drivers::check_backend().open(0), merge);
  run_seeds(runtime::open_device("merging check", std::move(driver)), 1000, 100);
}

using RandomCpuKernels = OnEachToolchain;

TEST_P(RandomCpuKernels, MatchTheHost) {
  run_seeds(device(), first_seed(std::get<0>(GetParam()) + std::get<1>(GetParam())), 3);
}

HEDDLE_ON_EACH_TOOLCHAIN(RandomCpuKernels);

#ifdef HEDDLE_TEST_CUDA
using RandomGpuKernels = testing::TestWithParam<std::string>;

TEST_P(RandomGpuKernels, Assemble) {
  const std::optional<Device> device = compile_only_device(GetParam());
  if (!device) GTEST_SKIP() << "the compiler is absent";
  run_seeds(*device, first_seed(GetParam()), 2, false);
}

INSTANTIATE_TEST_SUITE_P(, RandomGpuKernels, testing::ValuesIn(compile_only_names()),
                         [](const auto& info) { return info.param; });
#endif

}  // namespace
}  // namespace heddle::test
