// Lesson 8: your own kernel as an operator on tensors, with its own derivative.
#include <heddle/kernel.h>
#include <heddle/tensor.h>

#include <cstdio>

using namespace heddle;
using namespace heddle::kernel;
using autograd::Context;
using autograd::Tensors;

const Kernel cube_kernel{"cube", [](InView<float, 1> x, OutView<float, 1> y) {
                           auto i = global_index();
                           if_(i < x.size(0), [&] { y(i) = x(i) * x(i) * x(i); });
                         }};

const Kernel slope_kernel{"cube_slope",
                          [](InView<float, 1> x, InView<float, 1> grad, OutView<float, 1> result) {
                            auto i = global_index();
                            if_(i < x.size(0), [&] { result(i) = 3 * x(i) * x(i) * grad(i); });
                          }};

// The tape cannot see into a kernel, so the backward kernel is a function too. Its own derivative
// is written with operators, which can be differentiated any number of times.
const autograd::Function cube_slope{
    .name = "cube_slope",
    .forward =
        [](Context& context, const Tensors& inputs) {
          context.save_for_backward(inputs);
          const Tensor result = empty_like(inputs[0]);
          slope_kernel.launch(result.device().stream(), {.threads = result.numel()},
                              inputs[0].buffer_view(), inputs[1].buffer_view(),
                              result.buffer_view());
          return Tensors{result};
        },
    .backward =
        [](Context& context, const Tensors& grads) {
          const Tensor& x = context.saved_tensors()[0];
          const Tensor& grad = context.saved_tensors()[1];
          return Tensors{grads[0] * 6 * x * grad, grads[0] * 3 * x * x};
        }};

const autograd::Function cube{.name = "cube",
                              .forward =
                                  [](Context& context, const Tensors& inputs) {
                                    context.save_for_backward(inputs);
                                    const Tensor y = empty_like(inputs[0]);
                                    cube_kernel.launch(y.device().stream(), {.threads = y.numel()},
                                                       inputs[0].buffer_view(), y.buffer_view());
                                    return Tensors{y};
                                  },
                              .backward =
                                  [](Context& context, const Tensors& grads) {
                                    return cube_slope({context.saved_tensors()[0], grads[0]});
                                  }};

void show(const char* label, const Tensor& values) {
  std::printf("%s:", label);
  for (const float value : values.to_vector<float>()) std::printf(" %g", value);
  std::printf("\n");
}

int main() {
  const Tensor x = tensor({1.0F, 2.0F, 3.0F}, {.device = Device::best(), .requires_grad = true});
  const Tensor y = cube({x})[0];
  show("y", y);
  const Tensor slope = autograd::grad({sum(y)}, {x}, {.create_graph = true})[0];
  show("slope", slope);
  sum(slope).backward();
  show("curvature", x.grad());
}
