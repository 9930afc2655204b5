// tests/python/test_attention.py has every option. These reach the other targets.
#include "libs/flash.h"

namespace heddle::test {
namespace {

using enum DType;
using Flash = FlashTest<LibraryTest>;

TEST_P(Flash, TakesABiasAndAWindowWithoutTensorCores) {
  attend({f32, 40, 70, 20, {.window = 30, .schedule = Schedule::plain}, true});
}

TEST_P(Flash, TakesEachHeadSizeOnTensorCores) {
  if (tensor_core_schedules().empty()) GTEST_SKIP() << "it has none";
  // The general schedule is compiled for sm_80.
  for (const Schedule schedule : tensor_core_schedules()) {
    attend({bf16, 140, 140, 64, {.causal = true, .schedule = schedule}});
    attend({f16, 70, 90, 128, {.schedule = schedule}, true});
    attend({bf16, 70, 70, 128, {.causal = true, .schedule = schedule}});
    attend({bf16, 40, 70, 256, {.schedule = schedule}});
    if (!runs()) break;
  }
  attend({f32, 70, 40, 64, {.causal = true, .schedule = Schedule::general}});
}

HEDDLE_LIBRARY_TESTS(Flash);

}  // namespace
}  // namespace heddle::test
