// Every kernel of a generation, and of a step of LoRA, compiles for an H100 and for AMD's GPUs
// without a spill, at real models' widths.
#include <heddle/llm.h>

#include "llama_folder.h"
#include "support/compile_only.h"

namespace heddle::llm {
namespace {

const test::LlamaShape kLlama1B{
    .width = 2048, .inner_width = 8192, .heads = 32, .key_heads = 8, .vocabulary = 128256};
const test::LlamaShape kLlama8B{
    .width = 4096, .inner_width = 14336, .heads = 32, .key_heads = 8, .vocabulary = 128256};

using CompileGeneration = testing::TestWithParam<std::string>;

void compile_generation(test::LlamaShape shape, std::initializer_list<DType> dtypes) {
  const auto device = test::compile_only_device(CompileGeneration::GetParam());
  if (!device) GTEST_SKIP() << "the compiler is absent";
  shape.layers = 1;
  shape.random = false;
  for (const DType dtype : dtypes) {
    SCOPED_TRACE(heddle::to_string(dtype));
    shape.dtype = dtype;
    const auto model = load(test::LlamaFolder(shape).path(), {.device = device});
    for (const int length : {4, 40, 512}) {
      const Generation result =
          model->generate(std::vector<std::int32_t>(length), {.max_tokens = 3, .ignore_eos = true});
      EXPECT_EQ(result.token_ids.size(), 3);
    }
  }
}

TEST_P(CompileGeneration, SmolLM2) {
  compile_generation(
      {.width = 576, .inner_width = 1536, .heads = 9, .key_heads = 3, .vocabulary = 49152},
      {DType::bf16, DType::f16, DType::f32});
}

TEST_P(CompileGeneration, Llama1B) { compile_generation(kLlama1B, {DType::bf16, DType::f32}); }

TEST_P(CompileGeneration, Llama8B) { compile_generation(kLlama8B, {DType::bf16, DType::f16}); }

using CompileFinetuning = testing::TestWithParam<std::string>;

void compile_finetuning(test::LlamaShape shape, LoadOptions options) {
  options.device = test::compile_only_device(CompileFinetuning::GetParam());
  if (!options.device) GTEST_SKIP() << "the compiler is absent";
  shape.layers = 2;
  shape.dtype = DType::bf16;
  shape.random = false;
  const auto model = load(test::LlamaFolder(shape).path(), options);
  add_lora(*model);
  model->loss(std::vector(4, Example{std::vector<std::int32_t>(2048)})).backward();
  options.device->synchronize();
  for (const Tensor& parameter : model->parameters())
    EXPECT_EQ(parameter.grad().defined(), parameter.requires_grad());
}

TEST_P(CompileFinetuning, Llama1B) { compile_finetuning(kLlama1B, {}); }

TEST_P(CompileFinetuning, Llama8BInNf4) {
  compile_finetuning(kLlama8B, {.quantize = blas::Format::nf4});
}

HEDDLE_WITH_EACH_CUDA_COMPILER(CompileFinetuning);
HEDDLE_WITH_EACH_CUDA_COMPILER(CompileGeneration);
HEDDLE_FOR_EACH_AMD_GPU(CompileGeneration);

}  // namespace
}  // namespace heddle::llm
