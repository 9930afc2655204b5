// This must not compile, and the compiler's message must name the remedy.
#include <heddle/kernel.h>

void clamp(heddle::kernel::InOut<float> x) {
  if (x[0] < 0.0f) x[0] = 0.0f;
}
