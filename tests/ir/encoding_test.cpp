// Kernels and targets as bytes, and bytes that no builder made.
#include "ir/encoding.h"

#include <heddle/kernel.h>

#include "codegen/cpu.h"
#include "codegen/cuda.h"
#include "codegen/ptx.h"
#include "drivers/check/driver.h"
#include "ir/passes.h"
#include "runtime/kernel_cache.h"
#include "runtime/program.h"
#include "support/errors.h"
#include "support/mutations.h"
#include "support/rewriting_driver.h"

namespace heddle::kernel {
namespace {

void launch_samples(const Device& device) {
  const auto x = device.upload(std::vector<float>(256, 1));
  const auto n = device.upload(std::vector<int>(64, 3));
  Kernel{"control",
         {.block = 32},
         [](Val<int> limit, InOut<int> counts, InOut<float> values) {
           Shared<float> partial(32);
           const Local<int> own(2);
           Var<int> steps = counts[thread_index()];
           while_([&] { return steps < limit; }, [&] { steps += 2; });
           Var<float> sum = 0.0f;
           for (auto i : range(steps)) if_(i % 2 == 0, [&] { sum += exp(values[i]); });
           own[thread_index() % 2] = steps;
           partial[thread_index()] = shuffle_xor(sum + 1.0f, 1);
           barrier();
           counts.atomic_add(40, own[thread_index() % 2] + cast<int>(partial[0]));
         }}
      .launch(device.stream(), {.blocks = 1}, 9, n, x);
  Kernel{"vectors \"*/\n#error",
         {.block = 32},
         [](InOut<float> values) {
           const auto four = values.load<4>(thread_index() * 4);
           values.store(thread_index() * 4, four * four);
           assert_(values[thread_index() * 4] > 0, "{} is too small", thread_index());
           values[128 + thread_index()] = cast<float>(cast<BFloat16>(values[thread_index() * 4]));
         }}
      .launch(device.stream(), {.blocks = 1}, x);
}

/// Traced kernels, as a driver gets them.
const std::vector<ir::Kernel>& sample_kernels() {
  static std::vector<ir::Kernel> kernels;
  if (kernels.empty()) {
    const auto keep = [](const ir::Kernel& kernel) { kernels.push_back(kernel); };
    launch_samples(runtime::open_device("keeping", std::make_unique<test::RewritingDriver>(
                                                       drivers::check_backend().open(0), keep)));
  }
  return kernels;
}

auto decoding(const ir::Kernel& kernel) {
  return [bytes = ir::encode(kernel)] { ir::decode(bytes); };
}

ir::Kernel nested_branches(int depth) {
  ir::Kernel kernel;
  kernel.parameters.push_back({kernel.add_value(DType::boolean)});
  for (ir::Region* region = &kernel.body; depth > 0; --depth) {
    region->nodes.push_back({ir::Op::if_, {0}, {}, {}, std::vector<ir::Region>(2)});
    region = region->nodes[0].regions.data();
  }
  return kernel;
}

TEST(Encoding, AKernelComesBackWholeWithItsSourceLines) {
  ASSERT_EQ(sample_kernels().size(), 2);
  for (const ir::Kernel& kernel : sample_kernels()) {
    const ir::DecodedKernel decoded = ir::decode(ir::encode(kernel));
    EXPECT_EQ(ir::to_string(decoded.kernel), ir::to_string(kernel));
    EXPECT_EQ(ir::encode(decoded.kernel), ir::encode(kernel));
    const Location last = decoded.kernel.body.nodes.back().location;
    EXPECT_STREQ(last.file, kernel.body.nodes.back().location.file);
    EXPECT_EQ(last.line, kernel.body.nodes.back().location.line);
  }
}

TEST(Encoding, ATargetComesBackWhole) {
  Target target = codegen::cuda_target(9, 0, 132, 227 << 10, std::int64_t{50} << 30);
  target.checks_bounds = true;
  target.max_buffers = 7;
  const auto again = [&] {
    ir::Writer writer;
    ir::write_target(writer, target);
    ir::Reader reader("target", writer.bytes());
    return ir::read_target(reader);
  };
  EXPECT_TRUE(again() == target);
  target.subgroup_size = 0;
  EXPECT_THAT(again, test::fails_with<ValueError>("not those of any device"));
}

TEST(Encoding, NumbersComeBackAtEveryWidth) {
  for (int bit = 0; bit < 64; ++bit) {
    const std::uint64_t power = std::uint64_t{1} << bit;
    for (const std::uint64_t number : {power, power - 1, 0 - power, ~power}) {
      const std::string bytes = ir::Writer()(number).bytes();
      EXPECT_EQ(ir::Reader("number", bytes).number<std::uint64_t>(), number);
    }
  }
  EXPECT_THAT([] { ir::Reader("number", std::string(11, '\xff')).number<std::uint64_t>(); },
              test::fails_with<ValueError>("more than 64 bits"));
}

TEST(Encoding, AnotherVersionIsNamed) {
  EXPECT_THAT([] { ir::decode(ir::Writer()("0.old").bytes()); },
              test::fails_with<ValueError>("its version is \"0.old\", but this build"));
}

TEST(Encoding, WhatIsCutShortOrRunsOnIsRefused) {
  const std::string bytes = ir::encode(sample_kernels()[0]);
  for (std::size_t size = 0; size < bytes.size(); size += 3)
    EXPECT_THROW(ir::decode(bytes.substr(0, size)), ValueError) << size;
  EXPECT_THAT([&] { ir::decode(bytes + 'x'); }, test::fails_with<ValueError>("follow its end"));
}

TEST(Encoding, DepthAndSizesAreBounded) {
  const auto deepest = ir::decode(ir::encode(nested_branches(ir::kDeepestEncodedRegion)));
  EXPECT_NO_THROW(codegen::cpu_program(deepest.kernel, codegen::InstructionSet::avx2));
  EXPECT_THAT(decoding(nested_branches(ir::kDeepestEncodedRegion + 1)),
              test::fails_with<ValueError>("nest more than 256 deep"));
  EXPECT_THAT(decoding({.name = std::string(1 << 17, 'k')}), test::fails_with("a text's length"));
  EXPECT_THAT(decoding({.parameters = std::vector<ir::Parameter>(5000)}),
              test::fails_with("a count of parameters"));
  EXPECT_THAT(decoding({.values = {{static_cast<DType>(99)}}}), test::fails_with("a dtype is 99"));
  EXPECT_THAT(decoding({.body = {.nodes = {{static_cast<ir::Op>(250)}}}}),
              test::fails_with("an operation is 250"));
}

TEST(Encoding, WhatNoBuilderWouldMakeIsRefused) {
  EXPECT_THAT(decoding({.values = {{DType::f32, ir::Kind::global}}, .body = {.arguments = {0}}}),
              test::fails_with<ValueError>("the body must take and yield no value"));

  ir::Kernel loop;
  loop.parameters.push_back({loop.add_value(DType::i32)});
  const ir::Region body{.arguments = {loop.add_value(DType::i32, ir::Kind::shared)}};
  loop.body.nodes.push_back({ir::Op::for_, {0, 0, 0}, {0}, {}, {body}});
  EXPECT_THAT(decoding(loop), test::fails_with<ValueError>("cannot take or yield memory"));
  loop.values[1].kind = ir::Kind::data;
  EXPECT_NO_THROW(decoding(loop)());
  loop.body.nodes[0].operands[2] = 7;
  EXPECT_THAT(decoding(loop), test::fails_with<ValueError>("used where it is not defined"));
}

TEST(Encoding, NoTextOfAKernelReachesItsSource) {
  const ir::DecodedKernel decoded = ir::decode(ir::encode(sample_kernels()[1]));
  const Target gpu = codegen::cuda_target(9, 0, 132, 227 << 10, 50 << 20);
  for (const std::string& source :
       {codegen::cpu_program(decoded.kernel, codegen::InstructionSet::avx2).source,
        codegen::cuda_source(decoded.kernel, gpu), codegen::ptx_source(decoded.kernel, gpu)}) {
    EXPECT_THAT(source, testing::HasSubstr("heddle_vectors_error"));
    for (const char* text : {"#error", "too small", "encoding_test"})
      EXPECT_THAT(source, testing::Not(testing::HasSubstr(text)));
  }
}

/// Whatever passes the decoder must be safe to hand to each back end's compiler.
TEST(Encoding, DamagedKernelsAreRefusedOrCompile) {
  const Target gpu = codegen::cuda_target(9, 0, 132, 227 << 10, 50 << 20);
  const Target cpu = codegen::cpu_target(codegen::InstructionSet::avx2);
  const auto check = drivers::check_backend().open(0);
  runtime::KernelCache cache;
  const std::vector<std::pair<Target, std::function<void(const ir::Kernel&)>>> compilers{
      {cpu,
       [](const auto& kernel) { codegen::cpu_program(kernel, codegen::InstructionSet::avx2); }},
      {gpu, [&](const auto& kernel) { codegen::cuda_source(kernel, gpu); }},
      {gpu, [&](const auto& kernel) { codegen::ptx_source(kernel, gpu); }},
      {check->target(), [&](const auto& kernel) { check->compile(kernel, cache); }}};
  const std::string samples[] = {ir::encode(sample_kernels()[0]), ir::encode(sample_kernels()[1])};
  const int cases = test::fuzz_cases(2000);
  int compiled = 0;
  for (int seed = 0; seed < cases; ++seed) {
    std::mt19937 random(seed);
    try {
      const ir::DecodedKernel decoded = ir::decode(test::mutated(samples[seed % 2], random));
      const auto& [target, compile] = compilers[seed / 2 % compilers.size()];
      ir::check_support(decoded.kernel, target);
      compile(decoded.kernel);
      ++compiled;
    } catch (const Error&) {
      continue;
    } catch (const std::exception& error) {
      ADD_FAILURE() << "seed " << seed << ": " << error.what();
    }
  }
  EXPECT_GT(compiled, cases / 20);
  EXPECT_LT(compiled, cases / 2);
}

}  // namespace
}  // namespace heddle::kernel
