// Lesson 2: arrays with shapes and strides, device loops, and your own kernel on a `Tensor`.
#include <heddle/kernel.h>
#include <heddle/tensor.h>

#include <cstdio>

using namespace heddle;
using namespace heddle::kernel;

// A view carries its sizes and strides, so one body serves a matrix, its transpose and its slices.
void sum_rows(InView<float, 2> matrix, OutView<float, 1> sums) {
  auto row = global_index();
  return_if(row >= matrix.size(0));
  Var<float> sum = 0.0f;  // A `Val` never changes; a `Var` is a variable on the device.
  for (auto column : range(matrix.size(1))) sum += matrix(row, column);
  sums(row) = sum;
}

void show_sums(const char* label, const Tensor& matrix) {
  static const Kernel kernel{"sum_rows", sum_rows};
  const Tensor sums = empty({matrix.size(0)}, {.device = matrix.device()});
  // Nothing is copied. A kernel is built for each pattern of strides: which are 1, which are 0, and
  // which are multiples of 16 bytes.
  kernel.launch(matrix.device().stream(), {.threads = matrix.size(0)}, matrix.buffer_view(),
                sums.buffer_view());
  std::printf("%s:", label);
  for (const float sum : sums.to_vector<float>()) std::printf(" %g", sum);
  std::printf("\n");
}

int main() {
  const Tensor x = arange(12, {.dtype = DType::f32, .device = Device::best()}).view({3, 4});
  show_sums("rows", x);
  show_sums("columns", x.t());
  show_sums("even columns", x.slice(1, 0, 4, 2));
}
