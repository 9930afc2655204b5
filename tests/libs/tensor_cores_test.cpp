// Each schedule of the tensor cores, by name.
#include "libs/products.h"

namespace heddle::test {
namespace {

using enum DType;
using enum Layout;

class TensorCores : public ProductTest {
 protected:
  void SetUp() override {
    ProductTest::SetUp();
    if (!IsSkipped() && tensor_core_schedules().empty()) GTEST_SKIP() << "it has none";
  }
};

TEST_P(TensorCores, TakeEachDtypeInEveryLayout) {
  const std::vector<std::pair<DType, DType>> pairs{
      {bf16, bf16}, {f16, f32}, {f32, f32}, {i8, i32}, {f8_e4m3, bf16}, {f8_e5m2, f16}, {f64, f64}};
  for (const Schedule schedule : tensor_core_schedules()) {
    for (const auto& [dtype, out] : pairs) {
      if (dtype == f64 && schedule == Schedule::hopper) continue;
      const blas::Options options{.tf32 = dtype == f32, .schedule = schedule};
      check({dtype, 80, 48, 304, dense, transposed, dense, out}, options);
      if (!runs()) continue;
      check({dtype, 80, 48, 304, transposed, dense, transposed, out}, options);
      check({dtype, 67, 35, 141, padded, padded, padded, out}, options);
    }
  }
}

TEST_P(TensorCores, TakeBatchesPartsAndEpilogues) {
  for (const Schedule schedule : tensor_core_schedules()) {
    check_batch(f16, {3, 70, 24, 72}, dense, {.schedule = schedule, .splits = 2});
    check_batch(i8, {2, 9, 20, 33}, padded, {.schedule = schedule});
    add_in_place(1, 88, 40, {.schedule = schedule});
    add_in_place(70, 88, 328, {.schedule = schedule, .splits = 7});
  }
}

/// Those have the largest tiles, which are the ones that could spill.
TEST_P(TensorCores, TakeLargeProducts) {
  for (const auto& [dtype, out] :
       {std::pair{bf16, bf16}, {f32, f32}, {f8_e4m3, bf16}, {f64, f64}}) {
    const Case wide{dtype, large(2048, 256), large(2048, 512), 128, dense, transposed, dense, out};
    check(wide, {.tf32 = dtype == f32,
                 .schedule = dtype == f64 ? Schedule::general : tensor_core_schedules()[0]});
  }
}

TEST_P(TensorCores, DecodeEachFormat) {
  using enum blas::Format;
  // Past 32 spans, a block fetches scales again.
  check_quantized(int4, bf16, {1, 80, 1088}, 32, {.schedule = Schedule::general, .splits = 1});
  check_quantized(int4, f16, {40, 72, 1152}, 96, {.splits = 1});
  check_quantized(int8, bf16, {16, 40, 288}, 288, {.splits = 2});
  check_quantized(int8, f16, {130, 24, 128}, 64);
  check_quantized(nf4, bf16, {70, 136, 320}, 64, {.schedule = Schedule::general});
  check_quantized(int4, bf16, {600, 24, 128}, 128);
}

HEDDLE_LIBRARY_TESTS(TensorCores);

}  // namespace
}  // namespace heddle::test
