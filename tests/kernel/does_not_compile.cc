// With no macro this compiles. With any one of them it must not, and the compiler must say why.
#include <heddle/kernel.h>

using namespace heddle::kernel;

void body(InOut<float> x, InOut<int> n, InView<float, 2> matrix) {
#if defined(NATIVE_IF)
  if (x[0] < 0.0f) x[0] = 0.0f;
#elif defined(NATIVE_CONDITIONAL)
  x[0] = x[0] < 0.0f ? 0.0f : 1.0f;
#elif defined(NATIVE_AND)
  if_(x[0] < 0.0f && x[1] < 0.0f, [] {});
#elif defined(NATIVE_OR)
  if_(x[0] < 0.0f || x[1] < 0.0f, [] {});
#elif defined(FLOAT_INTO_INTEGER)
  n[0] = n[0] * 0.5;
#elif defined(MIXED_OPERANDS)
  x[0] = x[0] + n[0];
#elif defined(MIXED_SIGNS)
  if_(n[0] < cast<unsigned>(n[1]), [] {});
#elif defined(MIXED_STORE)
  n[0] = x[0];
#elif defined(NARROWING_STORE)
  n[0] = global_index();
#elif defined(ASSIGNED_VAL)
  Val<float> value = x[0];
  value = value + 1.0f;
#elif defined(ASSIGNED_SNAPSHOT)
  auto value = x[0];
  value = 1.0f;
#elif defined(WRITTEN_INPUT)
  matrix(0, 0) = matrix(0, 1);
#elif defined(UPDATED_SNAPSHOT)
  auto sum = x[0];
  sum += x[1];
#elif defined(UPDATED_HOST_NUMBER)
  float sum = 0;
  sum += x[1];
#elif defined(ASSIGNED_PART)
  matrix.select(0, 0) = matrix.select(0, 1);
#elif defined(SHARED_WITH_TWO_AXES)
  Shared<float> tile(16, 16);
#elif defined(GENERIC_BODY)
  Kernel generic{"generic", [](auto y) { y[0] = 1; }};
#elif defined(SOURCE_WITHOUT_A_LAYOUT)
  Kernel{"copy", [](TensorMap) {}}.source(named_target("sm_90a"));
#else
  x[0] = matrix(0, 1) + cast<float>(n[0]);
#endif
}
